"""knn, chamfer and their gradients."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
import torch
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton_device import (
    checked,
    first_without_gpu,
    in_turn,
    needs_gpu,
    needs_interpreter,
    on_device,
    slow_without_gpu,
)

import gradkit
import gradkit.torch
from gradkit._frameworks import torch as torch_tensors
from gradkit._frameworks.torch import run
from gradkit._native import operators
from gradkit._triton import nearest, nearest_backward, pair_walk
from support import (
    ORDERS,
    TORCH_LAYOUTS,
    assert_same_bits,
    normal,
    relayout,
    run_python,
    to_numpy,
)
from support.nearest import assert_right_neighbours, chosen_gradient, nearest_cases

TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def search(x1, x2, *args, **keywords):
    found = gradkit.knn(on_device(x1), on_device(x2), *args, **keywords)
    return tuple(map(to_numpy, found))


def on_a_grid(shape, seed=0):
    """Points with many ties, whose distances are exact."""
    return np.round(2 * normal(shape, seed=seed))


def gradients(grad, x1, x2, found, p, squared=False):
    return [
        run(operators["knn_backward"], (*map(on_device, (*points, grad, *found)),), flags, None)[0]
        for points, flags in (((x1, x2), (p, squared)), ((x2, x1), (p, squared, True)))
    ]


def assert_near(results, expected, dtype):
    for result, exact in zip(results, expected, strict=True):
        assert result.dtype == getattr(torch, dtype)
        tolerance = TOLERANCES[dtype] * abs(exact).max(initial=0)
        np.testing.assert_allclose(to_numpy(result).astype(float), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("case", "dtype"), in_turn(nearest_cases("knn")), ids=str)
def test_neighbours_and_their_gradients(case, dtype):
    x1, x2, k, p = case.args(dtype)
    leaves = [on_device(x).requires_grad_() for x in (x1, x2)]
    found = gradkit.torch.knn(*leaves, k, p, **case.kwargs)
    assert_right_neighbours(found, x1, x2, k, p, **case.kwargs)
    grad = normal(found.indices.shape, dtype, 2)
    results = torch.autograd.grad(found.distances, leaves, on_device(grad))
    expected = chosen_gradient(grad, x1, x2, found.indices, p, "squared" in case.kwargs)
    assert_near(results, expected, dtype)


@pytest.mark.parametrize(("case", "dtype"), in_turn(nearest_cases("chamfer")), ids=str)
def test_chamfer(case, dtype):
    checked("chamfer", *case.args(dtype), **case.kwargs)


def test_chamfers_gradient_is_the_cpus():
    def of(place):
        leaves = [place(normal((2, n, 3), seed=n)).requires_grad_() for n in (5, 7)]
        loss = gradkit.torch.chamfer(*leaves, lengths1=[5, 2], lengths2=[3, 7]).sum()
        return torch.autograd.grad(loss, leaves)

    with mock.patch.object(torch_tensors, "_BACKEND", ""):
        expected = [grad.numpy() for grad in of(torch.from_numpy)]
    assert_near(of(on_device), expected, "float32")


@pytest.mark.parametrize("free_padding", [0, math.inf], ids=["fitted", "usual"])
@pytest.mark.parametrize("k", first_without_gpu(3, 1, 16, 17, 32, 33, 70))
def test_shares_and_walks_keep_ties_in_the_order_of_index(k, free_padding, monkeypatch):
    monkeypatch.setattr("gradkit._triton.layout.FREE_PADDING", free_padding)
    monkeypatch.setattr(nearest, "_POINTS_A_SLOT", 1)
    monkeypatch.setattr(nearest, "_MERGED_AT_ONCE", 8 if k < 16 else 64)
    monkeypatch.setattr(pair_walk, "_LEAST_STEPS", 1)
    x1, x2 = on_a_grid((2, 2, 2)), on_a_grid((600, 2), 1)
    keywords = {"squared": True, "lengths1": [2, 1], "lengths2": [600, 40]}
    assert_same_bits(search(x1, x2, k, **keywords), gradkit.knn(x1, x2, k, **keywords))


@needs_interpreter
def test_one_query_is_spread_over_programs(memory):
    x1, x2 = normal((1, 3)), normal((4200, 3), seed=1)
    assert_right_neighbours(search(x1, x2), x1, x2)
    assert memory.kernels == ["_nearest", "_merge"]


@pytest.mark.parametrize("k", first_without_gpu(33, 1, 70))
def test_self_is_left_out_in_every_tile(k):
    x = on_a_grid((70 if k != 33 else 34, 2))
    found = search(x, x, k, 1, exclude_self=True)
    assert_same_bits(found, gradkit.knn(x, x, k, 1, exclude_self=True))


@pytest.mark.parametrize("dtype", first_without_gpu("float32", "float64", "bfloat16"))
@pytest.mark.parametrize("k", [1, 6])
def test_nan_sorts_after_infinity_and_before_an_empty_slot(k, dtype):
    x2 = np.array([[math.nan], [math.inf], [2], [-math.nan], [-2]], dtype)
    distances, indices = search(np.array([[0], [math.nan]], dtype), x2, k)
    assert indices.tolist() == [[2, 4, 1, 0, 3, -1][:k], [0, 1, 2, 3, 4, -1][:k]]
    expected = [2, 2, math.inf, math.nan, math.nan, math.inf]
    np.testing.assert_array_equal(distances[0].astype(float), expected[:k])


@pytest.mark.parametrize("scale", first_without_gpu(1e-30, 1e30))
def test_distances_whose_squares_leave_the_range(scale):
    x1, x2 = (normal((n, 3), seed=n) * np.float32(scale) for n in (4, 9))
    assert_right_neighbours(search(x1, x2, 2), x1, x2, 2)


@pytest.mark.parametrize("layout", first_without_gpu(*TORCH_LAYOUTS[1:]))
def test_strided_tensors_and_int32_indices(layout):
    x1, x2 = (relayout(normal((2, 3, n, 5), seed=n), layout) for n in (4, 6))
    lengths = relayout(np.array([[6, 0, 3], [1, 6, 5]], np.int32), layout)
    found = [relayout(np.full((2, 3, 4, 2), 7, dtype), layout) for dtype in ("float32", "int32")]
    found = tuple(map(on_device, found))
    run(operators["knn"], (*map(on_device, (x1, x2, None, lengths)),), (2, 2.0), found)
    assert_right_neighbours(found, x1, x2, 2, lengths2=lengths)
    grad = relayout(normal((2, 3, 4, 2), seed=2), layout)
    expected = chosen_gradient(grad, x1, x2, found[1])
    assert_near(gradients(grad, x1, x2, found, 2.0), expected, "float32")


@pytest.mark.parametrize("width", first_without_gpu(3, 130))
def test_points_with_many_pairs_add_them_in_pieces(width, monkeypatch):
    """x1 is repeated, two neighbours are hubs, and whole pieces hold no pair."""
    monkeypatch.setattr(nearest_backward, "_LEAST_PIECE", 3)
    x1, x2 = normal((7, width)), normal((4, 2, 5, width), seed=1)
    x2[..., 2:, :] += 100
    found = gradkit.knn(x1, x2, 3, lengths2=[[5, 2], [0, 5], [5, 1], [5, 5]])
    grad = normal(found.indices.shape, seed=2)
    expected = chosen_gradient(grad, x1, x2, found.indices)
    assert_near(gradients(grad, x1, x2, found, 2.0), expected, "float32")


@slow_without_gpu
def test_a_hub_loses_no_small_terms():
    x1, x2 = np.ones((3000, 1), np.float32), np.zeros((1, 1), np.float32)
    grad = np.full((3000, 1), 2.0**-25, np.float32)
    grad[0] = 1
    _, hub = gradients(grad, x1, x2, gradkit.knn(x1, x2, squared=True), 2.0, True)
    assert hub.item() == pytest.approx(-2 * grad.sum(dtype=float), rel=2**-22)


@pytest.mark.parametrize("p", first_without_gpu(2.0, *(p for p in ORDERS if p != 2)))
def test_points_that_are_not_chosen_get_exactly_zero(p):
    x1 = np.array([[0, 0], [math.nan, 1]], np.float32)
    x2 = np.array([[3, 4], [math.inf, math.inf], [math.nan, 0]], np.float32)
    found = search(x1, x2, 1, p, lengths1=1)
    assert found[1].tolist() == [[0], [-1]]
    x1_grad, x2_grad = gradients(np.array([[1], [math.nan]], "f"), x1, x2, found, float(p))
    assert_same_bits((x1_grad[1], x2_grad[1:]), (np.zeros(2, "f"), np.zeros((2, 2), "f")))
    assert torch.equal(x1_grad[0], -x2_grad[0])


def test_an_index_that_names_no_point_is_no_pair():
    x = np.array([[0], [1]], np.float32)
    ones, indices = np.ones((2, 2), np.float32), np.array([[1, 2], [-2, 2**40]])
    results = gradients(ones, x, x, (ones, indices), 2.0)
    assert_near(results, np.array([[[-1], [0]], [[0], [1]]]), "float32")


@pytest.mark.parametrize("function", [gradkit.knn, gradkit.chamfer])
@pytest.mark.parametrize("name", ["lengths1", "lengths2"])
@pytest.mark.parametrize("bad", [-1, 5])
def test_lengths_on_the_host_get_the_cpus_errors(bad, name, function):
    x1, x2 = normal((2, 2, 3, 2)), normal((4, 2))
    keywords = {name: np.array([[0, 1], [bad, 9]], np.int32).T}
    with pytest.raises(ValueError, match=name) as on_the_cpu:
        function(x1, x2, **keywords)
    with pytest.raises(ValueError, match=name) as here:
        function(on_device(x1), on_device(x2), **keywords)
    assert str(here.value) == str(on_the_cpu.value)


@needs_interpreter
@pytest.mark.parametrize("name", ["lengths1", "lengths2"])
@pytest.mark.parametrize("bad", [-1, 4, 2**62])
def test_bad_lengths_on_the_device_fail_an_assertion_and_reach_no_memory(bad, name, monkeypatch):
    monkeypatch.setattr(nearest, "lengths_on_device", lambda *arguments: arguments[2])
    x, builder = torch.ones(3, 2), interpreter.interpreter_builder
    assert gradkit.chamfer(x, x, squared=True, **{name: torch.tensor(bad)}) == 0
    monkeypatch.setattr(builder, "options", dataclasses.replace(builder.options, debug=True))
    with pytest.raises(InterpreterError, match="gradkit: lengths1 or lengths2"):
        gradkit.knn(x, x, **{name: torch.tensor(bad)})


@needs_gpu
def test_a_bad_length_on_the_gpu_ends_the_context():
    printed = run_python("""
        import torch, gradkit
        x = torch.ones(5, 3, device="cuda")
        try:
            gradkit.knn(x, x, lengths2=torch.tensor(6, device="cuda"))
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(error)
    """)
    assert "device-side assert" in printed


@needs_gpu
@pytest.mark.parametrize(
    ("rows", "columns", "width", "k"),
    [(4096, 3000, 3, 1), (1000, 2000, 130, 20), (1, 300_000, 16, 100), (300_000, 8, 3, 2)],
)
def test_a_large_search_is_the_cpus_and_the_same_on_every_run(rows, columns, width, k):
    x1, x2, grad = on_a_grid((rows, width)), on_a_grid((columns, width), 1), normal((rows, k))
    expected = gradkit.knn(x1, x2, k, squared=True)
    first = gradients(grad, x1, x2, expected, 2.0, True)
    assert_near(first, chosen_gradient(grad, x1, x2, expected.indices, 2.0, True), "float32")
    for _ in range(20):
        assert_same_bits(search(x1, x2, k, squared=True), expected)
        assert_same_bits(gradients(grad, x1, x2, expected, 2.0, True), first)
