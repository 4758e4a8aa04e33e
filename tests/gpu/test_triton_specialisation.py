"""Sizes that vary from step to step compile few kernels. Nothing is compiled here."""

import random

import pytest
import triton_calls as calls
from triton_compiler import specialisations

from gradkit._triton.launch import INTERPRETED

pytestmark = pytest.mark.skipif(INTERPRETED, reason="this process interprets Triton")

STEPS = 300
MOST_KERNELS = 10


def cdist(dtype, p, width, most_batches=1):
    def step(size):
        sizes = size(4096), size(4096), width, size(most_batches)
        return [build(dtype, p, *sizes) for build in (calls.cdist, calls.cdist_backward_both)]

    return step


def nearest(dtype, k, width, most_batches=1):
    def step(size):
        sizes = size(4096), size(65536), width, size(most_batches)
        searches = calls.knn, calls.queries_grad, calls.neighbours_grad
        made = [build(dtype, 2.0, k, *sizes) for build in searches]
        return [*made, calls.chamfer(dtype, 2.0, *sizes)] if k == 1 else made

    return step


def soft(dtype, channels, width, most_batches=1):
    def step(size):
        sizes = size(16384), size(65536), width, size(most_batches)
        softmins, sums = (
            (calls.softmin, calls.softmin_backward),
            (calls.kernel_sum, calls.kernel_sum_backward),
        )
        return [
            *(build(dtype, "squared", *sizes) for build in softmins),
            *(build(dtype, "squared", channels, *sizes) for build in sums),
        ]

    return step


def grouped(dtype, width):
    def step(size):
        sizes = size(65536), width, size(256)
        return calls.grouped(dtype, *sizes), calls.grouped_grad(dtype, *sizes)

    return step


def dense(size):
    sizes = size(64), size(2048), 1024
    return calls.dense("bfloat16", *sizes), calls.dense_grad("bfloat16", *sizes)


def swiglu(size):
    rows = size(16384)
    return calls.swiglu("bfloat16", rows), calls.swiglu_grad("bfloat16", rows)


def unfold(lines, length, window, step, *after):
    def one_step(size):
        shape = (size(lines), window - 1 + size(length), *after)
        return [calls.unfold_grad("float32", shape, 1, window, step)]

    return one_step


def images(size):
    shape = size(32), 64, 2 + size(224), 2 + size(224)
    return calls.im2col("float32", shape), calls.col2im("float32", shape)


# Each makes a training step's calls from a function that draws a size up to its argument.
WORKLOADS = {
    "cdist, Chamfer": cdist("float32", 2.0, 3, most_batches=32),
    "cdist, 16 wide": cdist("float32", 1.0, 16),
    "cdist, 128 wide": cdist("float32", 2.0, 128),
    "cdist, 768 wide": cdist("bfloat16", 2.0, 768),
    "nearest, Chamfer": nearest("float32", 1, 3, most_batches=32),
    "nearest, 128 wide": nearest("bfloat16", 20, 128),
    "soft, 3 wide": soft("float32", 1, 3, most_batches=8),
    "soft, 64 wide": soft("bfloat16", 8, 64),
    "grouped, experts": grouped("bfloat16", 2880),
    "grouped, narrow": grouped("float32", 30),
    "grouped, dense": dense,
    "SwiGLU": swiglu,
    "silu_mul, any shape": lambda size: [calls.silu_mul_grad("float16", size(4096), size(4096))],
    "unfold, audio": unfold(32, 160_000, 400, 160),
    "unfold, sliding": unfold(4096, 2048, 5, 1),
    "unfold, channels last": unfold(32, 2048, 16, 8, 64),
    "im2col and col2im": images,
}


@pytest.mark.parametrize("spread", ["uniform", "logarithmic"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_random_sizes_compile_few_kernels(name, spread):
    source = random.Random(0)

    def size(most):
        return source.randint(1, most) if spread == "uniform" else round(most ** source.random())

    steps = [WORKLOADS[name](size) for _ in range(STEPS)]
    for of_one_function in zip(*steps, strict=True):
        assert 0 < len(specialisations(of_one_function)) <= MOST_KERNELS
