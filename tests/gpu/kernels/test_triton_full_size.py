"""Shapes that fill a GPU, and so get the largest tiles, several launches and every race."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from triton_device import needs_gpu, on_device

import gradkit
from gradkit._bench.checking import Checker
from gradkit._bench.problems import Cdist, Grouped, SwiGlu, Unfold
from support import ORDERS, normal

pytestmark = needs_gpu

PROBLEMS = [
    Grouped((16384, 2880), 32, dtype="bfloat16"),
    Grouped((16381, 1001), 31),
    Grouped((16384, 1000), 5, transposed=True),
    Grouped((131072, 200), 5000, dtype="float16"),
    Grouped((3_000_000, 6), 3, dtype="float64"),
    Grouped((7, 3001, 264)),
    Grouped((16384, 1000), 300, dtype="bfloat16", forward=True),
    SwiGlu(2047, 2 * 1000, dtype="bfloat16"),
    SwiGlu(2047, 2 * 1001, transposed=True),
    Unfold((32, 160_000), size=400, step=160, dtype="bfloat16"),
    Unfold((31, 16_001), size=399, step=7),
    Unfold((32, 512, 512), size=16, step=8),
    Unfold((512, 4102), size=12, step=4),
    *(Cdist(1100, 1030, 130, p, forward=forward) for p in ORDERS[1:] for forward in (False, True)),
    *(
        Cdist(rows, columns, width, p, dtype=dtype, forward=forward)
        for rows, columns, width, p, dtype in [
            (1024, 1024, 128, 1, "bfloat16"),
            (1024, 1024, 128, 1, "float64"),
            (1024, 512, 64, 1.7, "float64"),
            (4096, 2048, 3, 2, "float32"),
            (2048, 2048, 16, math.inf, "float32"),
            (2, 300_000, 16, 2, "float32"),
            (300_000, 2, 16, 3, "float16"),
        ]
        for forward in (False, True)
    ),
]


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_within_the_bound_and_the_same_on_every_run(problem):
    call = problem.call()
    on_gpu = replace(call, arrays=tuple(map(on_device, call.arrays)))
    first = on_gpu()
    Checker(call, problem).require_exact(first)
    out = torch.empty_like(first)
    for _ in range(20):
        assert torch.equal(on_gpu(out.fill_(math.nan)), first)


def test_a_second_launch_waits_for_the_first():
    """The partial sums' memory is reused, so adding them too soon would give the last call's."""
    rows, ends = torch.ones(100_000, 512, device="cuda"), torch.tensor([10, 100_000], device="cuda")
    inputs = [rows * value for value in range(1, 5)]
    sums = torch.stack([gradkit.grouped_bias_add_grad(inputs[n % 4], ends) for n in range(100)])
    expected = np.outer(np.arange(100) % 4 + 1, [10, 99_990])
    assert (sums.cpu().numpy() == expected[:, :, None]).all()


def test_two_launches_in_a_graph():
    rows, ends = on_device(normal((50_000, 256))), on_device(np.array([700, 50_000]))
    expected, graph = gradkit.grouped_bias_add_grad(rows, ends), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = gradkit.grouped_bias_add_grad(rows, ends)
    rows *= 2
    graph.replay()
    assert torch.equal(result, 2 * expected)
