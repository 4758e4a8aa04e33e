"""JAX's ways to do each call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from gradkit._bench import formulas
from gradkit._bench.data import Array
from gradkit._bench.problems import Call

# A spelling's name, and its function and arrays.
_Spellings: TypeAlias = dict[str, tuple[Any, ...]]


def _on_device(arrays: Sequence[Array]) -> list[jax.Array]:
    """Aligned arrays are read in place."""
    jax.config.update("jax_enable_x64", arrays[0].dtype == np.float64)
    return [jax.device_put(array, may_alias=True) for array in arrays]


def _jitted(function: Callable[..., Any], *arrays: Array) -> Callable[[], Any]:
    compiled, operands = jax.jit(function), _on_device(arrays)
    return lambda: compiled(*operands).block_until_ready()


def _spellings(call: Call) -> _Spellings:
    return _SPELLINGS[call.function](*call.arrays, *call.attributes)


def _through_gradkit(call: Call) -> tuple[Any, ...]:
    import gradkit.jax

    function = getattr(gradkit.jax, call.function)
    return (lambda *arrays: function(*arrays, *call.attributes), *call.arrays)


def peers(call: Call) -> dict[str, Callable[[], Any]]:
    return {name: _jitted(*spelling) for name, spelling in _spellings(call).items()}


def jitted_calls(call: Call) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Through gradkit.jax, and as the formula."""
    return _jitted(*_through_gradkit(call)), _jitted(*_spellings(call)["JAX"])


def jitted_loops(call: Call, count: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """The same, for one loop over `count` copies of the first array. Each stacks its results."""

    def looped(function: Callable[..., Any], first: Array, *others: Array) -> Callable[[], Any]:
        def loop(copies: jax.Array, *others: jax.Array) -> Any:
            return jax.lax.map(lambda first: function(first, *others), copies)

        return _jitted(loop, np.stack([first] * count), *others)

    return looped(*_through_gradkit(call)), looped(*_spellings(call)["JAX"])


def training_steps(
    call: Call, grad: Array
) -> tuple[Callable[[], Any], dict[str, Callable[[], Any]]]:
    """gradkit.jax's step and the formulas'. Each makes the value, and returns the gradients."""

    def training_step(forward: Callable[..., Any], *arrays: Array) -> Callable[[], Any]:
        floating = sum(array.dtype.kind != "i" for array in arrays)

        @jax.jit
        def step(grad: jax.Array, *operands: jax.Array) -> Any:
            values, indices = operands[:floating], operands[floating:]
            value, pullback = jax.vjp(lambda *values: forward(*values, *indices), *values)
            return value, pullback(grad)

        operands = _on_device((grad, *arrays))
        return lambda: jax.block_until_ready(step(*operands))[1]

    others = {name: training_step(*spelling) for name, spelling in _spellings(call).items()}
    return training_step(*_through_gradkit(call)), others


def _widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function computed in float32 for 16-bit arrays."""

    def widened(*arrays: jax.Array) -> Any:
        compute = jnp.promote_types(arrays[0].dtype, jnp.float32)
        return function(*[array.astype(compute) for array in arrays]).astype(arrays[0].dtype)

    return widened


def _owners(ends: Array) -> Array:
    """Each row's group, which peers get for free."""
    return np.repeat(np.arange(len(ends), dtype=np.int32), np.diff(ends, prepend=0))


def _grouped_bias_add(x: Array, bias: Array, ends: Array | None = None) -> _Spellings:
    if ends is None:
        return {"JAX": (lambda x, bias: x + bias[:, None], x, bias)}

    def add(x: jax.Array, bias: jax.Array, owners: jax.Array) -> jax.Array:
        return x + bias.at[owners].get(mode="promise_in_bounds", indices_are_sorted=True)

    return {"JAX": (add, x, bias, _owners(ends))}


def _grouped_bias_add_grad(grad: Array, ends: Array | None = None) -> _Spellings:
    if ends is None:
        return {"JAX": (lambda grad: grad.sum(1), grad)}
    segment_sum = partial(jax.ops.segment_sum, num_segments=len(ends), indices_are_sorted=True)
    return {"JAX segment_sum": (segment_sum, grad, _owners(ends))}


def _swiglu(x: Array, dim: int) -> _Spellings:
    return {"JAX": (_widened(partial(formulas.swiglu, jnp)), x)}


def _swiglu_grad(y_grad: Array, x: Array, dim: int) -> _Spellings:
    def formula(y_grad: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.concatenate(formulas.swiglu_halves_grad(jnp, y_grad, x), dim)

    return {"JAX": (_widened(formula), y_grad, x)}


def _windows(x: jax.Array, dim: int, size: int, step: int) -> jax.Array:
    starts = jnp.arange(0, x.shape[dim] - size + 1, step, dtype=jnp.int32)
    positions = starts[:, None] + jnp.arange(size, dtype=jnp.int32)
    return jnp.moveaxis(jnp.take(x, positions, dim, mode="clip"), dim + 1, -1)


def _unfold(x: Array, dim: int, size: int, step: int) -> _Spellings:
    return {"JAX": (partial(_windows, dim=dim, size=size, step=step), x)}


def _unfold_grad(grad: Array, shape: tuple[int, ...], dim: int, size: int, step: int) -> _Spellings:
    def scatter_add(grad: jax.Array) -> Any:
        windows = partial(_windows, dim=dim, size=size, step=step)
        return jax.vjp(windows, jnp.zeros(shape, grad.dtype))[1](grad)[0]

    def overlap_add(grad: jax.Array) -> jax.Array:
        """Each step's worth of columns is one dense slab, shifted by one more step."""
        grad = jnp.moveaxis(grad, -1, dim + 1)
        total = jnp.zeros(shape, grad.dtype)
        for start in range(0, size, step):
            slab = jax.lax.slice_in_dim(grad, start, min(start + step, size), axis=dim + 1)
            slab = jax.lax.collapse(_padded(slab, dim + 1, 0, step), dim, dim + 2)
            total += _padded(slab, dim, start, shape[dim])
        return total

    return {"JAX scatter-add": (scatter_add, grad), "JAX overlap-add": (overlap_add, grad)}


def _padded(array: jax.Array, axis: int, before: int, length: int) -> jax.Array:
    """Zeros in front along `axis`, then cut or filled to `length`."""
    padding = [(0, 0, 0)] * array.ndim
    padding[axis] = (before, length - before - array.shape[axis], 0)
    return jax.lax.pad(array, jnp.zeros((), array.dtype), padding)


def _cdist(x1: Array, x2: Array, p: float) -> _Spellings:
    found = {"JAX": (_widened(partial(formulas.cdist, jnp, p=p)), x1, x2)}
    if p == 2:
        found["JAX matmul form"] = (_widened(partial(formulas.cdist_by_matmul, jnp)), x1, x2)
    return found


def _cdist_backward(grad: Array, x1: Array, x2: Array, distances: Array, p: float) -> _Spellings:
    functions = {"JAX": partial(formulas.cdist_backward, jnp, p=p)}
    if p == 2:
        functions["JAX matmul form"] = partial(formulas.cdist_backward_by_matmul, jnp)
    return {name: (_widened(f), grad, x1, x2, distances) for name, f in functions.items()}


_SPELLINGS: dict[str, Callable[..., _Spellings]] = {
    "grouped_bias_add": _grouped_bias_add,
    "grouped_bias_add_grad": _grouped_bias_add_grad,
    "swiglu": _swiglu,
    "swiglu_grad": _swiglu_grad,
    "unfold": _unfold,
    "unfold_grad": _unfold_grad,
    "cdist": _cdist,
    "cdist_backward": _cdist_backward,
}
