"""The seven operators' two phases."""

from collections.abc import Sequence

from gradkit._frameworks import Array
from gradkit.aclnn._executors import Planned, aclOpExecutor, first_phase, second_phase
from gradkit.aclnn._library import ACLNN_ERR_PARAM_INVALID, returns_status
from gradkit.aclnn._runtime import aclrtStream


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnGroupedBiasAddGradGetWorkspaceSize(
    gradY: Array | None, groupIdxOptional: Array | None, out: Array | None
) -> Planned:
    """Plan the sum of each group's rows. The index holds ends, and is checked when it runs."""
    return first_phase(
        "aclnnGroupedBiasAddGrad", gradY=gradY, groupIdxOptional=groupIdxOptional, out=out
    )


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnGroupedBiasAddGrad(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnGroupedBiasAddGrad", workspace, workspaceSize, executor, stream)


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnGroupedBiasAddGradV2GetWorkspaceSize(
    gradY: Array | None, groupIdxOptional: Array | None, groupIdxType: int, out: Array | None
) -> Planned:
    """Plan the same sums from ends if `groupIdxType` is 0, or from row counts if it is 1."""
    return first_phase(
        "aclnnGroupedBiasAddGradV2",
        gradY=gradY,
        groupIdxOptional=groupIdxOptional,
        groupIdxType=groupIdxType,
        out=out,
    )


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnGroupedBiasAddGradV2(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnGroupedBiasAddGradV2", workspace, workspaceSize, executor, stream)


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnSwiGluGetWorkspaceSize(x: Array | None, dim: int, out: Array | None) -> Planned:
    """Plan `gradkit.swiglu`."""
    return first_phase("aclnnSwiGlu", x=x, dim=dim, out=out)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnSwiGlu(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnSwiGlu", workspace, workspaceSize, executor, stream)


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnSwiGluGradGetWorkspaceSize(
    yGrad: Array | None, x: Array | None, dim: int, out: Array | None
) -> Planned:
    """Plan `gradkit.swiglu_grad`. `out` may be `x` itself."""
    return first_phase("aclnnSwiGluGrad", yGrad=yGrad, x=x, dim=dim, out=out)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnSwiGluGrad(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnSwiGluGrad", workspace, workspaceSize, executor, stream)


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnUnfoldGradGetWorkspaceSize(
    gradOut: Array | None,
    inputSizes: Sequence[int] | None,
    dim: int,
    size: int,
    step: int,
    gradIn: Array | None,
) -> Planned:
    """Plan `gradkit.unfold_grad` along the last or second-to-last dimension, counted from 0."""
    return first_phase(
        "aclnnUnfoldGrad",
        gradOut=gradOut,
        inputSizes=inputSizes,
        dim=dim,
        size=size,
        step=step,
        gradIn=gradIn,
    )


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnUnfoldGrad(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnUnfoldGrad", workspace, workspaceSize, executor, stream)


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnCdistGetWorkspaceSize(
    x1: Array | None, x2: Array | None, p: float, computeMode: int, out: Array | None
) -> Planned:
    """Plan `gradkit.cdist`. A `p` of -1 means infinity, and `computeMode` is ignored."""
    return first_phase("aclnnCdist", x1=x1, x2=x2, p=p, computeMode=computeMode, out=out)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnCdist(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnCdist", workspace, workspaceSize, executor, stream)


@returns_status(ACLNN_ERR_PARAM_INVALID, 0, None)
def aclnnCdistBackwardGetWorkspaceSize(
    grad: Array | None,
    x1: Array | None,
    x2: Array | None,
    cdist: Array | None,
    p: float,
    out: Array | None,
) -> Planned:
    """Plan `gradkit.cdist_backward`. A `p` of -1 means infinity. Only `x2` may be broadcast."""
    return first_phase("aclnnCdistBackward", grad=grad, x1=x1, x2=x2, cdist=cdist, p=p, out=out)


@returns_status(ACLNN_ERR_PARAM_INVALID)
def aclnnCdistBackward(
    workspace: Array | None,
    workspaceSize: int,
    executor: aclOpExecutor | None,
    stream: aclrtStream | None = None,
) -> int:
    """Queue the planned call on the stream."""
    return second_phase("aclnnCdistBackward", workspace, workspaceSize, executor, stream)
