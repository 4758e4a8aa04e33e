"""Native operators as JAX primitives.

An operator is a subclass of `Forward` or `Gradient`. Its operands, attributes, result types and
checks come from the native description. Methods take inputs by position and attributes by name,
and see one element of any `vmap` batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import mlir
from jax.sharding import NamedSharding

from gradkit._native import operators
from gradkit.jax import _axes, _custom_call, _symbolic
from gradkit.jax._primitive import (
    Gradients,
    Primitive,
    Wanted,
    element_types,
    no_tangent,
    over_batch,
    spread,
    steps_of,
)
from gradkit.jax._tracing import Arrays, Shape, Type, is_floating, on_mesh, zeros_among


class Operation(Primitive):
    """Runs the kernel on the CPU, and `formula` on any other platform."""

    # From the inputs' types and the attributes, the subscripts that `_axes` describes.
    axes: Callable[..., str]
    # From the same, the shape of the results that are shaped like no input. It is needed only
    # where sizes are symbolic.
    symbolic_shape: Callable[..., Shape]
    # The attribute, if any, that holds the first result's shape. The kernel takes it from the
    # result, so it is also right where that is mapped, sharded or symbolic.
    result_shape: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self.operator = operators[self.name]
        if not self.operator.is_view:
            mlir.register_lowering(self.primitive, self._lower, platform="cpu")

    def __call__(self, *inputs: jax.Array | None, **attributes: Any) -> Arrays:
        types = [jax.typeof(x) for x in inputs if x is not None]
        meshes = [jax.sharding.get_abstract_mesh(), *(kind.sharding.mesh for kind in types)]
        mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
        if not mesh.explicit_axes:
            return self.bind(inputs, **attributes)
        # XLA splits the call, as it does for automatic axes. Only the results' types are left.
        results = self.result_types(inputs, **attributes)
        axes = self._numbered_axes(inputs, results, (), attributes)
        specs = _axes.result_specs(axes, [kind.sharding.spec for kind in types])
        automatic = jax.sharding.auto_axes(
            lambda *inputs: self.bind(inputs, **attributes),
            axes=mesh.explicit_axes,
            out_sharding=tuple(NamedSharding(mesh, spec) for spec in specs),
        )
        return tuple(automatic(*[None if x is None else on_mesh(x, mesh) for x in inputs]))

    def batched(self, rank: int, **attributes: Any) -> dict[str, Any] | None:
        """The attributes for one call on operands that have `rank` more leading dimensions.

        None asks for a call for each element instead.
        """
        return attributes

    def check_symbolic(self, inputs: Sequence[Any], **attributes: Any) -> None:
        """What can be checked before the sizes are known. A gradient's forward has done that."""

    def result_types(self, inputs: Sequence[Any], **attributes: Any) -> list[Type]:
        """Raises what the top-level function would for these shapes, dtypes and attributes."""
        operator = self.operator
        values = tuple(attributes[name] for name, _ in operator.attributes)
        shapes = [x.shape for x in inputs if x is not None]
        if _symbolic.is_symbolic((shapes, values)):
            self.check_symbolic(inputs, **attributes)
            known = tuple(
                () if name == self.result_shape else attributes[name]
                for name, _ in operator.attributes
            )
            shapes = [
                self.symbolic_shape(*inputs, **attributes) if like is None else inputs[like].shape
                for like in operator.shaped_like
            ]
            pairs = zip(shapes, operator.summed_dims, strict=True)
            shapes = [shape[: len(shape) - summed] for shape, summed in pairs]
            dtypes = operator.result_dtypes(inputs[0].dtype.name, known)
            results = list(zip(shapes, dtypes, strict=True))
        else:
            specs = tuple(None if x is None else (x.shape, x.dtype.name) for x in inputs)
            results = operator.infer(specs, values)
        # Indices are of JAX's default integer type.
        return [
            Type(shape, jax.dtypes.canonicalize_dtype(int) if name in operator.indices else dtype)
            for name, (shape, dtype) in zip(operator.outputs, results, strict=True)
        ]

    def _numbered_axes(
        self, inputs: Sequence[Any], results: Sequence[Any], batch: Shape, attributes: Any
    ) -> list[_axes.Axes]:
        subscripts = self.axes(*element_types(inputs, batch), **attributes)
        shapes = [None if x is None else x.shape for x in (*inputs, *results)]
        return _axes.numbered(subscripts, shapes, len(batch))

    def _lower(
        self, context: Any, *operands: Any, present: Sequence[bool], batch: Shape, **attributes: Any
    ) -> Any:
        inputs = spread(context.avals_in, present)
        batched = self.batched(len(batch), **attributes) if batch else attributes
        return _custom_call.lower(
            context,
            operands,
            self.operator,
            attributes if batched is None else batched,
            present=present,
            axes=self._numbered_axes(inputs, context.avals_out, batch, attributes),
            batch_rank=len(batch),
            looped=batched is None,
            result_shape=self.result_shape,
        )


class Gradient(Operation):
    """A gradient's kernel. Forward mode and all higher derivatives come from its formula.

    So that must be linear in the incoming gradients, and safe to differentiate: a term that it sets
    to zero is masked on the way in as well as on the way out.
    """


class Forward(Operation):
    """A function whose reverse mode runs `backward`. Its forward mode is the transpose of that."""

    # `backward(grads, saved, wanted, **attributes)` gives each input's gradient, or None. It gets a
    # gradient for each floating result, and what `forward` saved.
    backward: Callable[..., Gradients]
    # The inputs in which the results are jointly linear, for `jax.linear_transpose`.
    linear: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self._tangent = _Tangent(self)

    def needed_sizes(self, **attributes: Any) -> Sequence[int]:
        """Sizes that suit these attributes, where not every size does."""
        return ()

    def check_symbolic(self, inputs: Sequence[Any], **attributes: Any) -> None:
        values = tuple(attributes[name] for name, _ in self.operator.attributes)
        _symbolic.check(self.operator, inputs, values, self.needed_sizes(**attributes))

    def forward(self, inputs: Sequence[Any], **attributes: Any) -> tuple[Arrays, Sequence[Any]]:
        """The results, and the arrays (or None) to save for `backward`."""
        return self(*inputs, **attributes), inputs

    def transpose(
        self, grads: Gradients, inputs: Sequence[Any], wanted: Wanted, **attributes: Any
    ) -> Gradients:
        for name, kind in zip(self.operator.inputs, wanted, strict=True):
            if kind is not None and name not in self.linear:
                raise TypeError(f"{self.name}: cannot be transposed, as it is not linear in {name}")
        pairs = zip(inputs, wanted, strict=True)
        filled = [x if kind is None else zeros_among(kind, *grads) for x, kind in pairs]
        return self.backward(grads, self.forward(filled, **attributes)[1], wanted, **attributes)

    def _jvp(self, arrays: Arrays, tangents: Sequence[Any], **parameters: Any) -> Any:
        present, batch = parameters.pop("present"), parameters.pop("batch")
        inputs = spread(arrays, present)
        steps = spread(steps_of(tangents), present)
        if all(step is None for step in steps):
            results = self.bind(inputs, batch, **parameters)
            return results, [no_tangent(result) for result in results]
        results, saved = self._forward_over(batch, inputs, parameters)
        floating = [is_floating(result) for result in results]
        changes = self._tangent.bind(
            (*saved, *steps),
            batch,
            steps=element_types(steps, batch),
            changes=element_types(filter(is_floating, results), batch),
            **parameters,
        )
        pairs = zip(results, spread(changes, floating), strict=True)
        return results, [no_tangent(x) if change is None else change for x, change in pairs]

    def _forward_over(self, batch: Shape, inputs: Sequence[Any], attributes: Any) -> Any:
        """An input that is saved as it is stays as it came, rather than repeated for the batch."""
        sources: dict[int, int] = {}

        def element(*inputs: Any) -> Any:
            results, saved = self.forward(inputs, **attributes)
            positions = {id(x): position for position, x in enumerate(inputs)}
            sources.update({i: positions[id(x)] for i, x in enumerate(saved) if id(x) in positions})
            return results, [None if i in sources else x for i, x in enumerate(saved)]

        results, saved = over_batch(element, batch, *inputs)
        return results, [inputs[sources[i]] if i in sources else x for i, x in enumerate(saved)]


class _Tangent(Primitive):
    """The change in a function's results, from what it saved and a step (or None) for each input.

    Reverse mode transposes this before it ever runs, and so gets the kernels and no more.
    """

    def __init__(self, function: Forward) -> None:
        self.name = f"{function.name}_tangent"
        self._backward = function.backward
        super().__init__()

    def result_types(self, inputs: Sequence[Any], **attributes: Any) -> Sequence[Type]:
        changes: Sequence[Type] = attributes["changes"]
        return changes

    def formula(self, *inputs: Any, steps: Wanted, changes: Any, **attributes: Any) -> Arrays:
        saved, given = inputs[: -len(steps)], inputs[-len(steps) :]

        def backward(*grads: jax.Array) -> list[jax.Array | None]:
            gradients = self._backward(grads, saved, steps, **attributes)
            return [
                None if step is None or gradient is None else gradient.astype(step.dtype)
                for step, gradient in zip(given, gradients, strict=True)
            ]

        examples = [zeros_among(kind, *given) for kind in changes]
        return tuple(jax.linear_transpose(backward, *examples)(list(given)))

    def transpose(
        self, grads: Gradients, inputs: Sequence[Any], wanted: Wanted, **attributes: Any
    ) -> Gradients:
        saved_count = len(inputs) - len(attributes.pop("steps"))
        del attributes["changes"]
        gradients = self._backward(grads, inputs[:saved_count], wanted[saved_count:], **attributes)
        return [*[None] * saved_count, *gradients]
