"""Sums of exponentials of distances: softmin and kernel_sum."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from gradkit._arguments import check_single, eps_or_array, flag, norm_order
from gradkit.torch import _soft_derivatives as derivatives
from gradkit.torch._cdist import with_rank
from gradkit.torch._grouped_bias import summed_to
from gradkit.torch._operation import Compute, Gradients, Operation, Shape, save
from gradkit.torch._tensors import check_dense, fx_node, is_autocasting, is_fx_proxy, is_sharded

_HALF_TYPES = (torch.float16, torch.bfloat16)


def softmin(
    x1: Tensor,
    x2: Tensor,
    eps: float | Tensor,
    bias: Tensor | None = None,
    p: float = 2.0,
    *,
    squared: bool = False,
) -> Tensor:
    """`-eps * log(sum over j of exp(bias[j] - C[i, j] / eps))`, where C is `cdist(x1, x2, p)`.

    `bias` is (..., Q) and the result (..., P). `eps` is a positive number or a 0-d tensor, which
    may require grad. A bias of minus infinity drops its column, and a row with no column gives
    infinity. Autocast widens 16-bit tensors to float32.
    """
    if is_fx_proxy(x1, x2) or is_fx_proxy(eps, bias):
        return fx_node(softmin, x1, x2, eps, bias, p, squared=squared)
    return _call(_softmin, x1, x2, bias, eps, p, squared)


def kernel_sum(
    x1: Tensor, x2: Tensor, v: Tensor, eps: float | Tensor, p: float = 2.0, *, squared: bool = False
) -> Tensor:
    """`exp(-C / eps) @ v`, where C is `cdist(x1, x2, p)`: with `squared`, a Gaussian kernel.

    `v` is (..., Q, C) and the result (..., P, C). `eps` is a positive number or a 0-d tensor, which
    may require grad. Autocast widens 16-bit tensors to float32.
    """
    if is_fx_proxy(x1, x2) or is_fx_proxy(eps, v):
        return fx_node(kernel_sum, x1, x2, v, eps, p, squared=squared)
    return _call(_kernel_sum, x1, x2, v, eps, p, squared)


def _call(
    operation: "_Soft", x1: Tensor, x2: Tensor, weights: Any, eps: Any, p: float, squared: bool
) -> Tensor:
    function = operation.name
    check_dense(function, "x1", x1)
    check_dense(function, "x2", x2)
    if weights is not None or operation is _kernel_sum:
        check_dense(function, operation.tensor_names[2], weights)
    if not isinstance(eps, Tensor):
        eps = _as_tensor(function, eps)
    check_dense(function, "eps", eps)
    check_single(function, eps.shape)
    operands = x1, x2, weights, eps.float() if eps.dtype in _HALF_TYPES else eps
    attributes = norm_order(function, p), flag(function, "squared", squared)
    if is_autocasting(x1):
        operands = operation.autocast(*operands)
    if any(is_sharded(operand) for operand in operands):
        from gradkit.torch import _sharded_soft

        return _sharded_soft.soft(operation, operation.own_dims, operands, *attributes)
    results = operation(*operands, *attributes, False)
    result: Tensor = results if operation is _kernel_sum else results[0]
    return result


def _as_tensor(function: str, eps: Any) -> Any:
    """A value that the compiler traces is left for the kernel to check."""
    if torch.compiler.is_compiling() and isinstance(eps, np.ndarray):
        return torch.as_tensor(eps, dtype=torch.float64, device="cpu")
    if not isinstance(eps, (torch.SymFloat, torch.SymInt)):
        eps = eps_or_array(function, eps)
        if not isinstance(eps, float):
            return eps
    if torch.compiler.is_compiling():
        # A product keeps a float symbolic, where `full` would compile again for each value.
        return torch.ones((), dtype=torch.float64, device="cpu") * eps
    return torch.full((), cast(float, eps), dtype=torch.float64, device="cpu")


class _OnBatches(Operation):
    block: ClassVar[type[derivatives.Block]]
    # How many of each tensor's last dimensions are not the batch's.
    own_dims: ClassVar[tuple[int, ...]]

    def batched(self, mapped: Sequence[bool], *args: Any) -> Any:
        pairs = list(zip(args, self.own_dims, strict=False))
        rank = max(x.ndim - own for x, own in pairs if x is not None)
        aligned = [None if x is None else with_rank(x, rank + own) for x, own in pairs]
        return self(*aligned, *args[len(pairs) :])


class _Soft(_OnBatches):
    gradient: ClassVar[Operation]

    @staticmethod
    def autocast(*args: Any) -> tuple[Any, ...]:
        return *[
            x.float() if x is not None and x.dtype in _HALF_TYPES else x for x in args[:3]
        ], *args[3:]

    def symbolic_shape(
        self, x1: Tensor, x2: Tensor, weights: Any, eps: Tensor, *attributes: Any
    ) -> Shape:
        channels = weights.shape[-1:] if self.own_dims[2] == 2 else ()
        return *self._batch_of((x1, x2, weights, eps)), x1.shape[-2], *channels

    def forward(self, ctx: Any, compute: Compute, *args: Any) -> Any:
        *operands, ctx.p, ctx.squared, _ = args
        results = compute(*args)
        result, *parts = results if isinstance(results, tuple) else (results,)
        ctx.dtype = result.dtype
        ctx.mark_non_differentiable(*parts)
        ctx.save_for_backward(*operands, *parts)
        ctx.save_for_forward(*operands)
        return results

    def backward(self, ctx: Any, grad: Tensor, *_: Tensor) -> Gradients:
        saved = ctx.saved_tensors
        operands, wanted = _with_bias(saved[:4]), ctx.needs_input_grad[:4]
        batch = grad.shape[: grad.ndim - self.own_dims[2]]
        whole = [
            x.expand((*batch, *x.shape[x.ndim - own :]))
            for x, own in zip(operands, self.own_dims, strict=True)
        ]
        gradients = self.gradient(*whole, grad, *saved[4:], ctx.p, ctx.squared, *wanted)
        return tuple(
            summed_to(gradient, x.shape).to(x.device, x.dtype) if is_wanted else None
            for gradient, x, is_wanted in zip(gradients, operands, wanted, strict=True)
        )

    def jvp(self, ctx: Any, saved: Sequence[Any], *steps: Any) -> Any:
        change = derivatives.tangent(
            self.block, _with_bias(saved), _with_bias(steps), ctx.p, ctx.squared
        ).to(ctx.dtype)
        return (change, None, None) if len(self.native.outputs) > 1 else change

    def _batch_of(self, operands: Sequence[Tensor | None]) -> Shape:
        pairs = zip(operands, self.own_dims, strict=True)
        batch: Shape = torch.broadcast_shapes(
            *[x.shape[: x.ndim - own] for x, own in pairs if x is not None]
        )
        return batch


def _with_bias(operands: Sequence[Any]) -> tuple[Tensor, ...]:
    """With zeros for an absent bias."""
    x1, x2, weights, eps = operands
    if weights is None:
        weights = torch.zeros(x2.shape[-2], dtype=x2.dtype, device=x2.device)
    return x1, x2, weights, eps


class _SoftGradient(_OnBatches):
    """Softmin's two parts only save finding them again, so no derivative flows through them."""

    def forward(self, ctx: Any, compute: Compute, *args: Any) -> Any:
        save(ctx, *args[: len(self.tensor_names)])
        ctx.attributes = args[len(self.tensor_names) :]
        return compute(*args)

    def backward(self, ctx: Any, *steps: Tensor) -> Gradients:
        *operands, grad = ctx.saved_tensors[:5]
        p, squared, *wanted = ctx.attributes
        change, curved = derivatives.second_order(
            self.block, operands, _only(wanted, steps), grad, p, squared
        )
        pairs = zip((*curved, change), (*operands, grad), strict=True)
        return tuple(gradient.to(x.device, x.dtype) for gradient, x in pairs)

    def jvp(self, ctx: Any, saved: Sequence[Tensor], *steps: Tensor) -> Any:
        p, squared, *wanted = ctx.attributes
        linear = self(*saved[:4], steps[4], *saved[5:], *ctx.attributes)
        _, curved = derivatives.second_order(self.block, saved[:4], steps[:4], saved[4], p, squared)
        return tuple(a + b for a, b in zip(linear, _only(wanted, curved), strict=True))


def _only(wanted: Sequence[bool], tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x if keep else torch.zeros_like(x) for x, keep in zip(tensors, wanted, strict=True)]


class SoftminGrad(_SoftGradient):
    name = "softmin_backward"
    block = derivatives.SoftminBlock
    own_dims = (2, 2, 1, 0, 1, 1, 1)


class KernelSumGrad(_SoftGradient):
    name = "kernel_sum_backward"
    block = derivatives.KernelSumBlock
    own_dims = (2, 2, 2, 0, 2)


class Softmin(_Soft):
    name = "softmin"
    block = derivatives.SoftminBlock
    own_dims = (2, 2, 1, 0)
    gradient = SoftminGrad()


class KernelSum(_Soft):
    name = "kernel_sum"
    block = derivatives.KernelSumBlock
    own_dims = (2, 2, 2, 0)
    gradient = KernelSumGrad()


_softmin = Softmin()
_kernel_sum = KernelSum()
