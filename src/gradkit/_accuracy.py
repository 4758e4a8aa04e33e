"""The accuracy promise, as a measurement: `abs(out - exact) <= u * abs(exact) + K * e * S + t`.

u is the storage type's unit roundoff, e the compute type's, S the sum of the terms' absolute
values, K a constant of the operator and t an allowance for underflow.
"""

import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from gradkit import _gate_reference, reference
from gradkit._gate import PLAIN_SILU, gate_attributes

_Array: TypeAlias = NDArray[Any]
_Mask: TypeAlias = _Array | bool

_K = 64
_SWIGLU_K = 128
_GATE_K = 512


@dataclasses.dataclass(frozen=True)
class Bound:
    """What is promised of each element of one result."""

    exact: _Array
    magnitude: _Array  # S
    roundoffs: float = _K  # K
    unpromised: _Mask = False  # Apart from where S leaves the range.
    underflowed: _Mask = False  # Likewise.
    may_be_zero: _Mask = False
    may_be_nan: _Mask = False
    must_be_nan: _Mask = False

    def ratios(self, result: Any, *, hold_underflow: bool = False) -> _Array:
        """Each element's error as a share of its bound: inf for a wrong NaN or a wrong infinity.

        It is 0 where nothing is promised. `hold_underflow` applies the bound below the compute
        type's normal range too, where t makes it easy to keep.
        """
        stored = to_numpy(result)
        if stored.shape != self.exact.shape:
            raise ValueError(f"the result has shape {stored.shape}; expected {self.exact.shape}")
        wide = self.exact.dtype.type
        storage = ml_dtypes.finfo(stored.dtype)  # type: ignore[no-untyped-call]
        compute = np.finfo(reference._compute_type(stored))
        u, e = wide(storage.eps) / 2, wide(compute.eps) / 2
        t = wide(2.0**-25 if stored.dtype == np.float16 else storage.tiny)
        with np.errstate(all="ignore"):
            out, exact = stored.astype(wide), self.exact
            slack = self.roundoffs * e * self.magnitude + t
            ratios = abs(out - exact) / (u * abs(exact) + slack)

            # Values from here up round to infinity.
            overflow = wide(storage.max) + u * wide(2) ** (storage.maxexp - 1)
            shortfall = np.maximum(overflow - np.sign(out) * exact, 0)
            ratios = np.where(abs(exact) - slack > overflow, math.inf, ratios)
            ratios = np.where(np.isinf(out), shortfall / slack, ratios)
            ratios = np.where(np.isnan(ratios), math.inf, ratios)

            excused = self.unpromised | ~(self.magnitude <= compute.max) | ~np.isfinite(exact)
            if not hold_underflow:
                excused = excused | self.underflowed | _is_subnormal(self.magnitude, compute)
            excused = excused | (self.may_be_zero & (out == 0)) | (self.may_be_nan & np.isnan(out))
            ratios = np.where(excused, 0, ratios)
            return np.where(self.must_be_nan & ~np.isnan(out), math.inf, ratios).astype(np.float64)


def error_ratio(name: str, result: Any, /, *args: Any, **kwargs: Any) -> float:
    """The worst error in `result = gradkit.<name>(*args, **kwargs)`, as a share of the bound.

    The promise is kept if it is at most 1. Arrays may be NumPy's, PyTorch's or JAX's.
    """
    results = _floating_results(result)
    pairs = zip(bounds(name, *args, **kwargs), results, strict=True)
    return max(float(bound.ratios(array).max(initial=0)) for bound, array in pairs)


def bounds(name: str, /, *args: Any, **kwargs: Any) -> tuple[Bound, ...]:
    """The bound for each result of `gradkit.<name>(*args, **kwargs)`."""

    def evaluate(function: Callable[..., Any], convert: Callable[[_Array], _Array]) -> Any:
        def converted(value: Any) -> Any:
            return convert(to_numpy(value)) if _is_floating_array(value) else _on_host(value)

        with np.errstate(all="ignore"):
            results = function(*map(converted, args), **{k: converted(kwargs[k]) for k in kwargs})
        return _floating_results(results)

    found = evaluate(_RULES[name], _with_guard_bits)
    # Infinite inputs make NaNs too, and those are not promised.
    reached = [np.isnan(bound.exact) for bound in found]
    if any(mask.any() for mask in reached):
        without_infinities = evaluate(getattr(reference, name), _without_infinities)
        reached = [m & np.isnan(v) for m, v in zip(reached, without_infinities, strict=True)]
    return tuple(
        dataclasses.replace(bound, must_be_nan=mask)
        for bound, mask in zip(found, reached, strict=True)
    )


def to_numpy(array: Any) -> _Array:
    """A NumPy, PyTorch or JAX array's values, in its own dtype."""
    if not hasattr(array, "detach"):
        return np.asarray(array)
    tensor = array.detach().cpu()
    if str(tensor.dtype) != "torch.bfloat16":
        return np.asarray(tensor.numpy(force=True))
    # Widening is exact, and cutting the low half off again keeps even a NaN's bits.
    bits = np.asarray(tensor.float().numpy(force=True).view(np.uint32) >> 16)
    return np.asarray(bits.astype(np.uint16).view(ml_dtypes.bfloat16))


def _floating_results(results: Any) -> tuple[Any, ...]:
    if hasattr(results, "distances"):
        return (results.distances,)
    return results if isinstance(results, tuple) else (results,)


def _is_floating_array(value: Any) -> bool:
    return "float" in str(getattr(value, "dtype", "")) and not isinstance(value, np.generic)


def _on_host(value: Any) -> Any:
    return to_numpy(value) if hasattr(value, "detach") else value


def _with_guard_bits(array: _Array) -> _Array:
    """Evaluated in float64, the reference's own rounding would use up part of float64's bound."""
    return array.astype(np.longdouble) if array.dtype == np.float64 else array


def _without_infinities(array: _Array) -> _Array:
    return np.where(np.isinf(array), np.ones((), array.dtype), array)


def _is_subnormal(values: _Array, compute: "np.finfo[Any]") -> _Array:
    return np.asarray((values != 0) & (abs(values) < compute.tiny))


def _sum_rule(function: Callable[..., _Array]) -> Callable[..., Bound]:
    """For an operator that only adds, S is the same operator on absolute values."""

    def magnitude(value: Any) -> Any:
        return np.asarray(abs(value)) if _is_floating_array(value) else value

    def rule(*args: Any, **kwargs: Any) -> Bound:
        sums = function(*map(magnitude, args), **{k: magnitude(kwargs[k]) for k in kwargs})
        return Bound(function(*args, **kwargs), sums)

    return rule


def _gate_terms(
    gate: _Array,
    up: _Array,
    activation: str = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
) -> tuple[_gate_reference.Terms, _Array, int, _Array]:
    """Also S for the factor from `up`, K, and where the weight may count as zero."""
    kind = gate_attributes("gated", activation, alpha, limit, offset)
    terms = reference._gate_terms(gate, up, kind)
    roundoffs = _SWIGLU_K if kind == PLAIN_SILU else _GATE_K
    compute = np.finfo(reference._compute_type(gate))
    flushed = terms.weight < terms.weight.dtype.type(compute.tiny) * (1 + roundoffs * compute.eps)
    return terms, abs(terms.b) + abs(terms.offset), roundoffs, flushed


def _gated_mul(gate: _Array, up: _Array, **kind: Any) -> Bound:
    terms, factor, roundoffs, flushed = _gate_terms(gate, up, **kind)
    magnitude = np.asarray(abs(terms.a) * terms.weight * factor)
    return Bound(terms.value(), magnitude, roundoffs, may_be_zero=flushed)


def _gated_mul_grad(y_grad: _Array, gate: _Array, up: _Array, **kind: Any) -> tuple[Bound, Bound]:
    terms, factor, roundoffs, flushed = _gate_terms(gate, up, **kind)
    gate_grad, up_grad = terms.gradients(reference._widen(y_grad))
    compute = np.finfo(reference._compute_type(gate))
    product = np.where(terms.gate_is_clamped, 0, abs(reference._widen(y_grad)) * factor)
    return (
        Bound(
            gate_grad,
            product * (terms.weight + abs(terms.rise)),
            roundoffs,
            unpromised=product > compute.max,
            underflowed=_is_subnormal(product, compute),
            may_be_zero=flushed,
        ),
        Bound(up_grad, abs(up_grad), roundoffs, may_be_zero=flushed),
    )


def _gated(x: _Array, dim: int = -1, *, interleaved: bool = False, **kind: Any) -> Bound:
    return _gated_mul(*_gate_reference.halves(x, dim, interleaved), **kind)


def _gated_grad(
    y_grad: _Array, x: _Array, dim: int = -1, *, interleaved: bool = False, **kind: Any
) -> Bound:
    of_gate, of_up = _gated_mul_grad(y_grad, *_gate_reference.halves(x, dim, interleaved), **kind)

    def joined(field: str) -> _Array:
        gate, up = (np.broadcast_to(getattr(h, field), y_grad.shape) for h in (of_gate, of_up))
        return _gate_reference.packed(gate, up, dim, interleaved)

    fields = ("exact", "magnitude", "unpromised", "underflowed", "may_be_zero")
    return Bound(roundoffs=of_gate.roundoffs, **{field: joined(field) for field in fields})


def _cdist_roundoffs(p: float) -> float:
    return min(_K * max(p, 1 / p), sys.float_info.max) if 0 < p < math.inf else _K


def _cdist(x1: _Array, x2: _Array, p: float = 2.0, *, squared: bool = False) -> Bound:
    exact = reference.cdist(x1, x2, p, squared=squared)
    return Bound(exact, exact, _cdist_roundoffs(reference._rounded_order(p, x1)))


def _knn(x1: _Array, x2: _Array, k: int = 1, p: float = 2.0, **keywords: Any) -> Bound:
    """For the distances. Sorting moves no value further from its slot's than the errors are."""
    exact = reference.knn(x1, x2, k, p, **keywords).distances
    return Bound(exact, exact, _cdist_roundoffs(reference._rounded_order(p, x1)))


def _chamfer(x1: _Array, x2: _Array, p: float = 2.0, **keywords: Any) -> Bound:
    exact = reference.chamfer(x1, x2, p, **keywords)
    return Bound(exact, exact, _cdist_roundoffs(reference._rounded_order(p, x1)) + _K)


def _softmin(
    x1: _Array,
    x2: _Array,
    eps: Any,
    bias: _Array | None = None,
    p: float = 2.0,
    *,
    squared: bool = False,
) -> Bound:
    exact = reference.softmin(x1, x2, eps, bias, p, squared=squared)
    distances, eps = reference._soft_distances("softmin", x1, x2, bias, eps, p, squared)
    weights, factors = softmin_weights(distances, bias, eps)
    return Bound(
        exact, eps * (weights * factors).sum(-1), _cdist_roundoffs(reference._rounded_order(p, x1))
    )


def softmin_weights(distances: _Array, bias: _Array | None, eps: float) -> tuple[_Array, _Array]:
    """Each pair's weight, and the factor by which rounding its exponent magnifies its error."""
    powers = np.exp(reference._softmin_exponents(distances, bias, eps)[1])
    weights = np.where(powers == 0, 0, powers / powers.sum(-1, keepdims=True))
    sizes = 0 if bias is None else abs(reference._widen(bias))[..., None, :]
    return weights, np.where(weights == 0, 0, 1 + sizes + distances / eps)


def _kernel_sum(
    x1: _Array, x2: _Array, v: _Array, eps: Any, p: float = 2.0, *, squared: bool = False
) -> Bound:
    exact = reference.kernel_sum(x1, x2, v, eps, p, squared=squared)
    distances, eps = reference._soft_distances("kernel_sum", x1, x2, v, eps, p, squared)
    roundoffs = _cdist_roundoffs(reference._rounded_order(p, x1))
    sizes = kernel_sizes(distances, eps, np.finfo(reference._compute_type(x1)), roundoffs)
    return Bound(exact, reference._product(sizes, abs(reference._widen(v))), roundoffs)


def kernel_sizes(
    distances: _Array, eps: float, compute: "np.finfo[Any]", roundoffs: float
) -> _Array:
    """What each pair's power counts for in S. One below the normal range may be taken as zero."""
    powers = np.exp(-distances / eps)
    sizes = np.where(powers == 0, 0, powers * (1 + distances / eps))
    return np.asarray(
        np.where(powers < compute.tiny, powers / (roundoffs * float(compute.eps) / 2), 0) + sizes
    )


def _cdist_backward(
    grad: _Array, x1: _Array, x2: _Array, cdist: _Array, p: float = 2.0, *, squared: bool = False
) -> Bound:
    p, compute = reference._rounded_order(p, x1), np.finfo(reference._compute_type(x1))
    reference._check_shapes("cdist_backward", (grad, x1, x2, cdist), (p, squared))
    cdist = reference._divisors(cdist, squared)
    # For each batch: the sum, S, and counts of ratios out of range and of inputs not finite.
    totals = np.zeros((4, *grad.shape[:-1], x1.shape[-1]), reference._wide_type(x1))
    sums, magnitudes, wild_ratios, nans = totals
    for rows, points1, points2 in reference._blocks(x1, x2):
        g, c = grad[rows][..., None], cdist[rows][..., None]
        terms = reference._terms(g, points1, points2, c, p)
        sums[rows], magnitudes[rows] = reference._sum(terms, axis=1), abs(terms).sum(1)
        if p == 1:  # No term is set to zero, so none may drop a NaN.
            continue
        d = abs(reference._widen(points1) - reference._widen(points2))
        nans[rows] = ~np.isfinite(d + 0 * reference._widen(g) * reference._widen(c)).all(1)
        if 0 < p < math.inf and not squared:
            ratio = d / abs(reference._widen(c))
            wild = (ratio < compute.tiny) | (ratio > compute.max)
            if p > 2 / float(compute.eps):  # A rounding of the ratio may decide the whole power.
                wild |= (ratio != 1) & ((ratio * (1 + 2 * compute.eps)) ** p >= compute.tiny)
            wild_ratios[rows] = (wild & (d != 0) & (c != 0)).any(1)
    sums, magnitudes, wild_ratios, nans = (reference._sum_to_shape(t, x1.shape) for t in totals)
    # Terms that overflow with opposite signs make a NaN that no input put there.
    sums = np.where((wild_ratios > 0) & (nans == 0) & np.isnan(sums), math.inf, sums)
    return Bound(
        sums, magnitudes, _cdist_roundoffs(p), unpromised=wild_ratios > 0, may_be_nan=nans > 0
    )


_RULES: dict[str, Callable[..., Bound | tuple[Bound, ...]]] = {
    "cdist": _cdist,
    "cdist_backward": _cdist_backward,
    "chamfer": _chamfer,
    "col2im": _sum_rule(reference.col2im),
    "gated": _gated,
    "gated_grad": _gated_grad,
    "gated_mul": _gated_mul,
    "gated_mul_grad": _gated_mul_grad,
    "grouped_bias_add": _sum_rule(reference.grouped_bias_add),
    "grouped_bias_add_grad": _sum_rule(reference.grouped_bias_add_grad),
    "im2col": _sum_rule(reference.im2col),
    "kernel_sum": _kernel_sum,
    "knn": _knn,
    "softmin": _softmin,
    "silu_mul": _gated_mul,
    "silu_mul_grad": _gated_mul_grad,
    "swiglu": _gated,
    "swiglu_grad": _gated_grad,
    "unfold": _sum_rule(reference.unfold),
    "unfold_grad": _sum_rule(reference.unfold_grad),
}
