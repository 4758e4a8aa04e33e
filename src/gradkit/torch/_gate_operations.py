"""The gates' operators. SwiGLU's are the general ones without the attributes of a gate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradkit._gate import PLAIN_SILU, Gate
from gradkit.torch._gate_formulas import curvature, halves, packed, tangent
from gradkit.torch._operation import Compute, Gradients, Operation, Shape, save


def _kind(attributes: Any) -> Gate:
    return attributes or PLAIN_SILU


def _unpacked(attributes: Any) -> tuple[Gate, tuple[int, bool]]:
    """The gate, and the `dim` and `interleaved` that say where its halves are."""
    return _kind(attributes[1:5]), (attributes[0], any(attributes[5:]))


def _past_batch(dim: int) -> int:
    return dim if dim < 0 else dim + 1


class _SavesInputs(Operation):
    def forward(self, ctx: Any, compute: Compute, *args: Any) -> Any:
        count = len(self.tensor_names)
        save(ctx, *args[:count])
        ctx.attributes = args[count:]
        return compute(*args)


class SiluMulGrad(_SavesInputs):
    name = "silu_mul_grad"

    def batched(self, mapped: Sequence[bool], *args: Any) -> Any:
        return self(*args)

    def backward(self, ctx: Any, gate_step: Tensor, up_step: Tensor) -> Gradients:
        y_grad, gate, up = ctx.saved_tensors
        kind = _kind(ctx.attributes)
        return (
            tangent(kind, gate, up, gate_step, up_step) if ctx.needs_input_grad[0] else None,
            *curvature(kind, y_grad, gate, up, gate_step, up_step),
        )

    def jvp(self, ctx: Any, saved: Sequence[Tensor], y_grad_step: Tensor, *steps: Tensor) -> Any:
        y_grad, gate, up = saved
        linear = self(y_grad_step, gate, up, *ctx.attributes)
        curved = curvature(_kind(ctx.attributes), y_grad, gate, up, *steps)
        return linear[0] + curved[0], linear[1] + curved[1]


class SiluMul(_SavesInputs):
    name = "silu_mul"
    gradient: Operation = SiluMulGrad()

    @staticmethod
    def autocast(gate: Tensor, up: Tensor, *attributes: Any) -> tuple[Any, ...]:
        if gate.dtype != up.dtype and gate.is_floating_point() and up.is_floating_point():
            wider = torch.promote_types(gate.dtype, up.dtype)
            gate, up = gate.to(wider), up.to(wider)
        return gate, up, *attributes

    def batched(self, mapped: Sequence[bool], *args: Any) -> Any:
        return self(*args)

    def backward(self, ctx: Any, y_grad: Tensor) -> Gradients:
        return tuple(self.gradient(y_grad, *ctx.saved_tensors, *ctx.attributes))

    def jvp(self, ctx: Any, saved: Sequence[Tensor], gate_step: Tensor, up_step: Tensor) -> Tensor:
        gate, up = saved
        return tangent(_kind(ctx.attributes), gate, up, gate_step, up_step)


class SwigluGrad(_SavesInputs):
    name = "swiglu_grad"

    def batched(
        self, mapped: Sequence[bool], y_grad: Tensor, x: Tensor, dim: int, *rest: Any
    ) -> Any:
        return self(y_grad, x, _past_batch(dim), *rest)

    def backward(self, ctx: Any, step: Tensor) -> Gradients:
        y_grad, x = ctx.saved_tensors
        kind, packing = _unpacked(ctx.attributes)
        parts = (*halves(x, *packing), *halves(step, *packing))
        return (
            tangent(kind, *parts) if ctx.needs_input_grad[0] else None,
            packed(curvature(kind, y_grad, *parts), *packing),
        )

    def jvp(self, ctx: Any, saved: Sequence[Tensor], y_grad_step: Tensor, step: Tensor) -> Any:
        y_grad, x = saved
        kind, packing = _unpacked(ctx.attributes)
        curved = curvature(kind, y_grad, *halves(x, *packing), *halves(step, *packing))
        return self(y_grad_step, x, *ctx.attributes) + packed(curved, *packing)


class Swiglu(_SavesInputs):
    name = "swiglu"
    gradient: Operation = SwigluGrad()

    def symbolic_shape(self, x: Tensor, dim: int, *rest: Any) -> Shape:
        shape = list(x.shape)
        shape[dim] //= 2
        return shape

    def batched(self, mapped: Sequence[bool], x: Tensor, dim: int, *rest: Any) -> Any:
        return self(x, _past_batch(dim), *rest)

    def backward(self, ctx: Any, y_grad: Tensor) -> Gradients:
        return (self.gradient(y_grad, *ctx.saved_tensors, *ctx.attributes),)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], step: Tensor) -> Tensor:
        kind, packing = _unpacked(ctx.attributes)
        return tangent(kind, *halves(saved[0], *packing), *halves(step, *packing))


class GatedMulGrad(SiluMulGrad):
    name = "gated_mul_grad"


class GatedMul(SiluMul):
    name = "gated_mul"
    gradient = GatedMulGrad()


class GatedGrad(SwigluGrad):
    name = "gated_grad"


class Gated(Swiglu):
    name = "gated"
    gradient = GatedGrad()


SILU_MUL = SiluMul()
SWIGLU = Swiglu()
GATED_MUL = GatedMul()
GATED = Gated()
