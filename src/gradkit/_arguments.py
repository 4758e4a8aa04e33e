"""Checks of the arguments that are not arrays, shared by every front end."""

import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

GroupIdxType: TypeAlias = Literal["ends", "counts"]

_INT64_LIMIT = 2**63


def wrong_kind(function: str, name: str, value: object, expected: str) -> TypeError:
    kind = type(value).__name__
    hint = " that is static, as jax.jit's static_argnames makes it" if "Tracer" in kind else ""
    return TypeError(f"{function}: {name} is of type {kind}; expected {expected}{hint}")


def integer(function: str, name: str, value: Any) -> int:
    if type(value) is not int:
        if isinstance(value, bool | np.bool_):
            raise wrong_kind(function, name, value, "an integer")
        try:
            value = operator.index(value)
        except TypeError:
            raise wrong_kind(function, name, value, "an integer") from None
    checked: int = value
    if not -_INT64_LIMIT <= checked < _INT64_LIMIT:
        raise ValueError(f"{function}: {name} is {value}; expected a value that fits in 64 bits")
    return checked


def integers(function: str, name: str, values: Iterable[Any]) -> list[int]:
    try:
        entries = list(values)
    except TypeError:
        raise wrong_kind(function, name, values, "a sequence of integers") from None
    for position, entry in enumerate(entries):
        if type(entry) is not int or not -_INT64_LIMIT <= entry < _INT64_LIMIT:
            entries[position] = integer(function, f"{name}[{position}]", entry)
    return entries


def norm_order(function: str, p: Any) -> float:
    """Check p's type. Its range is the native plan's to check."""
    if type(p) is float:
        return p
    if isinstance(p, bool) or not isinstance(p, numbers.Real):
        raise wrong_kind(function, "p", p, "a real number")
    try:
        return float(p)
    except OverflowError:
        return -math.inf if p < 0 else math.inf


def window(function: str, dim: Any, size: Any, step: Any) -> tuple[int, int, int]:
    """The attributes that both unfold operators have."""
    return (
        integer(function, "dim", dim),
        integer(function, "size", size),
        integer(function, "step", step),
    )


def flag(function: str, name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise wrong_kind(function, name, value, "True or False")
    return bool(value)


def grouping(function: str, group_idx_type: Any, padded: Any) -> tuple[bool, bool]:
    """The grouped operators' attributes."""
    if padded is False and type(group_idx_type) is str and group_idx_type == "ends":
        return False, False
    if not isinstance(group_idx_type, str):
        raise wrong_kind(function, "group_idx_type", group_idx_type, "'ends' or 'counts'")
    if group_idx_type not in ("ends", "counts"):
        raise ValueError(
            f"{function}: group_idx_type is {group_idx_type!r}; expected 'ends' or 'counts'"
        )
    return group_idx_type == "counts", flag(function, "padded", padded)


def listed_group_idx(function: str, group_idx: Iterable[Any]) -> npt.NDArray[np.int64]:
    return np.array(integers(function, "group_idx", group_idx), np.int64)


def listed_lengths(function: str, lengths1: Any, lengths2: Any) -> tuple[Any, Any]:
    """An integer, or nested lists of them, becomes a NumPy array. Anything else is left alone."""
    return _as_counts(function, "lengths1", lengths1), _as_counts(function, "lengths2", lengths2)


def _as_counts(function: str, name: str, lengths: Any) -> Any:
    if not isinstance(lengths, (list, tuple, range, numbers.Integral)):
        return lengths
    entries = np.array(lengths, object)
    return np.array(integers(function, name, entries.flat), np.int64).reshape(entries.shape)


def eps_or_array(function: str, eps: Any) -> Any:
    """A number, or a 0-d NumPy array of one, as a checked float. Other arrays are left alone."""
    if type(eps) is not float:
        if isinstance(eps, (np.ndarray, np.generic)) and eps.shape == ():
            eps = eps.item()
        # `torch.compile` cannot look for an attribute of a symbolic size.
        if type(eps) is not int and (hasattr(eps, "__dlpack__") or hasattr(eps, "shape")):
            return eps
        if isinstance(eps, bool) or not isinstance(eps, numbers.Real):
            raise wrong_kind(function, "eps", eps, "a number or a 0-d array")
        eps = norm_order(function, eps)
    if not 0 < eps < math.inf:
        raise ValueError(f"{function}: eps is {eps:g}; expected a positive, finite number")
    return eps


def check_single(function: str, eps_shape: Iterable[int]) -> None:
    if tuple(eps_shape):
        raise ValueError(
            f"{function}: eps has shape {tuple(eps_shape)}; expected a number or a 0-d array"
        )
