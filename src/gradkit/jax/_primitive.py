"""A JAX primitive that is defined by a formula, and takes a `vmap` batch as it comes.

Its rules are written for one element of the batch. The primitive has the parameters `batch`, the
shape that the enclosing `vmap`s have put in front of every operand, where an operand that is not
mapped has size 1; and `present`, which says which inputs are not None. The rest are attributes.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir, xla
from jax.sharding import PartitionSpec

from gradkit.jax._tracing import (
    Arrays,
    Shape,
    Type,
    is_floating,
    summed_to,
    varying_like,
    zeros_among,
)

# For each input, the type of its gradient, or None if none is asked for.
Wanted: TypeAlias = tuple[Type | None, ...]
# For each input, its gradient or None.
Gradients: TypeAlias = Sequence[jax.Array | None]


def spread(values: Iterable[Any], present: Iterable[object]) -> list[Any]:
    """The values in the places that are true, and None in the others."""
    remaining = iter(values)
    return [next(remaining) if is_present else None for is_present in present]


def element_types(arrays: Iterable[Any], batch: Shape) -> tuple[Any, ...]:
    return tuple(None if x is None else Type(x.shape[len(batch) :], x.dtype) for x in arrays)


def over_batch(function: Callable[..., Any], batch: Shape, *trees: Any) -> Any:
    """Apply a function to each element of a batch. Every result has the whole batch."""
    if not batch:
        return function(*trees)
    leaves, structure = jax.tree.flatten(trees)
    axes = [0 if leaf.shape[0] == batch[0] else None for leaf in leaves]
    leaves = [x if axis == 0 else x.squeeze(0) for x, axis in zip(leaves, axes, strict=True)]

    def element(*leaves: jax.Array) -> Any:
        return over_batch(function, batch[1:], *jax.tree.unflatten(structure, leaves))

    return jax.vmap(element, axes, axis_size=batch[0])(*leaves)


def steps_of(tangents: Iterable[Any]) -> list[jax.Array | None]:
    """None for a tangent that is known to be zero, as an integer's is."""
    return [t if type(t) is not ad.Zero and is_floating(t) else None for t in tangents]


def no_tangent(array: jax.Array) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


class Primitive:
    """Unless a subclass knows better, it runs and is differentiated as its formula."""

    name: str
    # The results, from inputs and attributes, in `jnp`.
    formula: Callable[..., Arrays]

    def __init__(self) -> None:
        self.primitive = primitive = JaxPrimitive(f"gradkit_{self.name}")
        primitive.multiple_results = True
        primitive.def_impl(partial(xla.apply_primitive, primitive))
        primitive.def_abstract_eval(self._abstract_eval)
        batching.primitive_batchers[primitive] = self._batch
        ad.primitive_jvps[primitive] = self._jvp
        ad.primitive_transposes[primitive] = self._transpose
        mlir.register_lowering(primitive, mlir.lower_fun(self._batched_formula))

    def bind(self, inputs: Sequence[Any], batch: Shape = (), **attributes: Any) -> Arrays:
        arrays = [varying_like(x, *inputs) for x in inputs if x is not None]
        present = tuple(x is not None for x in inputs)
        return tuple(self.primitive.bind(*arrays, present=present, batch=batch, **attributes))

    def result_types(self, inputs: Sequence[Any], **attributes: Any) -> Sequence[Type]:
        raise NotImplementedError

    def transpose(
        self, grads: Gradients, inputs: Sequence[Any], wanted: Wanted, **attributes: Any
    ) -> Gradients:
        """The gradients of the wanted inputs, which are None in `inputs` and act linearly."""

        def linear(variables: Sequence[jax.Array | None]) -> Arrays:
            merged = [x if v is None else v for x, v in zip(inputs, variables, strict=True)]
            return self.formula(*merged, **attributes)

        examples = [None if kind is None else zeros_among(kind, *grads) for kind in wanted]
        gradients: Gradients = jax.linear_transpose(linear, examples)(tuple(grads))[0]
        return gradients

    def _abstract_eval(
        self, *avals: Any, present: Sequence[bool], batch: Shape, **attributes: Any
    ) -> list[Any]:
        types = self.result_types(element_types(spread(avals, present), batch), **attributes)
        # Results vary between devices as the operands do. No mesh axis is explicit here.
        like = partial(avals[0].update, sharding=avals[0].sharding.update(spec=PartitionSpec()))
        return [like(shape=(*batch, *t.shape), dtype=t.dtype, weak_type=False) for t in types]

    def _batched_formula(
        self, *arrays: jax.Array, present: Sequence[bool], batch: Shape, **attributes: Any
    ) -> Any:
        return over_batch(partial(self.formula, **attributes), batch, *spread(arrays, present))

    def _batch(
        self, arrays: Arrays, axes: Sequence[int | None], *, batch: Shape, **parameters: Any
    ) -> Any:
        pairs = list(zip(arrays, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        moved = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
        results = self.primitive.bind(*moved, batch=(size, *batch), **parameters)
        return results, [0] * len(results)

    def _jvp(self, arrays: Arrays, tangents: Sequence[Any], **parameters: Any) -> Any:
        moving = [step is not None for step in steps_of(tangents)]

        def formula(*variables: jax.Array) -> Any:
            merged = zip(arrays, spread(variables, moving), strict=True)
            return self._batched_formula(*[x if v is None else v for x, v in merged], **parameters)

        _, changes = jax.jvp(formula, [*compress(arrays, moving)], [*compress(tangents, moving)])
        results = self.primitive.bind(*arrays, **parameters)
        return results, [
            varying_like(change, result) if is_floating(result) else no_tangent(result)
            for result, change in zip(results, changes, strict=True)
        ]

    def _transpose(
        self,
        cotangents: Sequence[Any],
        *arrays: Any,
        present: Sequence[bool],
        batch: Shape,
        **attributes: Any,
    ) -> Gradients:
        if all(type(cotangent) is ad.Zero for cotangent in cotangents):
            return [None] * len(arrays)
        inputs = spread(arrays, present)
        unknown = [x.aval if ad.is_undefined_primal(x) else None for x in inputs]
        wanted = element_types(unknown, batch)

        def element(grads: Gradients, known: Sequence[Any]) -> Gradients:
            found = self.transpose(grads, known, wanted, **attributes)
            return [
                None if kind is None or gradient is None else gradient.astype(kind.dtype)
                for kind, gradient in zip(wanted, found, strict=True)
            ]

        grads = [ad.instantiate_zeros(cotangent) for cotangent in cotangents]
        known = [None if ad.is_undefined_primal(x) else x for x in inputs]
        gradients = over_batch(element, batch, grads, known)
        return [
            None if aval is None or gradient is None else summed_to(aval.shape, gradient)
            for gradient, aval, is_present in zip(gradients, unknown, present, strict=True)
            if is_present
        ]
