"""Sliding windows along one dimension."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd import forward_ad

from gradkit._arguments import window
from gradkit._torch_private import allow_writes, in_dual_level, is_legacy_batched
from gradkit._torch_tensors import describe
from gradkit.torch._operation import (
    LIBRARY,
    Compute,
    Gradients,
    Operation,
    Shape,
    untraced,
)
from gradkit.torch._tensors import check_dense, fx_node, is_fx_proxy, is_sharded


def unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    """The view `x.unfold(dim, size, step)`, with gradkit's kernel as its backward."""
    if is_fx_proxy(x):
        return fx_node(unfold, x, dim, size, step)
    check_dense("unfold", "x", x)
    attributes = window("unfold", dim, size, step)
    if is_sharded(x):
        from gradkit.torch import _sharding

        return _sharding.unfold(_unfold, x, *attributes)
    result: Tensor = _unfold(x, *attributes)
    return result


def plain_windows(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if x.ndim == 0:  # Under vmap, PyTorch gives an empty window of this the wrong shape.
        return x.unsqueeze(0).narrow(0, 0, size)
    # A single window's step is never taken, and may be too large for a stride.
    length = x.shape[dim]
    return x.unfold(dim, size, min(step, length + 1) if isinstance(length, int) else step)


def _has_vectorized_tangent(x: Tensor) -> bool:
    """`jacobian(vectorize=True)` makes tangents that cannot be views, as a Function's must be."""
    tangent = forward_ad.unpack_dual(x).tangent if in_dual_level() else None
    return tangent is not None and is_legacy_batched(tangent)


class Unfold(Operation):
    """PyTorch cannot functionalize a custom view, so below autograd this is its own `unfold`."""

    name = "unfold"

    def register_kernels(self) -> None:
        for key in ("CompositeImplicitAutograd", "Functionalize"):
            LIBRARY.impl(self.name, untraced(self.below_autograd), key)
        # A composite kernel would outrank one registered for "Autograd" as a whole.
        for key in ("AutogradCPU", "AutogradCUDA"):
            LIBRARY.impl(self.name, untraced(self.autograd_kernel), key)

    def compute(self, *args: Any) -> Tensor:
        """A plain tensor has no symbolic size to look for."""
        self.native.infer((describe(args[0]),), args[1:])
        return plain_windows(*args)

    def below_autograd(self, *args: Any) -> Tensor:
        self.check(*args)
        return plain_windows(*args)

    def record(self, *args_and_modes: Any) -> Any:
        x = args_and_modes[0]
        if _has_vectorized_tangent(x):
            return self.below_autograd(*args_and_modes[:-1])
        windows = super().record(*args_and_modes)
        if windows.grad_fn is not None:
            # Autograd forbids writes to a Function's view or its base, as it would replace the
            # Function's backward by that of a plain view. Here the two agree.
            allow_writes(windows, x)
        return windows

    def batched(self, mapped: Sequence[bool], x: Tensor, dim: int, size: int, step: int) -> Any:
        if x.ndim == 1:
            return self(x.unsqueeze(1), 1, size, step).select(1, 0)
        return self(x, dim % (x.ndim - 1) + 1, size, step)

    def forward(self, ctx: Any, compute: Compute, x: Tensor, *window: int) -> Any:
        ctx.input_sizes, ctx.window = x.shape, window
        return compute(x, *window)

    def backward(self, ctx: Any, grad_out: Tensor) -> Gradients:
        return (unfold_grad(grad_out, ctx.input_sizes, *ctx.window),)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], tangent: Tensor) -> Tensor:
        return plain_windows(tangent, *ctx.window)


class UnfoldGrad(Operation):
    name = "unfold_grad"

    def symbolic_shape(self, grad_out: Tensor, input_sizes: Shape, *window: int) -> Shape:
        return input_sizes

    def batched(
        self, mapped: Sequence[bool], grad_out: Tensor, sizes: Shape, dim: int, size: int, step: int
    ) -> Any:
        batch = grad_out.shape[0]
        if not sizes:
            return grad_out.sum(1)  # The one window of a 0-d input has one element or none.
        return self(grad_out, (batch, *sizes), dim % len(sizes) + 1, size, step)

    def forward(
        self, ctx: Any, compute: Compute, grad_out: Tensor, input_sizes: Shape, *window: int
    ) -> Any:
        ctx.input_sizes, ctx.window = input_sizes, window
        return compute(grad_out, input_sizes, *window)

    def backward(self, ctx: Any, grad: Tensor) -> Gradients:
        return (plain_windows(grad, *ctx.window),)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], tangent: Tensor) -> Any:
        return self(tangent, ctx.input_sizes, *ctx.window)


_unfold = Unfold()
unfold_grad = UnfoldGrad()
