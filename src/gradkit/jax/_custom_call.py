"""The custom call through which XLA runs a kernel, and the registration of its handler.

Exported programs and compile caches store the call. csrc/xla/request.cpp reads it.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import jax
import numpy as np
from jaxlib import _jax, version

from gradkit import _native
from gradkit.jax import _partitioner
from gradkit.jax._axes import Axes, without_sums

TARGET = "gradkit"

_STORED_AS: dict[str, Any] = {
    "flag": bool,
    "integer": np.int64,
    "real": np.float64,
    "integers": lambda values: np.array(values, np.int64),
}


def register(target: str, handler: object) -> None:
    # `jax.ffi.register_ffi_target` waits for the CPU backend to start, and a refusal would then
    # stop that start, for code that never calls gradkit too.
    stages = {"instantiate": handler, "execute": handler}
    try:
        _jax.register_custom_call_target(target, stages, "cpu", 1)
    except jax.errors.JaxRuntimeError as error:
        raise ImportError(
            f"gradkit.jax: jaxlib {version.__version__} refuses gradkit's XLA handler, which is "
            f"made for JAX 0.10 to 0.12: install one of those, or a later gradkit. {error}"
        ) from error
    _partitioner.register(target)


def lower(
    context: Any,
    operands: Sequence[Any],
    operator: _native.Operator,
    attributes: Mapping[str, Any],
    *,
    present: Sequence[bool],
    axes: Sequence[Axes],
    batch_rank: int,
    looped: bool,
    result_shape: str | None,
) -> Any:
    """`result_shape` names the attribute, if any, that the handler takes from its first result."""
    stored = {
        name: _STORED_AS[kind](attributes[name])
        for name, kind in operator.attributes
        # Without the flags that are off, a program that uses no new one runs on earlier versions.
        if name != result_shape and (kind != "flag" or attributes[name])
    }
    call = {
        "gradkit.operator": operator.name,
        "gradkit.absent": np.int64(sum(1 << i for i, given in enumerate(present) if not given)),
        "gradkit.batch_rank": np.int64(batch_rank),
        "gradkit.looped": looped,
        "gradkit.result_shape": result_shape,
    }
    stored |= {name: value for name, value in call.items() if value}
    if jax.sharding.get_abstract_mesh().manual_axes:
        # Under a `shard_map` over part of the mesh, XLA does not tell the partitioner the devices'
        # true numbers, which a sum over them needs.
        axes = without_sums(axes, len(operands))
    stored[_partitioner.AXES] = np.array([*chain(*axes)], np.int64)
    shapes = [aval.shape for aval in (*context.avals_in, *context.avals_out)]
    rule = _partitioner.sharding_rule(axes, shapes, len(operands))
    return jax.ffi.ffi_lowering(TARGET, extra_attributes=rule)(context, *operands, **stored)


register(TARGET, _native.xla_handler)
