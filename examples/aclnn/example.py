"""Move points towards given distances from four anchors, planning each operator only once."""

import numpy as np

from gradkit import aclnn


def check(status: int) -> None:
    if status != aclnn.ACL_SUCCESS:
        raise RuntimeError(f"status {status}: {aclnn.aclGetRecentErrMsg()}")


def repeatable(
    status: int, size: int, executor: aclnn.aclOpExecutor | None
) -> tuple[np.ndarray, int, aclnn.aclOpExecutor | None]:
    """From a first phase's results to the second phase's workspace, size and executor."""
    check(status)
    check(aclnn.aclSetAclOpExecutorRepeatable(executor))
    return np.empty(size, np.uint8), size, executor


def main() -> None:
    anchors = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    truth = np.random.default_rng(0).uniform(0.1, 0.9, (100, 2)).astype(np.float32)
    measured = np.linalg.norm(truth[:, None] - anchors, axis=-1)

    # An executor keeps these arrays' addresses, so the loop updates them in place.
    points, gradient = np.full_like(truth, 0.5), np.empty_like(truth)
    distances, misfit = np.empty_like(measured), np.empty_like(measured)
    forward = repeatable(*aclnn.aclnnCdistGetWorkspaceSize(points, anchors, 2.0, 0, distances))
    backward = repeatable(
        *aclnn.aclnnCdistBackwardGetWorkspaceSize(misfit, points, anchors, distances, 2.0, gradient)
    )

    status, stream = aclnn.aclrtCreateStream()
    check(status)
    for _ in range(30):
        check(aclnn.aclnnCdist(*forward, stream))
        check(aclnn.aclrtSynchronizeStream(stream))
        np.subtract(distances, measured, out=misfit)
        check(aclnn.aclnnCdistBackward(*backward, stream))
        check(aclnn.aclrtSynchronizeStream(stream))
        points -= 0.4 * gradient
    check(aclnn.aclrtDestroyStream(stream))
    print(f"largest error in a position: {np.abs(points - truth).max():.1e}")


if __name__ == "__main__":
    main()
