"""Forward mode, transposes and higher derivatives."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_calls import CALLS, arguments, every_call

import gradkit
import gradkit.jax as gk
from support import assert_same_bits, normal

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)


def along_a_plane(function, shapes):
    """A number that depends on two others through all of the function's arguments."""
    origins, directions = arguments(shapes), arguments(shapes, (3,))

    def loss(t):
        pairs = zip(origins, directions, strict=True)
        return jnp.sin(function(*[x + t[0] * d[1] + t[1] * d[2] for x, d in pairs])).sum()

    return loss


def differences(function, t, step=1e-6):
    moves = np.eye(2) * step
    return np.stack([(function(t + move) - function(t - move)) / (2 * step) for move in moves])


def check_second_order(function, shapes, inner):
    """The first derivative in both modes, and both modes over `inner`."""
    loss, modes = along_a_plane(function, shapes), (jax.jacfwd, jax.jacrev)

    @jax.jit
    def everything(t):
        return loss(t), [mode(loss)(t) for mode in modes], [mode(inner(loss))(t) for mode in modes]

    with jax.enable_x64(True):
        t = np.zeros(2)
        _, gradients, hessians = everything(t)
        for gradient in gradients:
            assert_close(gradient, differences(lambda t: np.asarray(everything(t)[0]), t))
        for hessian in hessians:
            assert_close(hessian, differences(lambda t: np.asarray(everything(t)[1][1]), t))


EITHER_MODE = [jax.grad, pytest.param(jax.jacfwd, marks=pytest.mark.slow)]


@pytest.mark.parametrize("inner", EITHER_MODE)
@every_call
def test_every_mix_of_two_modes_matches_finite_differences(function, shapes, inner):
    check_second_order(function, shapes, inner)


@pytest.mark.slow
@pytest.mark.parametrize("inner", EITHER_MODE)
@pytest.mark.parametrize("p", [0, 0.5, 1, 1.5, math.inf])
def test_other_orders_of_cdist_match_finite_differences(p, inner):
    check_second_order(partial(gk.cdist, p=p), [(2, 1, 4, 3), (3, 5, 3)], inner)


@pytest.mark.parametrize("name", ["cdist", pytest.param("grouped", marks=pytest.mark.slow)])
def test_second_derivatives_pass_through_vmap_checkpoint_and_scan(name):
    function, (first, second) = CALLS[name]

    def wrapped(batch, shared):
        body = jax.checkpoint(
            lambda carry, _: (carry, jax.vmap(function, (0, None))(batch, shared))
        )
        return jax.lax.scan(body, 0, length=1)[1][0]

    def looped(batch, shared):
        return jnp.stack([function(element, shared) for element in batch])

    losses = [along_a_plane(f, [(2, *first), second]) for f in (wrapped, looped)]
    found, expected = (jax.jit(jax.hessian(loss))(jnp.zeros(2)) for loss in losses)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_third_derivative():
    """Of sqrt(x² + 16) at 3, it is -48 x / 5⁵."""
    distance = lambda x: gk.cdist(jnp.array([[x, 4.0]]), jnp.zeros((1, 2)))[0, 0]  # noqa: E731
    assert_close(jax.jit(jax.grad(jax.jacfwd(jax.grad(distance))))(3.0), -144 / 3125)


def hessians(p, differences):
    def distance(point):
        return gk.cdist(point[None], jnp.zeros((1, len(point)), point.dtype), p)[0, 0]

    both = lambda x: (jax.hessian(distance)(x), jax.jacrev(jax.jacfwd(distance))(x))  # noqa: E731
    return jax.jit(jax.vmap(both))(jnp.asarray(differences))


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, math.inf])
def test_higher_derivatives_at_zero_differences(p):
    """Equal points have none. Only p = 2 bends along a coordinate in which they are equal."""
    point = np.float32([0, 3, -4])
    expected = np.zeros((3, 3))
    if p in (0.5, 2):
        c = np.linalg.norm(point, p)
        ratios = np.abs(point[1:]) / c
        slope = np.sign(point[1:]) * ratios ** (p - 1)
        expected[1:, 1:] = (p - 1) / c * (np.diag(ratios ** (p - 2)) - np.outer(slope, slope))
        expected[0, 0] = 1 / c if p == 2 else 0
    # The Hessian scales inversely with the points, even where their squares leave float32's range.
    scales = np.float32([1, 1e-24, 1e24])[:, None]
    for found in hessians(p, np.concatenate([np.zeros_like(scales * point)[:1], scales * point])):
        assert not found[0].any()
        assert_close(found[1:] * scales[..., None], np.broadcast_to(expected, (3, 3, 3)))


def test_higher_derivatives_of_16_bit_points_are_found_in_float32():
    """float16 cannot hold these squares."""
    for found in hessians(2, np.float16([[300, 400]])):
        assert found.dtype == np.float16
        np.testing.assert_allclose(found[0], np.array([[16, -12], [-12, 9]]) / 12500, rtol=2e-3)


def test_the_gates_second_derivative_keeps_its_tails():
    gates = np.float32([-200, -30, 0, 30, 200])
    bend = jax.jit(jax.vmap(jax.grad(jax.grad(lambda a: gk.silu_mul(a, jnp.ones(()))))))(gates)
    tail = -28 * math.exp(-30)
    np.testing.assert_allclose(bend, [0, tail, 0.5, tail, 0], rtol=1e-5)


def test_linearize_gives_a_map_whose_transpose_runs_the_kernel():
    x1, x2 = arguments([(4, 5), (6, 5)])
    distances, linear = jax.linearize(lambda x1: gk.cdist(x1, x2), x1)
    step = normal(x1.shape, seed=3)
    expected = np.einsum("ijm,im->ij", x1[:, None] - x2, step) / distances
    assert_close(linear(step), expected)
    (gradient,) = jax.linear_transpose(linear, x1)(distances)
    assert_same_bits(gradient, gradkit.cdist_backward(distances, x1, x2, distances))


@pytest.mark.parametrize("name", ["unfold", "grouped", "grouped-dense"])
def test_a_linear_functions_transpose_is_its_pullback_and_back_again(name):
    function, shapes = CALLS[name]
    arrays = arguments(shapes, (2,))

    @jax.jit
    def both(*arrays):
        value, pullback = jax.vjp(jax.vmap(function), *arrays)
        transposed = jax.linear_transpose(jax.vmap(function), *arrays)
        twice = jax.linear_transpose(transposed, value)(arrays)
        return (*transposed(value), *twice), (*pullback(value), value)

    assert_same_bits(*both(*arrays))


def test_silu_mul_is_linear_in_up():
    gate, grad = arguments([(5,), (5,)])
    (found,) = jax.linear_transpose(partial(gk.silu_mul, gate), grad)(grad)
    assert_same_bits(found, gradkit.silu_mul_grad(grad, gate, grad)[1])


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("cdist", [(2, 4, 5), (2, 4, 6), (6, 5)]),
        ("swiglu-last", [(2, 4, 6)]),
        ("unfold", []),
        ("grouped-dense", []),
    ],
)
def test_reverse_mode_saves_only_what_the_kernels_read(name, saved):
    """Under a `vmap` of the first argument, which must not repeat the others."""
    function, shapes = CALLS[name]
    first, *shared = arguments([(2, *shapes[0]), *shapes[1:]])
    mapped = jax.vmap(function, (0, *[None] * len(shared)))
    pullback = jax.eval_shape(lambda *arrays: jax.vjp(mapped, *arrays)[1], first, *shared)
    sizes = [leaf.size for leaf in jax.tree.leaves(pullback)]
    assert sorted(sizes) == sorted(map(math.prod, saved))
