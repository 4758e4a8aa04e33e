"""A stand-in for a tensor, which allows only what a gate does and keeps the formula."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import nn

from gradkit._gate import GELU, GELU_TANH, SILU
from gradkit.torch import _gate_algebra as algebra
from gradkit.torch._gate_algebra import Atom, Formula, UnrecognisedError

_PARITIES = ((slice(None, None, 2), slice(0, None, 2)), (slice(1, None, 2),))


def refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise UnrecognisedError(what)

    return refuse


# The stand-ins are real, empty tensors, so that `isinstance` takes the branch meant for one. To
# claim that class without being one would have PyTorch's C++ read them as tensors, and crash.
_Tensor: Any = torch.Tensor


def weight_stand_in(like: torch.Tensor, name: str, dtype: Callable[[], torch.dtype]) -> Any:
    """For a tensor that a module holds. Only its dtype may be read."""
    refuse = refusing(f"computes with {name}")
    members = {
        "dtype": property(lambda _: dtype()),
        "__torch_function__": classmethod(refuse),
        "__getattr__": refuse,
    }
    base = nn.Parameter if isinstance(like, nn.Parameter) else _Tensor
    return _Tensor.__new__(type("Weight", (base,), members))


class Value(_Tensor):  # type: ignore[misc]
    """`dtype_of(formula)` answers a question for its dtype."""

    def __new__(cls, *_: object) -> "Value":
        value: Value = _Tensor.__new__(cls)
        return value

    def __init__(self, formula: Formula, dtype_of: Callable[[Formula], torch.dtype]) -> None:
        self.formula, self.dtype_of = formula, dtype_of
        self.is_split = False

    def holding(self, formula: Formula) -> "Value":
        return Value(formula, self.dtype_of)

    @property
    def dtype(self) -> torch.dtype:
        return self.dtype_of(self.formula)

    def to(self, dtype: torch.dtype) -> "Value":
        return self.holding(algebra.of_atom(("cast", dtype, self.formula)))

    def add(self, other: "Value | float") -> "Value":
        return self.holding(algebra.add(self.formula, _formula_of(other)))

    def mul(self, other: "Value | float") -> "Value":
        return self.holding(algebra.multiply(self.formula, _formula_of(other)))

    def pow(self, exponent: float) -> "Value":
        if not isinstance(exponent, (int, float)) or exponent not in (2, 3):
            raise UnrecognisedError("takes a power that GELU does not")
        return self.mul(self if exponent == 2 else self.mul(self))

    def sigmoid(self) -> "Value":
        return self.holding(algebra.sigmoid(self.formula))

    def tanh(self) -> "Value":
        return self.holding(algebra.tanh(self.formula))

    def erf(self) -> "Value":
        return self.holding(algebra.erf(self.formula))

    def clamp(self, min: float | None = None, max: float | None = None) -> "Value":
        bounds = -math.inf if min is None else min, math.inf if max is None else max
        if not all(isinstance(bound, (int, float)) for bound in bounds):
            raise UnrecognisedError("clamps to something other than a number")
        return self.holding(algebra.of_atom(("clamp", *bounds, self._atom("clamps"))))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Value", "Value"]:
        if (chunks, dim) != (2, -1):
            raise UnrecognisedError("splits a tensor in another way than chunk(2, -1)")
        return self._half(0, False), self._half(1, False)

    def __getitem__(self, index: Any) -> "Value":
        for parity, spellings in enumerate(_PARITIES):
            if any(index == (..., spelling) for spelling in spellings):
                return self._half(parity, True)
        raise UnrecognisedError("indexes a tensor")

    def __truediv__(self, divisor: float) -> "Value":
        return self.mul(1 / divisor)

    def __imul__(self, other: "Value | float") -> "Value":  # type: ignore[misc]
        return self._overwritten(self.mul(other))

    def __iadd__(self, other: "Value | float") -> "Value":  # type: ignore[misc]
        return self._overwritten(self.add(other))

    def __itruediv__(self, divisor: float) -> "Value":
        return self._overwritten(self / divisor)

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __pow__ = pow
    __bool__ = __eq__ = refusing("depends on a tensor's values")

    @classmethod
    def __torch_function__(
        cls, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in _FUNCTIONS or not isinstance(args[0], Value):
            is_property = function.__name__ == "__get__"
            name = (function.__self__ if is_property else function).__name__
            raise UnrecognisedError(f"uses `{name}`, which is no part of a gate")
        return _FUNCTIONS[function](*args, **(kwargs or {}))

    def silu(self, inplace: bool = False) -> "Value":
        result = self._activated(SILU)
        return self._overwritten(result) if inplace else result

    def gelu(self, approximate: str = "none") -> "Value":
        return self._activated({"none": GELU, "tanh": GELU_TANH}[approximate])

    def _activated(self, activation: int) -> "Value":
        return self.mul(self.holding(algebra.weight(activation, 1.0, self._atom("activates"))))

    def _half(self, which: int, interleaved: bool) -> "Value":
        self.is_split = True
        return self.holding(algebra.of_atom(("half", which, interleaved, self._atom("splits"))))

    def _atom(self, verb: str) -> Atom:
        if not (atom := algebra.as_atom(self.formula)):
            raise UnrecognisedError(f"{verb} a value that it has scaled, shifted or activated")
        return atom

    def _overwritten(self, result: "Value") -> "Value":
        """Other views of the same memory would not follow."""
        if self.is_split or algebra.as_atom(self.formula)[:1] in (("input",), ("half",), ("cast",)):
            raise UnrecognisedError("writes to its input, or to a view")
        self.formula = result.formula
        return self


def _formula_of(operand: Value | float) -> Formula:
    if isinstance(operand, Value):
        return operand.formula
    if type(operand) not in (int, float):
        raise UnrecognisedError("computes with a tensor of its own")
    return algebra.of_number(operand)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    nn.functional.silu: Value.silu,
    nn.functional.gelu: Value.gelu,
    **{
        getattr(torch, name): getattr(Value, name)
        for name in ("add", "mul", "pow", "sigmoid", "tanh", "erf", "clamp", "chunk")
    },
}
