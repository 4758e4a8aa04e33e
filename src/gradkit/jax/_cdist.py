"""Distances between two sets of points."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from gradkit._arguments import flag, norm_order
from gradkit.jax._norm import differences, norm, slope
from gradkit.jax._operation import Forward, Gradient
from gradkit.jax._primitive import Gradients, Wanted
from gradkit.jax._tracing import Array, Arrays, Shape, Type, require_arrays, summed_to, widened

# At these p the gradient does not depend on the distances.
_DISTANCE_FREE = (0.0, 1.0)


def cdist(x1: Array, x2: Array, p: float = 2.0, *, squared: bool = False) -> jax.Array:
    """The p-norm distances (..., P, Q) between the rows of `x1` (..., P, M) and `x2` (..., Q, M).

    Batch dimensions broadcast. `p` runs from 0 to infinity, and cannot be traced. `squared` gives
    the squares at p = 2, which are smooth at equal points too.
    """
    require_arrays("cdist", x1=x1, x2=x2)
    result: jax.Array = _traced(x1, x2, norm_order("cdist", p), flag("cdist", "squared", squared))
    return result


@partial(jax.jit, static_argnums=(2, 3))
def _traced(x1: jax.Array, x2: jax.Array, p: float, squared: bool) -> jax.Array:
    (result,) = _cdist.result_types((x1, x2), p=p, unrounded=False, squared=squared)
    # With equal ranks, the dimensions that `vmap` puts in front line up.
    points = [jnp.expand_dims(x, range(result.ndim - x.ndim)) for x in (x1, x2)]
    return _cdist(*points, p=p, unrounded=False, squared=squared)[0]


class Cdist(Forward):
    name = "cdist"

    def axes(self, *inputs: Type, **attributes: Any) -> str:
        return "...i_,...j_->...ij"

    def symbolic_shape(self, x1: Type, x2: Type, **attributes: Any) -> Shape:
        return *jnp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), x1.shape[-2], x2.shape[-2]

    def formula(
        self, x1: jax.Array, x2: jax.Array, *, p: float, unrounded: bool, squared: bool
    ) -> Arrays:
        distances = norm(differences(x1, x2), p, squared)
        return (distances if unrounded else distances.astype(x1.dtype),)

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        if attributes["p"] in _DISTANCE_FREE or attributes["squared"]:
            return self(*inputs, **attributes), (*inputs, None)
        # A 16-bit distance would cost the gradient abs(p - 1) roundings.
        (distances,) = self(*inputs, **attributes | {"unrounded": True})
        result = distances if attributes["unrounded"] else distances.astype(inputs[0].dtype)
        return (result,), (*inputs, distances)

    def backward(
        self, grads: Arrays, saved: Any, wanted: Wanted, *, unrounded: bool, **attributes: Any
    ) -> Gradients:
        *points, distances = saved
        # An unrounded distance's gradient may not fit in 16 bits.
        operands = (*grads, *(widened(*points) if unrounded else points), distances)
        if wanted[1] is None:
            return *_gradient(*operands, **attributes), None
        return _both_gradients(*operands, **attributes)


class CdistGradBoth(Gradient):
    name = "cdist_backward_both"

    def axes(self, *inputs: Type, **attributes: Any) -> str:
        return "...ij,...i_,...j_,...ij->...i_,...j_"

    def formula(
        self,
        grad: jax.Array,
        x1: jax.Array,
        x2: jax.Array,
        distances: Any,
        *,
        p: float,
        squared: bool,
    ) -> Arrays:
        terms = widened(grad)[0][..., None] * slope(differences(x1, x2), distances, p, squared)
        return (
            summed_to(x1.shape, terms.sum(-2)).astype(x1.dtype),
            -summed_to(x2.shape, terms.sum(-3)).astype(x2.dtype),
        )


class CdistGrad(Gradient):
    name = "cdist_backward"

    def axes(self, *inputs: Type, **attributes: Any) -> str:
        return "...ij,...i_,...j_,...ij->...i_"

    def formula(self, *inputs: Any, **attributes: Any) -> Arrays:
        return _both_gradients.formula(*inputs, **attributes)[:1]


_cdist = Cdist()
_gradient = CdistGrad()
_both_gradients = CdistGradBoth()
