"""What gradkit.torch's knn, chamfer and squares promise beyond the shared transforms."""

import io
import math

import pytest
import torch
from torch.testing import assert_close
from torch_cases import Calling, randn

import gradkit
import gradkit.torch as gt
from support import assert_same_bits, to_torch
from support.nearest import nearest_cases


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", nearest_cases(), ids=str)
def test_the_bits_of_the_top_level_function(case, dtype):
    args = case.args(dtype, lambda array: to_torch(array).requires_grad_())
    found = getattr(gt, case.name)(*args, **case.kwargs)
    assert_same_bits(found, case.run(case.args(dtype)))
    value = found.distances if case.name == "knn" else found
    for gradient, points in zip(torch.autograd.grad(value.sum(), args[:2]), args, strict=False):
        assert (gradient.shape, gradient.dtype) == (points.shape, points.dtype)
        assert gradient.isfinite().all()


@pytest.mark.parametrize(
    "square",
    [
        lambda a, b: gt.cdist(a, b, squared=True),
        lambda a, b: gt.knn(a, b, squared=True).distances,
        lambda a, b: gt.chamfer(a, b, squared=True) / 2,
    ],
)
@pytest.mark.parametrize(
    "hessian", [torch.func.hessian, lambda f: torch.func.jacrev(torch.func.grad(f))]
)
def test_a_gaussian_is_curved_at_equal_points(square, hessian):
    point = randn(1, 3)
    found = hessian(lambda x: torch.exp(-square(x, point) / 2).sum())(point)
    assert_close(found.view(3, 3), -torch.eye(3, dtype=point.dtype))


def test_a_point_at_infinity_that_is_not_chosen_spoils_nothing():
    x1 = torch.zeros(1, 2, requires_grad=True)
    x2 = torch.tensor([[3, 4], [math.inf, math.inf]], requires_grad=True)
    distance = gt.knn(x1, x2).distances.sum()
    slopes = torch.autograd.grad(distance, (x1, x2), create_graph=True)
    assert distance == 5
    assert_close(slopes, (torch.tensor([[-0.6, -0.8]]), torch.tensor([[0.6, 0.8], [0, 0]])))
    assert all(x.isfinite().all() for x in torch.autograd.grad(slopes[0][0, 0], (x1, x2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_chamfers_gradient_in_16_bits_is_rounded_once(dtype):
    """Each of the 70,000 terms is below float16's normal range, and they all go to one point."""
    x1 = torch.ones(70_000, 1, dtype=dtype)
    x2 = torch.zeros(1, 1, dtype=dtype, requires_grad=True)
    gt.chamfer(x1, x2).backward()
    assert x2.grad.item() == -2


def test_the_bits_of_a_step_do_not_depend_on_the_threads():
    clouds = [randn(2, 3000, 3, dtype=torch.float32, seed=seed, grad=True) for seed in (0, 1)]
    before, steps = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            loss = gt.chamfer(*clouds).sum() + gt.knn(*clouds, 5).distances[0, 0, 0]
            steps.append((loss, *torch.autograd.grad(loss, clouds)))
    finally:
        torch.set_num_threads(before)
    assert_same_bits(*steps)


@pytest.mark.parametrize("function", [lambda *x: gt.knn(*x, 2).distances, gt.chamfer])
def test_autocast_widens_the_points(function):
    x1, x2 = randn(5, 3, dtype=torch.bfloat16), randn(4, 3, dtype=torch.float32)
    with torch.autocast("cpu"):
        assert_same_bits(function(x1, x2), function(x1.float(), x2))


def test_lengths_may_be_mapped():
    x1, x2, lengths = randn(4, 2), randn(6, 2, seed=1), torch.tensor([6, 0, 2])
    found = torch.vmap(lambda n: gt.knn(x1, x2, 3, lengths2=n))(lengths)
    assert_same_bits(found, gradkit.knn(x1.expand(3, 4, 2), x2, 3, lengths2=lengths))


def test_an_exported_search_takes_other_sizes_and_lengths():
    def step(x1, x2, lengths):
        return *gt.knn(x1, x2, 3, lengths2=lengths), gt.chamfer(x1, x2, lengths2=lengths)

    free = {1: torch.export.Dim.DYNAMIC}
    example = randn(2, 4, 3), randn(2, 6, 3, seed=1), torch.tensor([6, 5])
    program = torch.export.export(Calling(step), example, dynamic_shapes=((free, free, None),))
    torch.export.save(program, stored := io.BytesIO())
    other = randn(2, 9, 3), randn(2, 5, 3, seed=1), torch.tensor([2, 5])
    assert_same_bits(torch.export.load(stored).module()(*other), step(*other))


@pytest.mark.parametrize("function", [gt.knn, gt.chamfer])
def test_bad_lengths_are_named(function):
    x = randn(2, 4, 3)
    for lengths, error, message in [
        ([4, 5], ValueError, "lengths1 holds 5 for batch 1"),
        ([4, 1.0], TypeError, r"lengths1\[1\] is of type float"),
        ("44", TypeError, "lengths1 is of type str"),
        (torch.ones(2), TypeError, "lengths1 has dtype float32"),
        (torch.tensor([4]), ValueError, r"lengths1 has shape \(1,\); expected \(2,\)"),
    ]:
        with pytest.raises(error, match=f"{function.__name__}: {message}"):
            function(x, x, lengths1=lengths)


def half_of_the_points(x1, x2):
    return gt.knn(x1, x2, x2.shape[0] // 2)


def test_a_stored_program_returns_the_named_tuple_for_a_k_that_follows_a_size():
    # PyTorch 2.9 cannot check a guard on a size of `*inputs`.
    class Search(torch.nn.Module):
        def forward(self, x1, x2):
            return half_of_the_points(x1, x2)

    free = None, {0: torch.export.Dim.DYNAMIC}
    example, other = ((randn(4, 3), randn(count, 3, seed=1)) for count in (6, 10))
    program = torch.export.export(Search(), example, dynamic_shapes=free)
    torch.export.save(program, stored := io.BytesIO())
    found, expected = torch.export.load(stored).module()(*other), half_of_the_points(*other)
    assert_same_bits((found.distances, found.indices), tuple(expected))


def test_a_k_that_follows_a_size_compiles_nothing_again():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(half_of_the_points, fullgraph=True, dynamic=True, backend=backend)
    for count in (6, 10):
        clouds = randn(4, 3), randn(count, 3, seed=1)
        assert_same_bits(compiled(*clouds).indices, half_of_the_points(*clouds).indices)
    assert len(graphs) == 1
