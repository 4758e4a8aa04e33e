"""One of the two processes of test_torch_sharding.py: `sharded_checks.py RANK STORE`.

Prints a JSON object with each check's traceback, or null where it passed.
"""

import datetime
import functools
import itertools
import json
import math
import sys
import traceback

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close
from torch_cases import CASES, ONE_OF_EACH, randn, value_and_gradients

import gradkit.torch as gt


def spread(tensor, mesh, *placements):
    if placements == (Partial(),):
        share = tensor * (0.25 + 0.5 * mesh.get_local_rank())
        return DTensor.from_local(share, mesh, placements).requires_grad_()
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None).requires_grad_()


def compare(function, inputs, mesh, layouts, single=None):
    """Against one process. Returns the result's and the gradients' placements."""
    sharded = [spread(x, mesh, *layout) for x, layout in zip(inputs, layouts, strict=True)]
    result = function(*sharded)
    weights = randn(*result.shape, dtype=result.dtype, seed=99)
    found = (result, *torch.autograd.grad(result.full_tensor(), sharded, weights))
    expected = value_and_gradients(single or function, inputs)
    assert_close([x.full_tensor() for x in found], expected, msg=lambda text: f"{layouts}: {text}")
    return [x.placements for x in found]


def every_placement(mesh):
    for case in CASES:
        options = [[Replicate(), *map(Shard, range(len(shape)))] for shape in case.shapes]
        for placements in itertools.product(*options):
            compare(case.ours, case.inputs(), mesh, [[each] for each in placements])


def partial_inputs(mesh):
    for case in ONE_OF_EACH:
        compare(case.ours, case.inputs(), mesh, [[Partial()]] * len(case.shapes))


def reduced_axes_give_partial_sums_without_communication(mesh):
    rows, columns, whole, partial = (Shard(0),), (Shard(1),), (Replicate(),), (Partial(),)
    calls = [
        (gt.cdist, [(5, 3), (4, 3)], [rows, whole], [rows, rows, partial]),
        (gt.cdist, [(5, 3), (4, 3)], [whole, rows], [columns, partial, rows]),
        (lambda x: gt.im2col(x, 2), [(3, 2, 4, 4)], [rows], [rows, rows]),
        (lambda x: gt.col2im(x, [5], 2), [(3, 6, 4)], [rows], [rows, rows]),
        (gt.cdist, [(3, 5, 3), (4, 3)], [rows, whole], [rows, rows, partial]),
        (
            lambda a, b: gt.cdist(a, b, 1),
            [(5, 3), (4, 3)],
            [columns, columns],
            [partial, columns, columns],
        ),
        (
            lambda x, bias: gt.grouped_bias_add(x, bias, [1, 4, 5]),
            [(5, 3), (3, 3)],
            [rows, whole],
            [rows, rows, partial],
        ),
        (gt.grouped_bias_add, [(2, 5, 3), (2, 3)], [columns, whole], [columns, columns, partial]),
        (gt.silu_mul, [(2, 5), (2, 5)], [columns, columns], [columns] * 3),
        (
            functools.partial(gt.gated_mul, limit=0.5),
            [(2, 5), (2, 5)],
            [columns, columns],
            [columns] * 3,
        ),
        (
            functools.partial(gt.gated, dim=0, alpha=2, interleaved=True),
            [(4, 5)],
            [columns],
            [columns] * 2,
        ),
        (gt.swiglu, [(3, 4)], [rows], [rows] * 2),
        (lambda x: gt.unfold(x, 1, 2, 1), [(3, 4)], [rows], [rows] * 2),
    ]
    for function, shapes, layouts, expected in calls:
        inputs = [randn(*shape, seed=seed) for seed, shape in enumerate(shapes)]
        assert compare(function, inputs, mesh, layouts) == expected
        sharded = [spread(x, mesh, *layout) for x, layout in zip(inputs, layouts, strict=True)]
        with CommDebugMode() as communication:
            torch.autograd.grad(function(*sharded).sum(), sharded)
        assert communication.get_total_counts() == 0


def row_shards_of_every_grouping(mesh):
    for rows, ends in [(1, [0, 1]), (7, [7, 7]), (7, [0, 2]), (7, [4, 5]), (7, [0, 0])]:
        index = torch.tensor(ends, dtype=torch.int32)

        def add(x, bias, index=index, padded=ends[-1] < rows):
            return gt.grouped_bias_add(x, bias, index, padded=padded)

        sharded_index = distribute_tensor(index, mesh, [Shard(0)], src_data_rank=None)
        compare(
            lambda x, bias, index=sharded_index, add=add: add(x, bias, index),
            [randn(rows, 3), randn(2, 3, seed=1)],
            mesh,
            [[Shard(0)], [Replicate()]],
            single=add,
        )


def two_mesh_dimensions(mesh):
    for shape in [(2, 1), (1, 2)]:
        grid = init_device_mesh("cpu", shape)
        for case in ONE_OF_EACH:
            for first in ([Shard(0), Shard(0)], [Shard(1), Shard(0)]):
                layouts = [first, [Replicate(), Shard(0)]][: len(case.shapes)]
                compare(case.ours, case.inputs(), grid, layouts)


def errors_reach_every_rank(mesh):
    x, bias = spread(randn(6, 2), mesh, Shard(0)), spread(randn(2, 2), mesh, Replicate())
    for ends in ([5, 4], [2, 7], [2, 5]):
        with pytest.raises(ValueError, match="group_idx") as expected:
            gt.grouped_bias_add(randn(6, 2), randn(2, 2), ends)
        with pytest.raises(ValueError, match="group_idx") as raised:
            gt.grouped_bias_add(x, bias, ends)
        assert str(raised.value) == str(expected.value)
    with pytest.raises(TypeError, match="x2 is a plain tensor; expected a DTensor"):
        gt.cdist(x, randn(2, 2))
    with pytest.raises(ValueError, match=r"up has shape \(2, 2\); expected \(6, 2\)"):
        gt.silu_mul(x, bias)


def second_derivatives(mesh):
    def penalty_gradient(x1, x2):
        (slope,) = torch.autograd.grad(gt.cdist(x1, x2).square().sum(), x2, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x1)[0]

    x1, x2 = randn(5, 3, grad=True), randn(4, 3, seed=1, grad=True)
    sharded = spread(x1.detach(), mesh, Shard(0)), spread(x2.detach(), mesh, Replicate())
    if torch.__version__ < "2.12":
        with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.12"):
            penalty_gradient(*sharded)
        return
    assert_close(penalty_gradient(*sharded).full_tensor(), penalty_gradient(x1, x2))


def searches_exchange_candidates_and_never_points(mesh):
    x1, x2 = randn(2, 9, 3).round(), randn(2, 9, 3, seed=1).round()
    x2[0, 7] = math.nan
    options = {"lengths1": [9, 6], "lengths2": [9, 3], "exclude_self": True}
    expected = gt.knn(x1, x2, 4, **options)
    rows, whole = Shard(1), Replicate()
    for layouts, gathers in [((rows, whole), 0), ((whole, rows), 2), ((Shard(0), Shard(0)), 0)]:
        clouds = [spread(x, mesh, layout) for x, layout in zip((x1, x2), layouts, strict=True)]
        with CommDebugMode() as communication:
            found = gt.knn(*clouds, 4, **options)
            gradients = torch.autograd.grad(found.distances.sum(), clouds)
        # The candidates' distances and their indices.
        assert communication.get_total_counts() == gathers
        assert_close([x.full_tensor() for x in found], list(expected), rtol=0, atol=0)
        assert not gradients[1].full_tensor()[0, 7].any()
        with pytest.raises(ValueError, match="chamfer: lengths2 holds 10 for batch 1"):
            gt.chamfer(*clouds, lengths2=[9, 10])


def soft_sums_exchange_one_value_a_row(mesh):
    x1, x2, bias = randn(2, 5, 3), randn(2, 6, 3, seed=1), randn(2, 6, seed=2)
    # One rank has no column of the first batch, and neither has one of the second.
    bias[0, :3], bias[1], x2[0, 0] = -math.inf, -math.inf, math.nan
    layouts = [[Replicate()], [Shard(1)], [Shard(1)]]
    for eps in (0.5, 1e-12):
        compare(lambda a, b, c, eps=eps: gt.softmin(a, b, eps, c), [x1, x2, bias], mesh, layouts)
    a, b, c = (spread(x, mesh, *layout) for x, layout in zip((x1, x2, bias), layouts, strict=True))
    with CommDebugMode() as communication:
        torch.autograd.grad(gt.softmin(a, b, 0.5, c).sum(), (a, b, c))
        assert gt.kernel_sum(a, b, b, 0.5).placements == (Partial(),)
    assert communication.get_total_counts() == 1
    eps = torch.tensor(0.5, requires_grad=True)
    slopes = [
        torch.autograd.grad(gt.softmin(*x, eps, y)[0].sum(), eps)
        for *x, y in ((a, b, c), (x1, x2, bias))
    ]
    assert_close(*slopes)


def second_derivatives_with_either_cloud_sharded(mesh):
    def penalty_gradients(function, *clouds):
        slopes = torch.autograd.grad(function(*clouds).square().sum(), clouds, create_graph=True)
        whole = [x.full_tensor() if isinstance(x, DTensor) else x for x in slopes]
        return torch.autograd.grad(sum(x.square().sum() for x in whole), clouds)

    x1, x2 = randn(5, 3, grad=True), randn(4, 3, seed=1, grad=True)

    def check(function, layouts):
        clouds = [spread(x.detach(), mesh, each) for x, each in zip((x1, x2), layouts, strict=True)]
        if torch.__version__ < "2.12":
            with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.12"):
                penalty_gradients(function, *clouds)
        else:
            found = [x.full_tensor() for x in penalty_gradients(function, *clouds)]
            assert_close(found, penalty_gradients(function, x1, x2))

    for function in (
        gt.chamfer,
        lambda a, b: gt.knn(a, b, 3).distances,
        lambda a, b: gt.softmin(a, b, 0.5),
        lambda a, b: gt.kernel_sum(a, b, b, 0.5),
    ):
        check(function, (Shard(0), Replicate()))
        check(function, (Replicate(), Shard(0)))
    check(functools.partial(gt.cdist, squared=True), (Shard(1), Shard(1)))


def compiled(mesh):
    def layer(x, bias, ends):
        hidden = gt.swiglu(gt.grouped_bias_add(x, bias, ends))
        return gt.cdist(gt.silu_mul(hidden, hidden), bias[:, :2]), gt.unfold(x, 1, 2, 1)

    def loss_of(layer, ends):
        return lambda x, bias: sum(
            part.sum(-1).sum() for part in layer(x, bias, torch.tensor(ends))
        )

    graph = torch.compile(layer, fullgraph=True, backend="aot_eager")
    inputs, layouts = [randn(6, 4), randn(2, 4, seed=1)], [[Shard(0)], [Replicate()]]
    compare(loss_of(graph, [2, 6]), inputs, mesh, layouts, single=loss_of(layer, [2, 6]))
    with pytest.raises(ValueError, match="group_idx"):
        compare(loss_of(graph, [2, 7]), inputs, mesh, layouts)


def patched(mesh):
    with gt.patch() as patch:
        compare(torch.cdist, [randn(5, 3), randn(4, 3, seed=1)], mesh, [[Shard(0)], [Replicate()]])
    assert patch.counts["cdist"] == gt.CallCounts(gradkit=2, pytorch=0)
    with gt.patch():
        placements = compare(torch.nn.Unfold(2), [randn(3, 2, 4, 4)], mesh, [[Shard(0)]])
    assert placements == [(Shard(0),)] * 2


CHECKS = [
    every_placement,
    partial_inputs,
    reduced_axes_give_partial_sums_without_communication,
    row_shards_of_every_grouping,
    two_mesh_dimensions,
    errors_reach_every_rank,
    second_derivatives,
    searches_exchange_candidates_and_never_points,
    soft_sums_exchange_one_value_a_row,
    second_derivatives_with_either_cloud_sharded,
    compiled,
    patched,
]


def main(rank, store):
    torch.set_num_threads(1)
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", patience, world_size=2, rank=int(rank))
    mesh = init_device_mesh("cpu", (2,))
    failures = {}
    for check in CHECKS:
        try:
            check(mesh)
            failures[check.__name__] = None
        except (Exception, pytest.fail.Exception):
            failures[check.__name__] = traceback.format_exc()
    dist.barrier()
    dist.destroy_process_group()
    print(json.dumps(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
