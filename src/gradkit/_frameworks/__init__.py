"""Arrays in and out: one module for each kind of array that the top-level functions accept.

A framework's module is imported only once one of its arrays arrives, so `import gradkit` imports
no framework. Each has:

- `operand(function, name, array)`: refuses what cannot be read safely, and returns something that
  the native core reads without a copy.
- `output(function, array)`: the same for `out`.
- `run(operator, operands, attributes, outputs)`: runs a call whose first argument is of this
  kind. New results are of this kind too.
- `export_capsule(operand)`: only where `operand` returns neither a NumPy array nor a capsule.
- `mark_written(array)`: follows a write to `out`.
- `describe(array)`: its shape and the name of its dtype.
- `windows(array, dim, size, step, shape)`: unfold's result for checked arguments.
"""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from gradkit._arguments import wrong_kind
from gradkit._frameworks import numpy as numpy_arrays
from gradkit._native import Operator

# A NumPy array, a PyTorch tensor, a JAX array, or any object with `__dlpack__`.
Array: TypeAlias = Any

_ndarray = np.ndarray


@functools.lru_cache(maxsize=64)
def _module_for(kind: type) -> ModuleType | None:
    if issubclass(kind, np.ndarray):
        return numpy_arrays
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        return importlib.import_module("gradkit._frameworks.torch")
    if (jax := sys.modules.get("jax")) and issubclass(kind, (jax.Array, jax.core.Tracer)):
        return importlib.import_module("gradkit._frameworks.jax")
    if hasattr(kind, "__dlpack__"):
        return importlib.import_module("gradkit._frameworks.dlpack")
    return None


def framework_of(function: str, name: str, array: object) -> ModuleType:
    kind: type = type(array)
    module = _module_for(kind)
    if module is None:
        raise wrong_kind(function, name, array, "a NumPy, PyTorch, JAX or DLPack array")
    return module


def call(
    operator: Operator,
    inputs: tuple[Array, ...],
    attributes: tuple[Any, ...] = (),
    out: Array | None = None,
) -> tuple[Array, ...]:
    """Run an operator on any mix of arrays, and return its results or `(out,)`."""
    for array in inputs:
        if type(array) is not _ndarray and array is not None:
            break
    else:
        if out is None:
            return operator.run(inputs, attributes, None, None, None, 0)
        if type(out) is _ndarray:
            return operator.run(inputs, attributes, (out,), None, None, 0)

    function, names = operator.name, operator.inputs
    leader = framework_of(function, names[0], inputs[0])
    operands = tuple([
        None if array is None else _operand(leader, function, name, array)
        for name, array in zip(names, inputs, strict=True)
    ])  # fmt: skip
    if out is None:
        results: tuple[Array, ...] = leader.run(operator, operands, attributes, None)
        return results
    owner = framework_of(function, "out", out)
    target = owner.output(function, out)
    try:
        leader.run(operator, operands, attributes, (_readable(leader, owner, target),))
    except (TypeError, ValueError, MemoryError):
        raise
    except BaseException:  # A signal handler has stopped the kernel part of the way through.
        owner.mark_written(out)
        raise
    owner.mark_written(out)
    return (out,)


def _operand(leader: ModuleType, function: str, name: str, array: Array) -> Any:
    owner = framework_of(function, name, array)
    return _readable(leader, owner, owner.operand(function, name, array))


def _readable(leader: ModuleType, owner: ModuleType, operand: Any) -> Any:
    """A framework's `run` reads its own arrays; any other must be NumPy's or a capsule."""
    if owner is leader or not hasattr(owner, "export_capsule"):
        return operand
    return owner.export_capsule(operand)
