"""Native operators as JAX operations that read and write XLA's own buffers.

`buffer_callback` needs no XLA headers at build time, so one wheel serves every JAX.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, buffer_callback

from gradkit._native import Operator, operators
from gradkit.jax._guard import guarded
from gradkit.jax._tracing import on_mesh_of, result_types, vary, varying_axes

# From the shape of a `vmap` batch to the attributes with which an operator treats the batch as
# leading dimensions of its own.
Rebatch: TypeAlias = Callable[[tuple[int, ...]], tuple[Any, ...]]

_export = Buffer.__dlpack__


def kernel(
    name: str,
    inputs: Sequence[jax.Array | None],
    attributes: tuple[Any, ...] = (),
    *,
    rebatch: Rebatch | None = None,
) -> tuple[jax.Array, ...]:
    """Run a native operator.

    Only the last input may be None. Without `rebatch`, each element of a `vmap` batch gets a call.
    """
    results = tuple(result_types(name, inputs, attributes))
    arrays = [array for array in inputs if array is not None]
    callback = _callback(operators[name], arrays[0].ndim, len(arrays), attributes, rebatch)
    on_buffers = buffer_callback(callback, results, vmap_method="expand_dims")
    # A callback's results are typed as the same on every device, whatever its inputs are.
    axes = varying_axes(*arrays)
    outputs = on_buffers(*guarded(name, arrays))
    return tuple(vary(on_mesh_of(arrays, output), axes) for output in outputs)


def _callback(
    operator: Operator,
    first_rank: int,
    input_count: int,
    attributes: tuple[Any, ...],
    rebatch: Rebatch | None,
) -> Callable[..., None]:
    absent = (None,) * (len(operator.inputs) - input_count)

    def callback(context: Any, outputs: tuple[Any, ...], *inputs: Any) -> None:
        batch_rank = inputs[0].ndim - first_rank
        if batch_rank == 0:
            operator.run(inputs + absent, attributes, outputs, None, _export, 0)
            return
        # Each `vmap` has put a dimension in front, of size 1 in the inputs that it does not map.
        batch = tuple(outputs[0].shape[:batch_rank])
        sources = [np.broadcast_to(x, (*batch, *x.shape[batch_rank:])) for x in inputs]
        targets = [np.asarray(output) for output in outputs]
        if rebatch:
            operator.run((*sources, *absent), rebatch(batch), tuple(targets), None, None, 0)
            return
        for index in np.ndindex(batch):
            elements = tuple(source[index] for source in sources) + absent
            results = tuple(target[index] for target in targets)
            operator.run(elements, attributes, results, None, None, 0)

    return callback
