"""Tokens to their experts and back.

Each of T tokens has k slots. Sorted by expert, the slots are the T·k rows that the experts work on.
Both ways are gathers, in the backward too: nothing is scattered, so every sum has a fixed order.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gradkit._torch_private import grouped_mm
from gradkit.torch._operation import LIBRARY, Gradients, untraced
from gradkit.torch._tensors import compute_type

# On the CPU, the rows whose two gradients are made together, while they are in the cache.
_CHUNK_BYTES = 1 << 20
# What PyTorch's grouped matmul needs of addresses and strides.
_ALIGNMENT = 16


class Routing(NamedTuple):
    # (T·k): each row's expert. Under expert parallelism, one past the last is another rank's.
    experts: Tensor
    # (E): where each expert's rows end. Rows after the last belong to none, and stay zero.
    ends: Tensor
    # (T·k): each row's slot.
    slots: Tensor
    # (T, k): each slot's row.
    places: Tensor

    def experts_of_rows(self) -> Tensor:
        return self.experts.clamp(max=self.ends.shape[0] - 1)

    def project_tokens(self, tokens: Tensor, weight: Tensor) -> Tensor:
        """Each row's token times its expert's matrix. The backward keeps tokens, and not rows."""
        result: Tensor = _matmul(tokens, weight, self.ends, self.slots, self.places)
        return result

    def project_rows(self, rows: Tensor, weight: Tensor) -> Tensor:
        result: Tensor = _matmul(rows, weight, self.ends, None, None)
        return result

    def combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Each token's rows, weighted and summed in the compute type."""
        weights = torch.where(self.places < self.ends[-1], weights, 0)
        result: Tensor = _combine(rows, weights, self.slots, self.places)
        return result


def route(chosen: Tensor, experts: int) -> Routing:
    """`chosen` (T, k) holds each slot's expert."""
    in_order, slots = chosen.flatten().sort(stable=True)
    numbers = torch.arange(experts, dtype=chosen.dtype, device=chosen.device)
    ends = torch.searchsorted(in_order, numbers, right=True, out_int32=True)
    rows = torch.arange(slots.shape[0], device=chosen.device)
    places = torch.empty_like(slots).scatter(0, slots, rows).view(chosen.shape)
    return Routing(in_order, ends, slots, places)


def _define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Gradients] | None = None,
) -> Any:
    """An operator, so that a compiler does not trace its loop. Its backward gets all its inputs."""

    def keep_inputs(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs)

    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    overload = getattr(torch.ops.gradkit, name).default
    for key in ("CPU", "CUDA"):
        LIBRARY.impl(name, untraced(kernel), key)
    torch.library.register_fake(overload, fake, lib=LIBRARY)
    if backward is not None:
        torch.library.register_autograd(overload, backward, setup_context=keep_inputs, lib=LIBRARY)
    return overload


def _rows_of(tokens: Tensor, slots: Tensor, places: Tensor) -> Tensor:
    return tokens.index_select(0, slots // places.shape[1])


def _has_grouped_kernel(first: Tensor) -> bool:
    """Whether PyTorch multiplies all groups in one launch. Elsewhere it too runs a loop."""
    if not first.is_cuda or first.dtype != torch.bfloat16:
        return False
    return torch.cuda.get_device_capability(first.device)[0] in (9, 10)


def _is_aligned(matrices: Tensor) -> bool:
    unit = _ALIGNMENT // matrices.itemsize
    sides = (*matrices.shape[-1:], *(stride for stride in matrices.stride() if stride != 1))
    aligned = matrices.data_ptr() % _ALIGNMENT == 0 and all(side % unit == 0 for side in sides)
    return aligned and 1 in matrices.stride()[-2:] and 0 not in matrices.stride()


def _groups(ends: Tensor) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise([0, *ends.tolist()])]


def _matmul_kernel(x: Tensor, weight: Tensor, ends: Tensor, slots: Any, places: Any) -> Tensor:
    rows = x.contiguous() if slots is None else _rows_of(x, slots, places)
    if _has_grouped_kernel(rows) and _is_aligned(rows) and _is_aligned(weight):
        out: Tensor = grouped_mm(rows, weight, ends)
        unused = torch.arange(len(rows), device=rows.device) >= ends[-1]
        return out.masked_fill_(unused.unsqueeze(1), 0)
    out, groups = rows.new_empty(len(rows), weight.shape[2]), _groups(ends)
    for expert, group in enumerate(groups):
        if group.start < group.stop:
            torch.mm(rows[group], weight[expert], out=out[group])
    out[groups[-1].stop :].zero_()
    return out


def _matmul_fake(x: Tensor, weight: Tensor, ends: Tensor, slots: Any, places: Any) -> Tensor:
    return x.new_empty((x if slots is None else slots).shape[0], weight.shape[2])


def _matmul_backward(ctx: Any, grad: Tensor) -> Gradients:
    x, weight, ends, slots, places = ctx.saved_tensors
    x_grad = weight_grad = None
    if ctx.needs_input_grad[1]:
        rows = x if slots is None else _rows_of(x, slots, places)
        # In the weight's own layout, which spares the parameter a copy.
        turned = weight.stride(2) != 1
        weight_grad = _outer(grad, rows, ends).mT if turned else _outer(rows, grad, ends)
        del rows
    if ctx.needs_input_grad[0]:
        x_grad = _matmul(grad, weight.mT, ends, None, None)
        if slots is not None:
            x_grad = _combine(x_grad, None, slots, places)
    return x_grad, weight_grad, None, None, None


def _outer_kernel(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    """For each expert, its rows of `left`, transposed, times its rows of `right`."""
    left, right = left.contiguous(), right.contiguous()
    if _has_grouped_kernel(left) and _is_aligned(left) and _is_aligned(right):
        out: Tensor = grouped_mm(left.T, right, ends)
        return out
    out = _outer_fake(left, right, ends)
    for matrix, group in zip(out, _groups(ends), strict=True):
        torch.mm(left[group].T, right[group], out=matrix)
    return out


def _outer_fake(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    return left.new_empty(ends.shape[0], left.shape[1], right.shape[1])


def _outer_backward(ctx: Any, grad: Tensor) -> Gradients:
    left, right, ends = ctx.saved_tensors
    return _matmul(right, grad.mT, ends, None, None), _matmul(left, grad, ends, None, None), None


def _combine_kernel(rows: Tensor, weights: Tensor | None, slots: Tensor, places: Tensor) -> Tensor:
    """`embedding_bag` reads each row once and sums in the compute type."""
    factors = None if weights is None else weights.detach().to(rows.dtype)
    if weights is not None and factors is not None and weights.itemsize > rows.itemsize:
        # It wants weights of the rows' type. A second term makes up for rounding them.
        rest = (weights.detach() - factors).to(rows.dtype)
        places, factors = places.repeat(1, 2), torch.cat([factors, rest], 1)
    rows = rows.detach().contiguous()
    return nn.functional.embedding_bag(places, rows, mode="sum", per_sample_weights=factors)


def _combine_fake(rows: Tensor, weights: Tensor | None, slots: Tensor, places: Tensor) -> Tensor:
    return rows.new_empty(places.shape[0], rows.shape[1])


def _combine_backward(ctx: Any, grad: Tensor) -> Gradients:
    rows, weights, slots, places = ctx.saved_tensors
    if weights is None:
        return _rows_of(grad, slots, places), None, None, None
    wide = compute_type(rows)
    factors = weights.flatten()[slots].to(wide).unsqueeze(1)
    if torch.is_grad_enabled():  # A higher derivative needs operations that have one.
        spread = _rows_of(grad, slots, places).to(wide)
        rows_grad, products = (spread * factors).to(rows.dtype), (spread * rows).sum(1)
    else:
        rows_grad, products = _spread(grad, rows, factors, slots // places.shape[1])
    return rows_grad, products[places].to(weights.dtype), None, None


def _spread_kernel(
    grad: Tensor, rows: Tensor, factors: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    """Each row's token's gradient: times the row's factor, and its dot product with the row."""
    rows_grad, products = _spread_fake(grad, rows, factors, tokens)
    length = _CHUNK_BYTES // max(1, rows.shape[1] * factors.itemsize) if rows.is_cpu else len(rows)
    grad, length = grad.to(factors.dtype).contiguous(), max(1, length)
    for first in range(0, len(rows), length):
        chunk = slice(first, first + length)
        spread = grad.index_select(0, tokens[chunk])
        torch.mul(spread, factors[chunk], out=rows_grad[chunk])
        torch.sum(spread.mul_(rows[chunk]), 1, out=products[chunk])
    return rows_grad, products


def _spread_fake(
    grad: Tensor, rows: Tensor, factors: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    return rows.new_empty(rows.shape), factors.new_empty(rows.shape[0])


_matmul = _define(
    "experts_matmul(Tensor x, Tensor weight, Tensor ends, Tensor? slots, Tensor? places) -> Tensor",
    _matmul_kernel,
    _matmul_fake,
    _matmul_backward,
)
_outer = _define(
    "experts_outer(Tensor left, Tensor right, Tensor ends) -> Tensor",
    _outer_kernel,
    _outer_fake,
    _outer_backward,
)
_combine = _define(
    "experts_combine(Tensor rows, Tensor? weights, Tensor slots, Tensor places) -> Tensor",
    _combine_kernel,
    _combine_fake,
    _combine_backward,
)
_spread = _define(
    "experts_spread(Tensor grad, Tensor rows, Tensor factors, Tensor tokens) -> (Tensor, Tensor)",
    _spread_kernel,
    _spread_fake,
)
