"""PyTorch's ways to do each call, eager and compiled."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from gradkit._bench import formulas
from gradkit._bench.data import Array
from gradkit._bench.problems import Call
from gradkit._frameworks.numpy import dtype_named
from gradkit._torch_private import aten_cdist_backward

_aten = torch.ops.aten

# A spelling's name, and its function and tensors. A name starts with "torch.compile" if it is
# to be compiled, and with "aten::" if it is PyTorch's own kernel for the very same operator.
_Spellings: TypeAlias = dict[str, tuple[Any, ...]]


def to_torch(array: Array | Tensor) -> Tensor:
    """A new leaf on the same memory."""
    if isinstance(array, Tensor):
        return array.detach()
    if array.dtype == dtype_named("bfloat16"):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def peers(call: Call, *, compiled: bool, device: str = "cpu") -> dict[str, Callable[[], Any]]:
    arguments = [to_torch(array).to(device) for array in call.arrays]
    spellings = _SPELLINGS[call.function](*arguments, *call.attributes)
    if compiled:
        # Rows share their formulas' code, and Dynamo stops recompiling a function after a few.
        torch.compiler.reset()
    return {
        name: partial(
            torch.compile(function, dynamic=False, fullgraph=True) if compiled else function,
            *tensors,
        )
        for name, (function, *tensors) in spellings.items()
        if name.startswith("torch.compile") == compiled
    }


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function computed in float32 for 16-bit tensors."""

    def widened(*tensors: Tensor) -> Any:
        if tensors[0].itemsize > 2:
            return function(*tensors)
        return function(*[tensor.float() for tensor in tensors]).to(tensors[0].dtype)

    return widened


def _counts_and_owners(ends: Tensor) -> tuple[Tensor, Tensor]:
    """Peers get these for free, although a caller who holds the ends would pay for them."""
    counts = ends.diff(prepend=ends.new_zeros(1))
    return counts, torch.repeat_interleave(counts)


def _grouped_bias_add(x: Tensor, bias: Tensor, ends: Tensor | None = None) -> _Spellings:
    if ends is None:
        dense = (lambda x, bias: x + bias[:, None], x, bias)
        return {"eager add": dense, "torch.compile": dense}
    _, owners = _counts_and_owners(ends)
    return {
        "eager index_select": (lambda: bias.index_select(0, owners).add_(x),),
        "torch.compile": (lambda x, bias, owners: x + bias[owners], x, bias, owners),
    }


def _grouped_bias_add_grad(grad: Tensor, ends: Tensor | None = None) -> _Spellings:
    if ends is None:
        dense = (lambda grad: grad.sum(1), grad)
        return {"eager sum": dense, "torch.compile": dense}
    counts, owners = _counts_and_owners(ends)
    sizes, shape = counts.tolist(), (len(ends), grad.shape[1])

    def index_add(grad: Tensor, owners: Tensor) -> Tensor:
        return grad.new_zeros(shape).index_add_(0, owners, grad)

    def split_sum() -> Tensor:
        return torch.stack([part.sum(0) for part in grad.split_with_sizes(sizes)])

    def segment_reduce() -> Tensor:
        return torch.segment_reduce(grad, "sum", lengths=counts, unsafe=True)

    return {
        "eager index_add_": (index_add, grad, owners),
        "eager split + sum": (split_sum,),
        "eager segment_reduce": (segment_reduce,),
        "torch.compile": (index_add, grad, owners),
    }


def _swiglu(x: Tensor, dim: int) -> _Spellings:
    def eager() -> Tensor:
        gate, up = x.chunk(2, dim)
        return torch.nn.functional.silu(gate).mul_(up)

    return {"eager": (eager,), "torch.compile": (_widened(partial(formulas.swiglu, torch)), x)}


def _swiglu_grad(y_grad: Tensor, x: Tensor, dim: int) -> _Spellings:
    def eager() -> Tensor:
        result = torch.empty_like(x)
        (gate, up), (gate_grad, up_grad) = x.chunk(2, dim), result.chunk(2, dim)
        _aten.silu_backward.grad_input(y_grad * up, gate, grad_input=gate_grad)
        torch.mul(torch.nn.functional.silu(gate), y_grad, out=up_grad)
        return result

    def formula(y_grad: Tensor, x: Tensor) -> Tensor:
        # Narrowed before they are joined, or the compiler stores a float32 copy.
        halves = formulas.swiglu_halves_grad(torch, y_grad.float(), x.float())
        return torch.cat([half.to(x.dtype) for half in halves], dim)

    return {"eager": (eager,), "torch.compile": (formula, y_grad, x)}


def _unfold_grad(
    grad: Tensor, shape: tuple[int, ...], dim: int, size: int, step: int
) -> _Spellings:
    def builtin(grad: Tensor) -> Any:
        return _aten.unfold_backward.default(grad, shape, dim, size, step)

    def along_last_dim(grad: Tensor) -> Tensor:
        # Along another, the loop that PyTorch 2.13 compiles writes outside its result.
        moved = (*shape[:dim], *shape[dim + 1 :], shape[dim])
        result = _aten.unfold_backward.default(grad.movedim(dim, -2), moved, -1, size, step)
        return torch.movedim(result, -1, dim).contiguous()

    def overlap_add() -> Tensor:
        result = grad.new_zeros(shape)
        windows = result.unfold(dim, size, step)
        # Within one step's worth of columns, no two windows share a position.
        for start in range(0, size, step):
            windows[..., start : start + step].add_(grad[..., start : start + step])
        return result

    return {
        "aten::unfold_backward": (builtin, grad),
        "eager overlap-add": (overlap_add,),
        "torch.compile": (along_last_dim, grad),
    }


def _cdist(x1: Tensor, x2: Tensor, p: float) -> _Spellings:
    spellings = {
        "aten::cdist": (_widened(partial(torch.cdist, p=p)), x1, x2),
        "torch.compile": (_widened(partial(formulas.cdist, torch, p=p)), x1, x2),
    }
    if p == 2:
        direct = partial(torch.cdist, compute_mode="donot_use_mm_for_euclid_dist")
        spellings["eager matmul form"] = spellings["aten::cdist"]
        spellings["aten::cdist"] = (_widened(direct), x1, x2)
    return spellings


def _cdist_backward(
    grad: Tensor, x1: Tensor, x2: Tensor, distances: Tensor, p: float
) -> _Spellings:
    def builtin(grad: Tensor, x1: Tensor, x2: Tensor, distances: Tensor) -> Any:
        return aten_cdist_backward(grad, x1, x2, p, distances)

    def by_matmul(grad: Tensor, x1: Tensor, x2: Tensor, distances: Tensor) -> Tensor:
        # Faster in eager mode than the formula's `where`.
        weights = (grad / distances).nan_to_num_(math.nan, 0, 0)
        return x1 * weights.sum(-1, keepdim=True) - weights @ x2

    functions: dict[str, Callable[..., Any]] = {
        "aten::_cdist_backward": builtin,
        "torch.compile": partial(formulas.cdist_backward, torch, p=p),
    }
    if p == 2:
        functions["eager matmul form"] = by_matmul
        functions["torch.compile matmul form"] = partial(formulas.cdist_backward_by_matmul, torch)
    return {name: (_widened(f), grad, x1, x2, distances) for name, f in functions.items()}


_SPELLINGS: dict[str, Callable[..., _Spellings]] = {
    "grouped_bias_add": _grouped_bias_add,
    "grouped_bias_add_grad": _grouped_bias_add_grad,
    "swiglu": _swiglu,
    "swiglu_grad": _swiglu_grad,
    "unfold_grad": _unfold_grad,
    "cdist": _cdist,
    "cdist_backward": _cdist_backward,
}
