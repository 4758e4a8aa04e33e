"""The demo's calls, each with what a careful user of NumPy would write in its place."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradkit._bench import formulas
from gradkit._bench.data import Array, normal
from gradkit._bench.problems import Cdist, Grouped, Problem, SwiGlu, Unfold


@dataclass(frozen=True)
class Case:
    """`gradkit.<function>(*arguments, **keywords)`. `with_numpy` takes the arguments alone."""

    function: str
    shape: str
    with_numpy: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)


def _grouped_bias_add_grad(grad_y: Array, ends: Array) -> Array:
    return np.stack([rows.sum(0) for rows in np.split(grad_y, ends[:-1])])


def _swiglu_grad(y_grad: Array, x: Array, dim: int) -> Array:
    return np.concatenate(formulas.swiglu_halves_grad(np, y_grad, x), dim)


def _unfold_grad(grad: Array, shape: tuple[int, ...], dim: int, size: int, step: int) -> Array:
    """Along the last dimension. No two windows overlap within one step's worth of columns."""
    result = np.zeros(shape, grad.dtype)
    windows = sliding_window_view(result, size, dim, writeable=True)
    for start in range(0, size, step):
        windows[..., ::step, start : start + step] += grad[..., start : start + step]
    return result


def _geglu(x: Array) -> Any:
    gate, up = np.split(x, 2, -1)
    return 0.5 * gate * (1 + np.tanh(gate * (0.79788456 + 0.03567741 * gate * gate))) * up


def _col2im(columns: Array, size: int, kernel: int, dilation: int, padding: int) -> Array:
    """For square images, and a padding that keeps their size."""
    taps = columns.reshape(len(columns), -1, kernel, kernel, size, size)
    padded = np.zeros((*taps.shape[:2], size + 2 * padding, size + 2 * padding), columns.dtype)
    for row, column in np.ndindex(kernel, kernel):
        padded[..., row : row + size, column : column + size] += taps[:, :, row, column]
    return padded[..., padding:-padding, padding:-padding]


def _squared_distances(x1: Array, x2: Array) -> Any:
    squares = x1 @ (-2 * x2.T)
    squares += (x1 * x1).sum(1)[:, None]
    squares += (x2 * x2).sum(1)
    return squares


def _knn(x1: Array, x2: Array, k: int) -> tuple[Array, Array]:
    squares = _squared_distances(x1, x2)
    nearest = np.argpartition(squares, k)[:, :k]
    nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(), 1)
    return np.take_along_axis(squares, nearest, 1), nearest


def _chamfer(x1: Array, x2: Array) -> Any:
    squares = _squared_distances(x1, x2)
    return squares.min(1).mean() + squares.min(0).mean()


def _softmin(x1: Array, x2: Array, eps: float) -> Any:
    squares = _squared_distances(x1, x2)
    least = squares.min(1, keepdims=True)
    return least[:, 0] - eps * np.log(np.exp((least - squares) / eps).sum(1))


def _kernel_sum(x1: Array, x2: Array, v: Array, eps: float) -> Any:
    return np.exp(_squared_distances(x1, x2) / -eps) @ v


def _backward(problem: Problem, with_numpy: Callable[..., Array]) -> Case:
    call = problem.call()
    return Case(call.function, problem.describe(), with_numpy, (*call.arrays, *call.attributes))


def _normal(seed: int, *shape: int) -> Array:
    return normal(seed, shape, "float32")


def cases() -> Iterator[Case]:
    yield _backward(Grouped((4096, 512), 32), _grouped_bias_add_grad)
    yield _backward(SwiGlu(128, 4096), _swiglu_grad)
    yield _backward(Unfold((8, 48_000), size=400, step=160), _unfold_grad)
    yield _backward(Cdist(256, 256, 64, p=1), partial(formulas.cdist_backward, np))
    yield Case(
        "gated", "128x4096, GELU", _geglu, (_normal(1, 128, 4096),), {"activation": "gelu_tanh"}
    )
    yield Case("col2im", "2x16x56x56, 3x3", _col2im, (_normal(0, 2, 16 * 9, 56 * 56), 56, 3, 1, 1))
    clouds, shape = (_normal(1, 1024, 3), _normal(2, 1024, 3)), "P=Q=1024, M=3"
    squared = {"squared": True}
    yield Case("knn", f"{shape}, k=8", _knn, (*clouds, 8), squared)
    yield Case("chamfer", shape, _chamfer, clouds, squared)
    yield Case("softmin", shape, _softmin, (*clouds, 1.0), squared)
    yield Case("kernel_sum", shape, _kernel_sum, (*clouds, _normal(3, 1024, 1), 1.0), squared)
