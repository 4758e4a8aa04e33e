"""The definition of every gradkit function, in plain NumPy. It is for checking, and is slow.

Each function takes the arguments of its namesake, less `out`, and returns float64 (or
`np.longdouble`, if that is what it was given). Pass arrays in the type they are stored in: the
rounding of cdist's p and of a gate's numbers, and the ties at p = inf, depend on it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradkit import _arguments, _gate_reference
from gradkit._arguments import GroupIdxType
from gradkit._gate import Activation, Gate, gate_attributes, packed_attributes
from gradkit._gate_reference import sigmoid as _sigmoid
from gradkit._native import operators
from gradkit._neighbours import Neighbours
from gradkit._sliding import Sizes, sliding, window_counts

__all__ = [
    "cdist",
    "cdist_backward",
    "chamfer",
    "col2im",
    "gated",
    "gated_grad",
    "gated_mul",
    "gated_mul_grad",
    "grouped_bias_add",
    "grouped_bias_add_grad",
    "im2col",
    "kernel_sum",
    "knn",
    "silu_mul",
    "silu_mul_grad",
    "softmin",
    "swiglu",
    "swiglu_grad",
    "unfold",
    "unfold_grad",
]

_Array: TypeAlias = NDArray[Any]

# How many of cdist's P * Q * M differences are held at once.
_BLOCK_ELEMENTS = 2**16


def grouped_bias_add(
    x: ArrayLike,
    bias: ArrayLike,
    group_idx: ArrayLike | None = None,
    *,
    group_idx_type: GroupIdxType = "ends",
    padded: bool = False,
) -> _Array:
    """Row j of `bias` added to every row of group j. Rows after the last group are unchanged."""
    function, y, bias = "grouped_bias_add", _widen(x).copy(), _widen(bias)
    attributes = _arguments.grouping(function, group_idx_type, padded)
    _check_shapes(function, (y, bias, group_idx), attributes)
    with np.errstate(all="ignore"):
        for j, rows in enumerate(_groups(function, y, group_idx, *attributes)):
            rows += bias[j]
    return y


def grouped_bias_add_grad(
    grad_y: ArrayLike,
    group_idx: ArrayLike | None = None,
    *,
    group_idx_type: GroupIdxType = "ends",
    padded: bool = False,
) -> _Array:
    """The sum of each group's rows."""
    function, grad_y = "grouped_bias_add_grad", _widen(grad_y)
    attributes = _arguments.grouping(function, group_idx_type, padded)
    _check_shapes(function, (grad_y, group_idx), attributes)
    groups = _groups(function, grad_y, group_idx, *attributes)
    sums = np.empty((len(groups), grad_y.shape[-1]), grad_y.dtype)
    for j, rows in enumerate(groups):
        sums[j] = _sum(rows, axis=0)
    return sums


def silu_mul(gate: ArrayLike, up: ArrayLike) -> _Array:
    """`A * s * B`, where A is `gate`, B is `up` and s is the sigmoid of A."""
    a, b = _widen(gate), _widen(up)
    _check_shapes("silu_mul", (a, b))
    with np.errstate(all="ignore"):
        return np.asarray(a * _sigmoid(a) * b)


def silu_mul_grad(y_grad: ArrayLike, gate: ArrayLike, up: ArrayLike) -> tuple[_Array, _Array]:
    """`dA = g * B * (s + A * s * (1 - s))` and `dB = g * A * s`."""
    g, a, b = _widen(y_grad), _widen(gate), _widen(up)
    _check_shapes("silu_mul_grad", (g, a, b))
    with np.errstate(all="ignore"):
        s, one_minus_s = _sigmoid(a), _sigmoid(-a)
        return np.asarray(g * b * (s + a * s * one_minus_s)), np.asarray(g * (a * s))


def swiglu(x: ArrayLike, dim: int = -1) -> _Array:
    """`silu_mul` of the first and second half of `x` along `dim`."""
    _check_shapes("swiglu", (x,), (_arguments.integer("swiglu", "dim", dim),))
    gate, up = np.split(_widen(x), 2, dim)
    return silu_mul(gate, up)


def swiglu_grad(y_grad: ArrayLike, x: ArrayLike, dim: int = -1) -> _Array:
    """`silu_mul_grad` of the halves of `x`, joined along `dim`."""
    _check_shapes("swiglu_grad", (y_grad, x), (_arguments.integer("swiglu_grad", "dim", dim),))
    gate, up = np.split(_widen(x), 2, dim)
    return np.concatenate(silu_mul_grad(y_grad, gate, up), dim)


def gated_mul(
    gate: ArrayLike,
    up: ArrayLike,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
) -> _Array:
    """`act(min(A, limit)) * (clamp(B, -limit, limit) + offset)`, for A = `gate` and B = `up`."""
    kind = gate_attributes("gated_mul", activation, alpha, limit, offset)
    _check_shapes("gated_mul", (gate, up), kind)
    with np.errstate(all="ignore"):
        return _gate_terms(gate, up, kind).value()


def gated_mul_grad(
    y_grad: ArrayLike,
    gate: ArrayLike,
    up: ArrayLike,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
) -> tuple[_Array, _Array]:
    """The gradients for A and B. Each is 0 where its value is beyond the limit, and not at it."""
    kind = gate_attributes("gated_mul_grad", activation, alpha, limit, offset)
    _check_shapes("gated_mul_grad", (y_grad, gate, up), kind)
    with np.errstate(all="ignore"):
        return _gate_terms(gate, up, kind).gradients(_widen(y_grad))


def gated(
    x: ArrayLike,
    dim: int = -1,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
) -> _Array:
    """`gated_mul` of the two halves of `x` along `dim`, or of its even and odd positions."""
    attributes = packed_attributes("gated", dim, activation, alpha, limit, offset, interleaved)
    _check_shapes("gated", (x,), attributes)
    gate, up = _gate_reference.halves(np.asarray(x), dim, interleaved)
    return gated_mul(gate, up, activation=activation, alpha=alpha, limit=limit, offset=offset)


def gated_grad(
    y_grad: ArrayLike,
    x: ArrayLike,
    dim: int = -1,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
) -> _Array:
    """`gated_mul_grad` of the halves of `x`, packed as they are."""
    attributes = packed_attributes("gated_grad", dim, activation, alpha, limit, offset, interleaved)
    _check_shapes("gated_grad", (y_grad, x), attributes)
    gate, up = _gate_reference.halves(np.asarray(x), dim, interleaved)
    gradients = gated_mul_grad(
        y_grad, gate, up, activation=activation, alpha=alpha, limit=limit, offset=offset
    )
    return _gate_reference.packed(*gradients, dim, interleaved)


def unfold(x: ArrayLike, dim: int, size: int, step: int) -> _Array:
    """Element k of window w is position `w * step + k`. Unlike gradkit's, the result is a copy."""
    x = _widen(x)
    _check_shapes("unfold", (x,), _arguments.window("unfold", dim, size, step))
    if x.ndim == 0:
        return np.repeat(x, size)
    starts = np.array(range(0, x.shape[dim] - size + 1, step))
    windows = np.take(x, starts[:, None] + np.arange(size), dim)
    return np.ascontiguousarray(np.moveaxis(windows, dim % x.ndim + 1, -1))


def unfold_grad(
    grad_out: ArrayLike, input_sizes: Sequence[int], dim: int, size: int, step: int
) -> _Array:
    """Element k of window w adds to position `w * step + k`."""
    function, grad_out = "unfold_grad", _widen(grad_out)
    sizes = _arguments.integers(function, "input_sizes", input_sizes)
    _check_shapes(function, (grad_out,), (sizes, *_arguments.window(function, dim, size, step)))
    if not sizes:
        return np.asarray(grad_out.sum())
    grad_in = np.zeros(sizes, grad_out.dtype)
    positions = np.moveaxis(grad_in, dim, -1)
    windows = np.moveaxis(grad_out, dim % len(sizes), -2)
    with np.errstate(all="ignore"):
        for k in range(size):
            positions[..., k::step][..., : windows.shape[-2]] += windows[..., k]
    return grad_in


def im2col(
    x: ArrayLike, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> _Array:
    """Along each dimension, element k of window w is at `w * stride + k * dilation - padding`.

    A row is a channel and an element, and a column is a window. Outside x there are zeros.
    """
    x, attributes = _widen(x), sliding("im2col", kernel_size, dilation, padding, stride)
    (shape,) = _check_shapes("im2col", (x,), attributes)
    split, parts = _window_parts(x.shape, *attributes)
    columns = np.zeros(split, x.dtype)
    for in_columns, in_image in parts:
        columns[in_columns] = x[in_image]
    return columns.reshape(shape)


def col2im(
    columns: ArrayLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> _Array:
    """Each element adds to the position that `im2col` takes it from, if that is in the image."""
    columns = _widen(columns)
    attributes = sliding("col2im", output_size, kernel_size, dilation, padding, stride)
    (shape,) = _check_shapes("col2im", (columns,), attributes)
    split, parts = _window_parts(shape, *attributes[1:])
    image, columns = np.zeros(shape, columns.dtype), columns.reshape(split)
    with np.errstate(all="ignore"):
        for in_columns, in_image in parts:
            image[in_image] += columns[in_columns]
    return image


def cdist(x1: ArrayLike, x2: ArrayLike, p: float = 2.0, *, squared: bool = False) -> _Array:
    """The p-norm of `x1[..., i, :] - x2[..., j, :]`. At p = 0 it counts the non-zero entries."""
    x1, x2 = np.asarray(x1), np.asarray(x2)
    attributes = (
        _arguments.norm_order("cdist", p),
        False,
        _arguments.flag("cdist", "squared", squared),
    )
    (shape,) = _check_shapes("cdist", (x1, x2), attributes)
    p = _rounded_order(p, x1)
    distances = np.empty(shape, _wide_type(x1))
    with np.errstate(all="ignore"):
        for rows, points1, points2 in _blocks(x1, x2):
            d = _widen(points1) - _widen(points2)
            distances[rows] = _sum(d * d, axis=-1) if squared else _norm(d, p)
    return distances


def cdist_backward(
    grad: ArrayLike,
    x1: ArrayLike,
    x2: ArrayLike,
    cdist: ArrayLike,
    p: float = 2.0,
    *,
    squared: bool = False,
) -> _Array:
    """The sum of `_terms` over x2's points, and over each batch in which x1 was broadcast."""
    grad, x1, x2, cdist = (np.asarray(array) for array in (grad, x1, x2, cdist))
    function = "cdist_backward"
    attributes = _arguments.norm_order(function, p), _arguments.flag(function, "squared", squared)
    _check_shapes(function, (grad, x1, x2, cdist), attributes)
    p, cdist = _rounded_order(p, x1), _divisors(cdist, squared)
    sums = np.empty((*grad.shape[:-1], x1.shape[-1]), _wide_type(x1))
    for rows, points1, points2 in _blocks(x1, x2):
        terms = _terms(grad[rows][..., None], points1, points2, cdist[rows][..., None], p)
        sums[rows] = _sum(terms, axis=1)
    return _sum_to_shape(sums, x1.shape)


def knn(
    x1: ArrayLike,
    x2: ArrayLike,
    k: int = 1,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: ArrayLike | None = None,
    lengths2: ArrayLike | None = None,
    exclude_self: bool = False,
) -> Neighbours[_Array]:
    """The first k of a stable sort of each row of `cdist`, and then infinity and -1."""
    x1, x2 = np.asarray(x1), np.asarray(x2)
    lengths = _arguments.listed_lengths("knn", lengths1, lengths2)
    attributes = (
        _arguments.integer("knn", "k", k),
        _arguments.norm_order("knn", p),
        _arguments.flag("knn", "squared", squared),
        _arguments.flag("knn", "exclude_self", exclude_self),
    )
    shape, _ = _check_shapes("knn", (x1, x2, *lengths), attributes)
    distances, indices = np.full(shape, math.inf, _wide_type(x1)), np.full(shape, -1, np.int64)
    for batch, queries, points in _clouds("knn", x1, x2, *lengths):
        for i, row in enumerate(cdist(queries, points, p, squared=squared)):
            order = np.argsort(row, kind="stable")
            nearest = (order[order != i] if exclude_self else order)[:k]
            distances[batch][i, : len(nearest)] = row[nearest]
            indices[batch][i, : len(nearest)] = nearest
    return Neighbours(distances, indices)


def chamfer(
    x1: ArrayLike,
    x2: ArrayLike,
    p: float = 2.0,
    *,
    squared: bool = False,
    lengths1: ArrayLike | None = None,
    lengths2: ArrayLike | None = None,
) -> _Array:
    """The mean nearest distance from x1 to x2, plus that from x2 to x1; 0 with an empty side."""
    x1, x2 = np.asarray(x1), np.asarray(x2)
    lengths = _arguments.listed_lengths("chamfer", lengths1, lengths2)
    attributes = _arguments.norm_order("chamfer", p), _arguments.flag("chamfer", "squared", squared)
    *_, shape = _check_shapes("chamfer", (x1, x2, *lengths), attributes)
    totals = np.zeros(shape, _wide_type(x1))
    for batch, first, second in _clouds("chamfer", x1, x2, *lengths):
        if len(first) and len(second):
            distances = cdist(first, second, p, squared=squared)
            with np.errstate(all="ignore"):
                totals[batch] = sum(np.fmin.reduce(distances, axis).mean() for axis in (1, 0))
    return totals


def softmin(
    x1: ArrayLike,
    x2: ArrayLike,
    eps: Any,
    bias: ArrayLike | None = None,
    p: float = 2.0,
    *,
    squared: bool = False,
) -> _Array:
    """`-eps * log(sum(exp(bias - C / eps)))` along each row of C, which is `cdist`."""
    distances, eps = _soft_distances("softmin", x1, x2, bias, eps, p, squared)
    least, exponents = _softmin_exponents(distances, bias, eps)
    with np.errstate(all="ignore"):
        return np.asarray(least - eps * np.log(_sum(np.exp(exponents), axis=-1)))


def kernel_sum(
    x1: ArrayLike, x2: ArrayLike, v: ArrayLike, eps: Any, p: float = 2.0, *, squared: bool = False
) -> _Array:
    """`exp(-C / eps) @ v`, where C is `cdist`."""
    distances, eps = _soft_distances("kernel_sum", x1, x2, v, eps, p, squared)
    return _product(np.exp(-distances / eps), _widen(v))


def _soft_distances(
    function: str, x1: ArrayLike, x2: ArrayLike, weights: Any, eps: Any, p: float, squared: bool
) -> tuple[_Array, float]:
    """With eps as the kernels take it: rounded to the compute type, within its normal range."""
    _arguments.check_single(function, getattr(eps, "shape", ()))
    eps = _arguments.eps_or_array(function, np.asarray(eps) if hasattr(eps, "shape") else eps)
    attributes = _arguments.norm_order(function, p), _arguments.flag(function, "squared", squared)
    _check_shapes(function, (x1, x2, weights, eps), attributes)
    limits = np.finfo(_compute_type(np.asarray(x1)))
    rounded = limits.dtype.type(min(max(eps, float(limits.tiny)), float(limits.max)))
    return cdist(x1, x2, p, squared=squared), float(rounded)


def _softmin_exponents(distances: _Array, bias: Any, eps: float) -> tuple[_Array, _Array]:
    """Each row's least `C - eps * bias`, and each pair's exponent when that is taken out."""
    offsets = _widen(np.zeros(distances.shape[-1]) if bias is None else bias)[..., None, :]
    with np.errstate(all="ignore"):
        costs = np.where(
            offsets == -math.inf, math.inf, distances - offsets.astype(distances.dtype) * eps
        )
        least = costs.min(-1, initial=math.inf)
        return least, (np.where(least == math.inf, 0, least)[..., None] - costs) / eps


def _product(left: _Array, right: _Array) -> _Array:
    """A matmul whose sums are pairwise."""
    with np.errstate(all="ignore"):
        return _sum(left[..., None] * right[..., None, :, :], axis=-2)


def _clouds(
    function: str, x1: _Array, x2: _Array, *lengths: Any
) -> Iterator[tuple[tuple[int, ...], _Array, _Array]]:
    """Each batch's index, and its real points on each side."""
    shape = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    for number, batch in enumerate(np.ndindex(shape)):
        clouds = [np.broadcast_to(x, (*shape, *x.shape[-2:]))[batch] for x in (x1, x2)]
        for side, counts in enumerate(lengths):
            count = len(clouds[side]) if counts is None else np.asarray(counts)[batch]
            if not 0 <= count <= len(clouds[side]):
                raise ValueError(
                    f"{function}: lengths{side + 1} holds {count} for batch {number}; expected a "
                    f"count from 0 to {len(clouds[side])}, the number of points of x{side + 1}"
                )
            clouds[side] = clouds[side][:count]
        yield batch, clouds[0], clouds[1]


def _divisors(cdist: _Array, squared: bool) -> _Array:
    """A square's term, `2 * g * d`, is that of the distance with a half for `c`."""
    return np.full_like(cdist, 0.5) if squared else cdist


def _norm(d: _Array, p: float) -> _Array:
    if p == 0:
        return np.asarray(np.sign(abs(d)).sum(-1))
    largest: _Array = abs(d).max(-1, initial=0)
    if p == math.inf:
        return largest
    # With the largest difference scaled to 1, no power that matters leaves the range.
    scale = np.where((largest > 0) & (largest < math.inf), largest, 1)
    powers = (abs(d) / scale[..., None]) ** p
    return np.asarray(scale * _sum(powers, axis=-1) ** (1 / d.dtype.type(p)))


def _terms(g: _Array, x1: _Array, x2: _Array, c: _Array, p: float) -> _Array:
    """The terms (P, Q, M) of x1's gradient, from g and c (P, Q, 1), x1 (P, 1, M) and x2 (Q, M)."""
    with np.errstate(all="ignore"):
        d = _widen(x1) - _widen(x2)
        signed_g: _Array = _widen(g) * np.sign(d)
        if p == 0:
            return np.zeros_like(signed_g)
        if p == 1:
            return signed_g
        if p == math.inf:
            rounded = abs(x1.astype(_compute_type(x1)) - x2.astype(_compute_type(x1)))
            # A 16-bit distance would equal none of the differences.
            maximum = rounded.max(-1, keepdims=True, initial=0) if c.itemsize == 2 else c
            return np.where(np.isnan(maximum), np.nan, np.where(rounded == maximum, signed_g, 0))
        ratio, exponent = abs(d) / _widen(c), d.dtype.type(p) - 1
        return np.where((d == 0) | (c == 0), 0, _times_power(signed_g, ratio, exponent))


def _times_power(factor: _Array, base: _Array, exponent: np.floating[Any]) -> _Array:
    """`factor * base**exponent`, also where the power is out of range and the product is not."""
    power = base**exponent
    extreme = (base > 0) & ((power < np.finfo(power.dtype).tiny) | (power == math.inf))
    if not extreme.any():
        return np.asarray(factor * power)
    root = np.where(factor == 0, 1, base ** (exponent / 2))
    return np.asarray(np.where(extreme, factor * root * root, factor * power))


def _gate_terms(gate: ArrayLike, up: ArrayLike, kind: Gate) -> _gate_reference.Terms:
    return _gate_reference.terms(_widen(gate), _widen(up), kind, _compute_type(np.asarray(gate)))


def _groups(
    function: str, rows: _Array, group_idx: Any, counts: int, padded: int
) -> Sequence[_Array]:
    """A view of each group's rows."""
    if group_idx is None:
        return list(rows)
    entries = _arguments.integers(function, "group_idx", np.asarray(group_idx).tolist())
    ends = [0, *(itertools.accumulate(entries) if counts else entries)]
    for j, (start, end) in enumerate(itertools.pairwise(ends)):
        if end < start:
            least = 0 if counts else start
            raise ValueError(
                f"{function}: group_idx[{j}] is {entries[j]}; expected {least} or more"
            )
    if ends[-1] > len(rows) or (ends[-1] < len(rows) and not padded):
        expected = f"at most {len(rows)}" if padded else len(rows)
        raise ValueError(f"{function}: group_idx covers {ends[-1]} rows; expected {expected}")
    return [rows[start:end] for start, end in itertools.pairwise(ends)]


def _blocks(x1: _Array, x2: _Array) -> Iterator[tuple[tuple[Any, ...], _Array, _Array]]:
    """Each batch, a few of x1's rows at a time: their index, those rows (n, 1, M), x2 (Q, M)."""
    batch = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    x1, x2 = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (x1, x2))
    height = max(1, _BLOCK_ELEMENTS // max(1, math.prod(x2.shape[-2:])))
    for index in np.ndindex(batch):
        for top in range(0, x1.shape[-2], height):
            rows = (*index, slice(top, top + height))
            yield rows, x1[rows][:, None], x2[index]


def _sum(terms: _Array, axis: int) -> _Array:
    # NumPy adds pairwise, so that the error hardly grows, only along a contiguous axis.
    with np.errstate(all="ignore"):
        return np.asarray(np.ascontiguousarray(np.moveaxis(terms, axis, -1)).sum(-1))


def _sum_to_shape(array: _Array, shape: tuple[int, ...]) -> _Array:
    """Undo a broadcast from `shape`, by summing."""
    for axis, size in enumerate((1,) * (array.ndim - len(shape)) + shape):
        if size != array.shape[axis]:
            array = np.expand_dims(_sum(array, axis), axis)
    return array.reshape(shape)


def _wide_type(array: _Array) -> type[np.floating[Any]]:
    return np.longdouble if array.dtype == np.longdouble else np.float64


def _window_parts(
    image: tuple[int, ...], kernel_size: tuple[int, ...], *rest: tuple[int, ...]
) -> tuple[tuple[int, ...], list[tuple[Any, Any]]]:
    """The columns' shape as (..., C, *elements, *windows), and indices into that and the image.

    There is a pair for each element of a window, which picks the windows that have it in the image.
    """
    rank, counts = len(kernel_size), window_counts(image, kernel_size, *rest)
    split = (*image[:-rank], *kernel_size, *counts)
    if 0 in image:
        return split, []
    axes: list[list[tuple[int, slice, slice]]] = []
    for length, size, count, dilation, padding, stride in zip(
        image[-rank:], kernel_size, counts, *rest, strict=True
    ):
        axes.append([])
        for k in range(size):
            start = k * dilation - padding
            first, end = max(0, -(start // stride)), min(count, -((start - length) // stride))
            if first < end:
                positions = slice(start + first * stride, start + (end - 1) * stride + 1, stride)
                axes[-1].append((k, slice(first, end), positions))
    parts = [zip(*choice, strict=True) for choice in itertools.product(*axes)]
    return split, [((..., *ks, *windows), (..., *places)) for ks, windows, places in parts]


def _widen(values: ArrayLike) -> _Array:
    array = np.asarray(values)
    with np.errstate(invalid="ignore"):  # A signalling NaN is a NaN like any other.
        return array.astype(_wide_type(array), casting="same_kind", copy=False)


def _compute_type(array: _Array) -> type[np.floating[Any]]:
    return np.float32 if array.itemsize <= 4 else np.float64


def _rounded_order(p: float, points: _Array) -> float:
    with np.errstate(over="ignore"):
        return float(_compute_type(points)(_arguments.norm_order("cdist", p)))


def _check_shapes(
    function: str, arrays: tuple[Any, ...], attributes: tuple[Any, ...] = ()
) -> list[tuple[int, ...]]:
    """Refuse the shapes that gradkit refuses, in its words, and return those of the results."""
    operator = operators[function]
    specs = tuple(
        None
        if array is None
        else (np.shape(array), "int64" if name in operator.indices else "float64")
        for name, array in zip(operator.inputs, arrays, strict=True)
    )
    return [shape for shape, _ in operator.infer(specs, attributes)]
