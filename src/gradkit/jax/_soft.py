"""Sums of exponentials of distances: softmin and kernel_sum."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._arguments import check_single, eps_or_array, flag, norm_order
from gradkit.jax import _soft_formulas as formulas
from gradkit.jax._grouped_bias import summed_in_order
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients, Wanted
from gradkit.jax._tracing import Array, Arrays, Shape, Type, require_arrays, widened, zeros_among

_FLAGS = ("of_x1", "of_x2", "of_weights", "of_eps")


def softmin(
    x1: Array,
    x2: Array,
    eps: float | Array,
    bias: Array | None = None,
    p: float = 2.0,
    *,
    squared: bool = False,
) -> jax.Array:
    """`-eps * log(sum over j of exp(bias[j] - C[i, j] / eps))`, where C is `cdist(x1, x2, p)`.

    `bias` is (..., Q) and the result (..., P). `eps` is a positive number or a 0-d array, which may
    be traced. A bias of minus infinity drops its column, and a row with no column gives infinity.
    """
    if bias is not None:
        require_arrays("softmin", bias=bias)
    return _call(_softmin, x1, x2, bias, eps, p, squared)


def kernel_sum(
    x1: Array, x2: Array, v: Array, eps: float | Array, p: float = 2.0, *, squared: bool = False
) -> jax.Array:
    """`exp(-C / eps) @ v`, where C is `cdist(x1, x2, p)`: with `squared`, a Gaussian kernel.

    `v` is (..., Q, C) and the result (..., P, C). `eps` is a positive number or a 0-d array, which
    may be traced.
    """
    require_arrays("kernel_sum", v=v)
    return _call(_kernel_sum, x1, x2, v, eps, p, squared)


def _call(
    operation: "_Soft", x1: Array, x2: Array, weights: Any, eps: Any, p: float, squared: bool
) -> jax.Array:
    function = operation.name
    eps = eps_or_array(function, eps)
    if isinstance(eps, float):
        # JAX would round a tiny one to zero.
        limits = np.finfo(jax.dtypes.canonicalize_dtype(float))
        eps = np.array(min(max(eps, float(limits.tiny)), float(limits.max)), limits.dtype)
    require_arrays(function, x1=x1, x2=x2, eps=eps)
    check_single(function, eps.shape)
    attributes = norm_order(function, p), flag(function, "squared", squared)
    result: jax.Array = _traced(operation, *attributes, x1, x2, weights, eps)
    return result


@partial(jax.jit, static_argnums=(0, 1, 2))
def _traced(operation: "_Soft", p: float, squared: bool, *operands: Any) -> jax.Array:
    eps = operands[3]
    if jax.typeof(eps).weak_type and jnp.issubdtype(eps.dtype, jnp.integer):
        # A Python integer that `jit` has traced.
        eps = eps.astype(float)
    operands = (*operands[:3], *widened(eps))
    attributes = {"p": p, "squared": squared, "unrounded": False}
    rank = operation.result_types(operands, **attributes)[0].ndim - operation.own_dims[2]
    # With equal ranks, the dimensions that `vmap` puts in front line up.
    aligned = [
        None if x is None else jnp.expand_dims(x, range(rank + own - x.ndim))
        for x, own in zip(operands, operation.own_dims, strict=True)
    ]
    return operation(*aligned, **attributes)[0]


class _SoftGradient(Gradient):
    """Its formula finds softmin's two parts again, so no derivative flows through them."""

    gradients: Callable[..., Arrays]

    def formula(self, *inputs: Any, p: float, squared: bool, **wanted: bool) -> Arrays:
        pairs = zip(self.gradients(*inputs[:5], p, squared), _FLAGS, strict=True)
        return tuple(x if wanted[name] else jnp.zeros_like(x) for x, name in pairs)

    def transpose(
        self, grads: Gradients, inputs: Sequence[Any], wanted: Wanted, **attributes: Any
    ) -> Gradients:
        """Only `vjp` can transpose the formula's loop. Only the result's gradient acts linearly."""

        def linear(grad: jax.Array) -> Arrays:
            return self.formula(*inputs[:4], grad, **attributes)

        assert wanted[4] is not None
        (step,) = jax.vjp(linear, zeros_among(wanted[4], *grads))[1](tuple(grads))
        return [step if position == 4 else None for position in range(len(inputs))]


class SoftminGrad(_SoftGradient):
    name = "softmin_backward"
    gradients = staticmethod(formulas.softmin_gradients)

    def axes(self, *inputs: Type, **attributes: Any) -> str:
        return "...i_,...__,..._,...,...i,...i,...i->...i_,...__,..._,..."


class KernelSumGrad(_SoftGradient):
    name = "kernel_sum_backward"
    gradients = staticmethod(formulas.kernel_sum_gradients)

    def axes(self, *inputs: Type, **attributes: Any) -> str:
        return "...i_,...__,...__,...,...i_->...i_,...__,...__,..."


class _Soft(Forward):
    # How many of each operand's last dimensions are not the batch's.
    own_dims: tuple[int, ...]
    gradient: _SoftGradient
    values: Callable[..., Arrays]

    def symbolic_shape(self, *operands: Any, **attributes: Any) -> Shape:
        pairs = zip(operands, self.own_dims, strict=True)
        batch = jnp.broadcast_shapes(
            *[x.shape[: x.ndim - own] for x, own in pairs if x is not None]
        )
        channels = operands[2].shape[-1:] if self.own_dims[2] == 2 else ()
        return *batch, operands[0].shape[-2], *channels

    def formula(self, *operands: Any, p: float, squared: bool, unrounded: bool) -> Arrays:
        result, *parts = self.values(*operands, p, squared)
        return result if unrounded else result.astype(operands[0].dtype), *parts

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        results = self(*inputs, **attributes)
        return results, (*inputs, *jax.lax.stop_gradient(results[1:]))

    def backward(
        self, grads: Arrays, saved: Any, wanted: Wanted, *, unrounded: bool, **attributes: Any
    ) -> Gradients:
        (x1, x2, weights, eps, *parts), grad = saved, grads[0]
        if weights is None:
            weights = jnp.zeros_like(x2, shape=x2.shape[:-1])
        batch = grad.shape[: grad.ndim - self.own_dims[2]]
        whole = [
            jnp.broadcast_to(x, (*batch, *x.shape[len(batch) :])) for x in (x1, x2, weights, eps)
        ]
        flags = {name: kind is not None for name, kind in zip(_FLAGS, wanted, strict=True)}
        gradients = self.gradient(*whole, grad, *parts, **attributes, **flags)
        return [
            None if kind is None else summed_in_order(kind.shape, gradient).astype(kind.dtype)
            for gradient, kind in zip(gradients, wanted, strict=True)
        ]


class Softmin(_Soft):
    name = "softmin"
    own_dims = (2, 2, 1, 0)
    gradient = SoftminGrad()
    values = staticmethod(formulas.softmin)

    def axes(self, *inputs: Type | None, **attributes: Any) -> str:
        return "...i_,...__,..._,...->...i,...i,...i"


class KernelSum(_Soft):
    name = "kernel_sum"
    own_dims = (2, 2, 2, 0)
    gradient = KernelSumGrad()
    values = staticmethod(formulas.kernel_sum)
    linear = ("v",)

    def axes(self, *inputs: Type, **attributes: Any) -> str:
        return "...i_,...__,...__,...->...i_"


_softmin = Softmin()
_kernel_sum = KernelSum()
