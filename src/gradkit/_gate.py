"""A gate's parameters, from the public keywords to the operators' attributes."""

import math
import numbers
from typing import Any, Literal, TypeAlias

from gradkit._arguments import flag, integer, wrong_kind

Activation: TypeAlias = Literal["silu", "gelu_tanh", "gelu"]
# The activation's number, alpha, the limit (infinite for none) and the offset.
Gate: TypeAlias = tuple[int, float, float, float]

# In the order of their numbers, which stored programs hold.
ACTIVATIONS: tuple[Activation, ...] = ("silu", "gelu_tanh", "gelu")
SILU, GELU_TANH, GELU = range(3)
PLAIN_SILU: Gate = (SILU, 1.0, math.inf, 0.0)

# GELU's tanh form is `a * sigmoid(GELU_LINEAR * a + GELU_CUBIC * a**3)`.
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
# Beyond this, both kinds of GELU are 0 or the identity, in every type.
GELU_SATURATES = 40.0
DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)

_NAMES = "'silu', 'gelu_tanh' or 'gelu'"


def gate_attributes(function: str, activation: Any, alpha: Any, limit: Any, offset: Any) -> Gate:
    """The numbers' ranges are the native operator's to check."""
    if not isinstance(activation, str):
        raise wrong_kind(function, "activation", activation, _NAMES)
    if activation not in ACTIVATIONS:
        raise ValueError(f"{function}: activation is {activation!r}; expected {_NAMES}")
    return (
        ACTIVATIONS.index(activation),
        _real(function, "alpha", alpha),
        math.inf if limit is None else _real(function, "limit", limit),
        _real(function, "offset", offset),
    )


def packed_attributes(
    function: str, dim: Any, activation: Any, alpha: Any, limit: Any, offset: Any, interleaved: Any
) -> tuple[int, int, float, float, float, bool]:
    """For the operators on one array that holds both halves."""
    return (
        integer(function, "dim", dim),
        *gate_attributes(function, activation, alpha, limit, offset),
        flag(function, "interleaved", interleaved),
    )


def _real(function: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_kind(function, name, value, "a real number")
    try:
        return float(value)
    except OverflowError:
        return -math.inf if value < 0 else math.inf
