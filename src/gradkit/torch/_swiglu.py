"""SwiGLU, on one packed tensor or on two."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkit._arguments import integer
from gradkit.torch._operation import Compute, Gradients, Operation, Shape, save
from gradkit.torch._tensors import (
    check_dense,
    fx_node,
    is_autocasting,
    is_fx_proxy,
    is_sharded,
    widened,
)


def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """`A * sigmoid(A) * B`, where A and B are the first and second half of `x` along `dim`."""
    if is_fx_proxy(x):
        return fx_node(swiglu, x, dim)
    check_dense("swiglu", "x", x)
    dim = integer("swiglu", "dim", dim)
    if is_sharded(x):
        from gradkit.torch import _sharding

        return _sharding.swiglu(_swiglu, x, dim)
    result: Tensor = _swiglu(x, dim)
    return result


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up` for two tensors of one shape. Autocast promotes them to the wider type."""
    if is_fx_proxy(gate, up):
        return fx_node(silu_mul, gate, up)
    check_dense("silu_mul", "gate", gate)
    check_dense("silu_mul", "up", up)
    if is_autocasting(gate):
        gate, up = SiluMul.autocast(gate, up)
    if is_sharded(gate) or is_sharded(up):
        from gradkit.torch import _sharding

        return _sharding.silu_mul(_silu_mul, gate, up)
    result: Tensor = _silu_mul(gate, up)
    return result


class SwiGLU(torch.nn.Module):
    """`swiglu` as a module, in the manner of `torch.nn.GLU`. It has no parameters."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = integer("SwiGLU", "dim", dim)

    def forward(self, x: Tensor) -> Tensor:
        return swiglu(x, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


def _tangent(gate: Tensor, up: Tensor, gate_step: Tensor, up_step: Tensor) -> Tensor:
    """The change in `silu_mul(gate, up)` along a step."""
    a, b, a_step, b_step = widened(gate, up, gate_step, up_step)
    s = torch.sigmoid(a)
    return (s * (1 + a * torch.sigmoid(-a)) * b * a_step + a * s * b_step).to(gate.dtype)


def _curvature(
    y_grad: Tensor, gate: Tensor, up: Tensor, gate_step: Tensor, up_step: Tensor
) -> tuple[Tensor, Tensor]:
    """The change in both gradients along a step, with `y_grad` held still.

    A Hessian is symmetric, so this serves forward and reverse mode alike.
    """
    g, a, b, a_step, b_step = widened(y_grad, gate, up, gate_step, up_step)
    s, rest = torch.sigmoid(a), torch.sigmoid(-a)
    slope = s * (1 + a * rest)
    bend = s * rest * (2 + a * (rest - s))
    gate_change = g * (bend * b * a_step + slope * b_step)
    return gate_change.to(gate.dtype), (g * slope * a_step).to(gate.dtype)


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half), x.narrow(dim, half, half)


def _past_batch(dim: int) -> int:
    return dim if dim < 0 else dim + 1


class SiluMul(Operation):
    name = "silu_mul"

    @staticmethod
    def autocast(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        if gate.dtype == up.dtype or not (gate.is_floating_point() and up.is_floating_point()):
            return gate, up
        wider = torch.promote_types(gate.dtype, up.dtype)
        return gate.to(wider), up.to(wider)

    def batched(self, mapped: Sequence[bool], gate: Tensor, up: Tensor) -> Any:
        return self(gate, up)

    def forward(self, ctx: Any, compute: Compute, gate: Tensor, up: Tensor) -> Any:
        save(ctx, gate, up)
        return compute(gate, up)

    def backward(self, ctx: Any, y_grad: Tensor) -> Gradients:
        return tuple(_silu_mul_grad(y_grad, *ctx.saved_tensors))

    def jvp(self, ctx: Any, saved: Sequence[Tensor], gate_step: Tensor, up_step: Tensor) -> Tensor:
        gate, up = saved
        return _tangent(gate, up, gate_step, up_step)


class SiluMulGrad(Operation):
    name = "silu_mul_grad"

    def batched(self, mapped: Sequence[bool], *tensors: Tensor) -> Any:
        return self(*tensors)

    def forward(self, ctx: Any, compute: Compute, *tensors: Tensor) -> Any:
        save(ctx, *tensors)
        return compute(*tensors)

    def backward(self, ctx: Any, gate_step: Tensor, up_step: Tensor) -> Gradients:
        y_grad, gate, up = ctx.saved_tensors
        return (
            _tangent(gate, up, gate_step, up_step) if ctx.needs_input_grad[0] else None,
            *_curvature(y_grad, gate, up, gate_step, up_step),
        )

    def jvp(self, ctx: Any, saved: Sequence[Tensor], y_grad_step: Tensor, *steps: Tensor) -> Any:
        y_grad, gate, up = saved
        linear, curved = self(y_grad_step, gate, up), _curvature(y_grad, gate, up, *steps)
        return linear[0] + curved[0], linear[1] + curved[1]


class Swiglu(Operation):
    name = "swiglu"

    def symbolic_shape(self, x: Tensor, dim: int) -> Shape:
        shape = list(x.shape)
        shape[dim] //= 2
        return shape

    def batched(self, mapped: Sequence[bool], x: Tensor, dim: int) -> Any:
        return self(x, _past_batch(dim))

    def forward(self, ctx: Any, compute: Compute, x: Tensor, dim: int) -> Any:
        save(ctx, x)
        ctx.dim = dim
        return compute(x, dim)

    def backward(self, ctx: Any, y_grad: Tensor) -> Gradients:
        return (_swiglu_grad(y_grad, *ctx.saved_tensors, ctx.dim),)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], step: Tensor) -> Tensor:
        return _tangent(*_halves(saved[0], ctx.dim), *_halves(step, ctx.dim))


class SwigluGrad(Operation):
    name = "swiglu_grad"

    def batched(self, mapped: Sequence[bool], y_grad: Tensor, x: Tensor, dim: int) -> Any:
        return self(y_grad, x, _past_batch(dim))

    def forward(self, ctx: Any, compute: Compute, y_grad: Tensor, x: Tensor, dim: int) -> Any:
        save(ctx, y_grad, x)
        ctx.dim = dim
        return compute(y_grad, x, dim)

    def backward(self, ctx: Any, step: Tensor) -> Gradients:
        y_grad, x = ctx.saved_tensors
        halves, steps = _halves(x, ctx.dim), _halves(step, ctx.dim)
        return (
            _tangent(*halves, *steps) if ctx.needs_input_grad[0] else None,
            torch.cat(_curvature(y_grad, *halves, *steps), ctx.dim),
        )

    def jvp(self, ctx: Any, saved: Sequence[Tensor], y_grad_step: Tensor, step: Tensor) -> Any:
        y_grad, x = saved
        curved = _curvature(y_grad, *_halves(x, ctx.dim), *_halves(step, ctx.dim))
        return self(y_grad_step, x, ctx.dim) + torch.cat(curved, ctx.dim)


_silu_mul = SiluMul()
_silu_mul_grad = SiluMulGrad()
_swiglu = Swiglu()
_swiglu_grad = SwigluGrad()
