"""Runs a module's code on stand-ins for the module and its input.

They note every attribute that the code read, because a later change to one may change the formula.
`torch.fx` could not tell those, and patches `nn.Module` for all threads while it traces.
"""

import enum
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from itertools import chain, product
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from gradkit._torch_private import has_hooks
from gradkit._torch_tensors import FLOAT_DTYPES
from gradkit.torch import _gate_algebra as algebra
from gradkit.torch._gate_algebra import Formula, UnrecognisedError
from gradkit.torch._tensors import is_sharded
from gradkit.torch._traced_values import Value, refusing, weight_stand_in

# The names that lead from a module to one of its attributes: ("config", "clamp").
Path: TypeAlias = tuple[str, ...]

_SCALARS = (int, float, str)
_CONSTANTS = (*_SCALARS, type(None), enum.Enum, type, types.FunctionType, torch.dtype)
# Any other built-in function may be a method that changes its object, as `append` does.
_BUILT_INS = (nn.functional.gelu, torch.sigmoid, torch.tanh, torch.erf)


class _Absent:
    """The value of an attribute that does not exist."""


class Conditions(NamedTuple):
    """What must stay true for a module to compute the formula that was traced."""

    forwards: tuple[tuple[type[nn.Module], Callable[..., Any]], ...]
    readings: tuple[tuple[Path, Hashable], ...]
    # The submodules that are part of the formula, and so will not be called.
    activations: tuple[Path, ...]

    def breach(self, module: nn.Module) -> str | None:
        """Why the formula no longer holds, or something expects an activation to be called."""
        for owner, forward in self.forwards:
            if owner.forward is not forward:
                return "its class has another forward"
        for path, essence in self.readings:
            found = _essence(_follow(module, path))
            if not (
                found == essence if isinstance(found, (*_SCALARS, tuple)) else found is essence
            ):
                return f"{'.'.join(path)} has changed"
        for path in self.activations:
            if has_hooks(_follow(module, path)):
                return f"{'.'.join(path)} has a hook"
        return None


class Run(NamedTuple):
    """What the code did under one set of circumstances."""

    result: Formula
    # The submodules that it called, in order, less the activations.
    layers: tuple[str, ...]
    # The formulas whose dtype it asked for, and the answer.
    typed: frozenset[Formula]
    dtype: torch.dtype
    # The same for the paths of tensors that the module holds.
    typed_weights: frozenset[Path]
    weight_dtype: torch.dtype


class Trace:
    """`code(module, x)` is the code to run. It raises `UnrecognisedError` for what no gate does."""

    def __init__(self, module: nn.Module, code: Callable[[Any, Any], Any]) -> None:
        self._module, self._code = module, code
        self._readings: dict[Path, Hashable] = {}
        self._activations: dict[Path, None] = {}

    def runs(self) -> Iterator[Run]:
        """In training and evaluation, grad or no grad, and in every type if the code asks."""
        for training, grad in product((True, False), repeat=2):
            for dtypes in product(FLOAT_DTYPES.values(), repeat=2):
                with torch.set_grad_enabled(grad):
                    run = self._run(training, *dtypes)
                yield run
                if not (run.typed or run.typed_weights):
                    break

    def conditions(self) -> Conditions:
        owners = [kind for kind in type(self._module).__mro__ if issubclass(kind, nn.Module)]
        forwards = tuple((kind, kind.forward) for kind in owners if kind is not nn.Module)
        return Conditions(forwards, tuple(self._readings.items()), tuple(self._activations))

    def _run(self, training: bool, dtype: torch.dtype, weight_dtype: torch.dtype) -> Run:
        self._training, self._weight_dtype = training, weight_dtype
        self._layers: list[str] = []
        self._typed_weights: set[Path] = set()
        typed = set()

        def dtype_of(formula: Formula) -> torch.dtype:
            typed.add(formula)
            return dtype

        x = Value(algebra.of_atom(algebra.INPUT), dtype_of)
        try:
            result = self._code(self._stand_in(self._module, ()), x)
        except UnrecognisedError:
            raise
        except Exception as error:  # The stand-ins support nothing else that the code may try.
            raise UnrecognisedError("does something that no gate does") from error
        if not isinstance(result, Value):
            raise UnrecognisedError("returns something other than one tensor")
        weights = frozenset(self._typed_weights)
        layers = tuple(self._layers)
        return Run(result.formula, layers, frozenset(typed), dtype, weights, weight_dtype)

    def _stand_in(self, target: Any, path: Path) -> Any:
        """Stands in for the module, or for an object that it holds. It cannot be changed."""
        if isinstance(target, Tensor):
            return self._weight(target, path)

        def read(name: str) -> Any:
            if not path and name == "training":
                return self._training
            value = getattr(target, name, _Absent)
            if path or name != "__class__":  # `super()` asks for that, and patching changes it.
                self._readings[*path, name] = _essence(value)
            if value is _Absent:
                raise AttributeError(name)
            if isinstance(value, types.MethodType) and value.__self__ is target:
                return types.MethodType(value.__func__, stand_in)
            return value if _is_constant(value) else self._stand_in(value, (*path, name))

        def call(*inputs: Value) -> Any:
            if type(target) is functools.partial and not target.args:
                read("keywords")
                return read("func")(*inputs, **target.keywords)
            if not isinstance(target, nn.Module):
                raise UnrecognisedError(f"calls {'.'.join(path)}")
            if is_stateless(target) and (result := self._inlined(read, path, inputs)) is not None:
                return result
            if len(path) != 1 or len(inputs) != 1:
                raise UnrecognisedError(f"calls {'.'.join(path)}")
            self._layers.append(path[0])
            return inputs[0].holding(algebra.of_atom(("layer", path[0], inputs[0].formula)))

        class StandIn:
            def __getattribute__(self, name: str) -> Any:
                return read(name)

            __call__ = staticmethod(call)
            __bool__ = __eq__ = refusing(f"depends on {'.'.join(path)}")
            __setattr__ = __delattr__ = refusing("changes the module")

        stand_in = StandIn()
        return stand_in

    def _weight(self, target: Tensor, path: Path) -> Any:
        def dtype() -> torch.dtype:
            self._typed_weights.add(path)
            return self._weight_dtype

        if type(target) not in (Tensor, nn.Parameter) and not is_sharded(target):
            raise UnrecognisedError(f"reads {'.'.join(path)}, which is of a tensor subclass")
        return weight_stand_in(target, ".".join(path), dtype)

    def _inlined(self, read: Callable[[str], Any], path: Path, inputs: Any) -> Value | None:
        """A submodule's result, if it is an activation or a gate. Dropout, say, is a layer."""
        readings, formulas = dict(self._readings), [x.formula for x in inputs]
        try:
            result: Value = read("forward")(*inputs)
            if algebra.has_activation(result.formula) and not algebra.has_activation(formulas[0]):
                self._activations[path] = None
                return result
        except Exception:
            pass
        self._readings = readings
        for x, formula in zip(inputs, formulas, strict=True):
            x.formula = formula
        return None


def is_stateless(module: nn.Module) -> bool:
    return next(chain(module.children(), module.parameters(), module.buffers()), None) is None


def _is_constant(value: Any) -> bool:
    if isinstance(value, _CONSTANTS):
        return True
    return any(value is function for function in _BUILT_INS)


def _follow(module: nn.Module, path: Path) -> Any:
    value: Any = module
    for name in path:
        value = getattr(value, name, _Absent)
    return value


def _essence(value: Any) -> Any:
    """As much of a value as the code can know without reading one of its attributes."""
    if isinstance(value, nn.Module):
        return nn.Module
    if isinstance(value, types.MethodType):
        return value.__func__
    if isinstance(value, dict):  # A partial function's keywords.
        return tuple([(key, _essence(entry)) for key, entry in value.items()])
    return value if _is_constant(value) else type(value)
