"""Recognises a SiLU-gated MLP by what its `forward` computes.

Names would not do: many models have Llama's layer names and add a clamp, a scale or a norm. So
`forward` runs on stand-ins for the module and its input, which allow only what a gated MLP does.
They also note every attribute that it read, because a later change to one may change the formula.
`torch.fx` could not tell those, and patches `nn.Module` for all threads while it traces.
"""

import enum
import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import torch
from torch import nn

from gradkit._torch_private import has_hooks

# The names that lead from an MLP to one of its attributes: ("config", "clamp").
Path: TypeAlias = tuple[str, ...]

# PyTorch's and Transformers'.
_SILU_CLASSES = ("SiLU", "SiLUActivation")
_SCALARS = (int, float, str)
_CONSTANTS = (*_SCALARS, type(None), enum.Enum, type, types.FunctionType, torch.dtype)


class _Absent:
    """The value of an attribute that does not exist."""


class GatedMlp(NamedTuple):
    """`down(silu(gate(x)) * up(x))`, and what must stay true for a module to compute that."""

    gate: str
    up: str | None  # None where `gate` gives both halves.
    down: str
    # Projections may draw random numbers, so their order shows.
    calls_up_first: bool
    forwards: tuple[tuple[type[nn.Module], Callable[..., Any]], ...]
    readings: tuple[tuple[Path, Hashable], ...]
    activations: tuple[Path, ...]

    def describes(self, module: nn.Module) -> bool:
        """Whether the formula still holds, and nothing expects the activation to be called."""
        for owner, forward in self.forwards:
            if owner.forward is not forward:
                return False
        for path, essence in self.readings:
            found = _essence(_follow(module, path))
            if not (found == essence if isinstance(found, _SCALARS) else found is essence):
                return False
        return not any(has_hooks(_follow(module, path)) for path in self.activations)


def recognise(module: nn.Module) -> GatedMlp | None:
    """None unless the module is the same gated MLP in training and evaluation, grad or no grad."""
    code = getattr(inspect.getattr_static(type(module), "forward"), "__code__", None)
    if code is None or code.co_argcount != 2:
        return None
    if sum(not _is_silu(child) for child in module.children()) not in (2, 3):
        return None
    trace = _Trace()
    formulas = set()
    for training in (True, False):
        for grad in (True, False):
            with torch.set_grad_enabled(grad):
                formulas.add(trace.run(module, training))
    if len(formulas) > 1 or (layers := formulas.pop()) is None:
        return None
    owners = [kind for kind in type(module).__mro__ if issubclass(kind, nn.Module)]
    forwards = tuple((kind, kind.forward) for kind in owners if kind is not nn.Module)
    return GatedMlp(*layers, forwards, tuple(trace.readings.items()), tuple(trace.activations))


def _is_silu(module: nn.Module) -> bool:
    return type(module).__name__ in _SILU_CLASSES


def _follow(module: nn.Module, path: Path) -> Any:
    value: Any = module
    for name in path:
        value = getattr(value, name, _Absent)
    return value


def _essence(value: Any) -> Hashable:
    """As much of a value as `forward` can know without reading one of its attributes."""
    if isinstance(value, nn.Module):
        return nn.Module
    if isinstance(value, types.MethodType):
        return value.__func__
    return value if isinstance(value, _CONSTANTS) else type(value)


class _Trace:
    """What one module's `forward` has read in all its runs, and has computed in the last."""

    def __init__(self) -> None:
        self.readings: dict[Path, Hashable] = {}
        self.activations: dict[Path, None] = {}
        self.steps: list[Any] = []
        self.training = False

    def run(self, module: nn.Module, training: bool) -> tuple[str, str | None, str, bool] | None:
        self.steps, self.training = [], training
        try:
            result = type(module).forward(_stand_in(self, module, ()), _Value(self, "x"))
            formula = result.formula
        except Exception:  # Whatever the stand-ins refuse is not the plain formula.
            return None
        # Any further step was taken for its side effect.
        match formula:
            case ("layer", down, ("mul", ("silu", gate), up) | ("mul", up, ("silu", gate))):
                match gate, up, len(self.steps):
                    case ("layer", gate_name, "x"), ("layer", up_name, "x"), 5:
                        return gate_name, up_name, down, self.steps[0] is up
                    case ("half", 0, ("layer", name, "x") as both), ("half", 1, same), 5:
                        return (name, None, down, False) if same is both else None
        return None

    def step(self, *formula: Any) -> "_Value":
        self.steps.append(formula)
        return _Value(self, formula)


def _refuse(*_: object) -> NoReturn:
    raise TypeError("a gated MLP does not do this")


class _Value:
    """Stands in for a tensor, and holds its formula as nested tuples."""

    def __init__(self, trace: _Trace, formula: Any) -> None:
        self.trace, self.formula = trace, formula

    def __mul__(self, other: "_Value") -> "_Value":
        return self.trace.step("mul", self.formula, other.formula)

    def chunk(self, chunks: int, dim: int = 0) -> tuple["_Value", ...]:
        if (chunks, dim) != (2, -1):
            _refuse()
        self.trace.step("chunk", self.formula)
        return tuple(_Value(self.trace, ("half", half, self.formula)) for half in (0, 1))

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is nn.functional.silu:
            return args[0].trace.step("silu", args[0].formula)
        methods: dict[Any, Any] = {torch.mul: cls.__mul__, torch.chunk: cls.chunk}
        return methods[function](*args, **(kwargs or {}))

    __bool__ = __eq__ = __getattr__ = _refuse

    # `isinstance(x, Tensor)` must not take the branch meant for something else.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return torch.Tensor


def _stand_in(trace: _Trace, target: Any, path: Path) -> Any:
    """Stands in for the module, or for an object that it holds. It cannot be changed."""

    def read(name: str) -> Any:
        if not path and name == "training":
            return trace.training
        value = getattr(target, name, _Absent)
        if path or name != "__class__":  # `super()` asks for that, and patching changes it.
            trace.readings[*path, name] = _essence(value)
        if value is _Absent:
            raise AttributeError(name)
        if isinstance(value, types.MethodType) and value.__self__ is target:
            return types.MethodType(value.__func__, stand_in)
        return value if isinstance(value, _CONSTANTS) else _stand_in(trace, value, (*path, name))

    class StandIn:
        def __getattribute__(self, name: str) -> Any:
            return read(name)

        def __call__(self, x: _Value) -> Any:
            if not isinstance(target, nn.Module) or len(path) != 1:
                _refuse()
            if not _is_silu(target):
                return trace.step("layer", path[0], x.formula)
            trace.activations[path] = None
            return read("forward")(x)

        __bool__ = __eq__ = __setattr__ = __delattr__ = _refuse

    stand_in = StandIn()
    return stand_in
