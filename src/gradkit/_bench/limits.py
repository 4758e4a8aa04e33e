"""What the hardware allows a call: several ways to stream its bytes, or to do a matmul its size.

The fastest of them counts. Streams read the call's own inputs and write its own result, so they
meet the same caches and pages.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

import gradkit
from gradkit._bench.data import Array, normal
from gradkit._bench.problems import Cdist

_Runs: TypeAlias = dict[str, Callable[[], Any]]

# A matrix-vector product reads several rows at once, which draws more bandwidth from some CPUs
# than one stream does. Rows of several pages keep the streams apart and the vector in cache.
_ROW = 10_000


def matmuls(problem: Cdist, *, with_torch: bool) -> _Runs:
    """A float32 product of the same P, Q and M: (P, M)(M, Q) forward, (P, Q)(Q, M) backward."""
    inner, outer = problem.columns, problem.width
    if problem.forward:
        inner, outer = outer, inner
    a = normal(0, (*problem.batch, problem.rows, inner), "float32")
    b = normal(1, (*problem.batch, inner, outer), "float32")
    out = a @ b
    runs: _Runs = {"NumPy matmul": partial(np.matmul, a, b, out=out)}
    if with_torch:
        import torch

        tensors = torch.from_numpy(a), torch.from_numpy(b)
        runs["PyTorch matmul"] = partial(torch.matmul, *tensors, out=torch.from_numpy(out))
    return runs


def streams(inputs: tuple[Array, ...], out: Array, *, with_torch: bool) -> _Runs:
    """Read each input byte and write each result byte once: a copy, then a read of the rest."""
    copies, reads = _split(inputs, out)
    runs: _Runs = {
        "NumPy stream": _on_threads(copies, reads, lambda words: words.max(initial=0)),
        "BLAS stream": _blas_stream(copies, reads),
    }
    if with_torch:
        runs |= _torch_streams(copies, reads)
    return runs


def _words(array: Array) -> Array:
    raw = array.reshape(-1).view(np.uint8)
    return raw[: raw.size // 4 * 4].view(np.int32)


def _split(inputs: tuple[Array, ...], out: Array) -> tuple[list[tuple[Array, Array]], list[Array]]:
    """The (target, source) pairs to copy, and what is left to read."""
    target = _words(out)
    copies, reads = [], []
    for source in sorted(map(_words, inputs), key=len, reverse=True):
        count = min(len(source), len(target))
        if count:
            copies.append((target[:count], source[:count]))
        if count < len(source):
            reads.append(source[count:])
        target = target[count:]
    return copies, reads


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(gradkit.get_num_threads())


def _on_threads(
    copies: list[tuple[Array, Array]], reads: list[Array], read: Callable[[Array], Any]
) -> Callable[[], None]:
    threads = gradkit.get_num_threads()

    def work(thread: int) -> None:
        def share(words: Array) -> Array:
            length = math.ceil(len(words) / threads)
            return words[thread * length : (thread + 1) * length]

        for target, source in copies:
            np.copyto(share(target), share(source))
        for source in reads:
            read(share(source))

    def run() -> None:
        others = [_pool().submit(work, thread) for thread in range(1, threads)]
        work(0)
        for other in others:
            other.result()

    return run


def _blas_stream(copies: list[tuple[Array, Array]], reads: list[Array]) -> Callable[[], None]:
    copy = _on_threads(copies, [], len)
    zeros = np.zeros(_ROW, np.float32)
    matrices = [
        words[: len(words) // _ROW * _ROW].view(np.float32).reshape(-1, _ROW) for words in reads
    ]

    def run() -> None:
        if copies:
            copy()
        with np.errstate(all="ignore"):
            for matrix in matrices:
                matrix @ zeros

    return run


def _torch_streams(copies: list[tuple[Array, Array]], reads: list[Array]) -> _Runs:
    import torch

    pairs = [(torch.from_numpy(target), torch.from_numpy(source)) for target, source in copies]
    sources = [torch.from_numpy(words.view(np.float32)) for words in reads]
    halves = [
        source[: len(source) // 2 * 2].view(2, len(source) // 2).unbind() for source in sources
    ]

    def run(readers: list[Callable[[], Any]]) -> None:
        for target, source in pairs:
            target.copy_(source)
        for read in readers:
            read()

    return {
        "PyTorch stream": partial(run, [source.sum for source in sources]),
        "PyTorch double stream": partial(run, [partial(torch.dot, *pair) for pair in halves]),
    }
