"""Other ways to search. Each finds indices without autograd, and then differentiates a gather.

Building an index is part of the step, since the points move in training.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from gradkit._bench.data import Array
from gradkit._bench.steps.step import Arrays, Peer, Run, compiled_step, jax_step, torch_step

# From (x1, x2, k), the distances to each row's k nearest, differentiable in both clouds.
Nearest: TypeAlias = Callable[[Any, Any, int], Any]
# From (x1, x2, k, p), their indices, for one pair of clouds.
_Finder: TypeAlias = Callable[[Tensor, Tensor, int, float], Any]

# With more coordinates a tree visits nearly every point, and with fewer a product gains nothing.
_MOST_NARROW_WIDTH = 16
# One chunk of the matrix stays in the cache.
_CHUNK_PAIRS = 1 << 22


class _Metric(Protocol):
    @property
    def p(self) -> float: ...
    def measure(self, differences: Any) -> Any: ...


def distances_to(metric: _Metric, indices: Array | Tensor, x1: Tensor, x2: Tensor) -> Any:
    """`indices` (..., P, k) count within each batch of x2."""
    *batch, count, width = x2.shape
    starts = count * torch.arange(math.prod(batch), device=x2.device).view(*batch, 1, 1)
    chosen = x2.view(-1, width).index_select(0, (torch.as_tensor(indices) + starts).flatten())
    return metric.measure(x1.unsqueeze(-2) - chosen.view(*indices.shape, width))


def _nearest(metric: _Metric, find: _Finder, x1: Tensor, x2: Tensor, k: int) -> Any:
    clouds = (x.detach().view(-1, *x.shape[-2:]) for x in (x1, x2))
    found = [torch.as_tensor(find(a, b, k, metric.p)) for a, b in zip(*clouds, strict=True)]
    return distances_to(metric, torch.stack(found).view(*x1.shape[:-1], k), x1, x2)


def _smallest(matrix: Tensor, k: int) -> Tensor:
    return matrix.min(-1).indices if k == 1 else matrix.topk(k, largest=False).indices


def _cdist(x1: Tensor, x2: Tensor, k: int, p: float) -> Tensor:
    return _smallest(torch.cdist(x1, x2, p), k)


def _chunked_addmm(x1: Tensor, x2: Tensor, k: int, p: float) -> Tensor:
    squares = (x2 * x2).sum(1)
    chunks = x1.split(max(1, _CHUNK_PAIRS // len(x2)))
    return torch.cat([_smallest(torch.addmm(squares, rows, x2.T, alpha=-2), k) for rows in chunks])


def _pykdtree(x1: Tensor, x2: Tensor, k: int, p: float) -> Any:
    from pykdtree.kdtree import KDTree

    return KDTree(x2.numpy()).query(x1.numpy(), k, sqr_dists=True)[1].astype(np.int64)


def _scipy(x1: Tensor, x2: Tensor, k: int, p: float) -> Any:
    from scipy.spatial import cKDTree

    tree = cKDTree(x2.numpy(), balanced_tree=False, compact_nodes=False)
    return tree.query(x1.numpy(), k, p=p, workers=torch.get_num_threads())[1]


def _faiss(x1: Tensor, x2: Tensor, k: int, p: float) -> Any:
    import faiss

    return faiss.knn(x1.numpy(), x2.numpy(), k, faiss.METRIC_L2 if p == 2 else faiss.METRIC_L1)[1]


def _sklearn(x1: Tensor, x2: Tensor, k: int, p: float) -> Any:
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(n_neighbors=k, p=p, n_jobs=torch.get_num_threads()).fit(x2.numpy())
    return index.kneighbors(x1.numpy(), return_distance=False)


def _keops(x1: Tensor, x2: Tensor, k: int, p: float) -> Any:
    from pykeops.torch import LazyTensor

    differences = LazyTensor(x1[:, None]) - LazyTensor(x2[None])
    matrix = (differences**2 if p == 2 else differences.abs()).sum(-1)
    return (matrix.argmin(dim=1) if k == 1 else matrix.argKmin(k, dim=1)).long()


def _nearest_to_compile(metric: _Metric, x1: Tensor, x2: Tensor, k: int) -> Any:
    """For k = 1. The compiler fuses the search into one loop, with no matrix."""
    matrix = metric.measure(x1.detach().unsqueeze(-2) - x2.detach().unsqueeze(-3))
    return distances_to(metric, matrix.argmin(-1, keepdim=True), x1, x2)


def _nearest_in_jax(metric: _Metric, by_matmul: bool, x1: Any, x2: Any, k: int) -> Any:
    import jax
    import jax.numpy as jnp

    a, b = jax.lax.stop_gradient((x1, x2))
    if by_matmul:
        matrix = (b * b).sum(-1)[..., None, :] - 2 * a @ b.mT
    else:
        matrix = metric.measure(a[..., :, None, :] - b[..., None, :, :])
    indices = matrix.argmin(-1, keepdims=True) if k == 1 else jax.lax.top_k(-matrix, k)[1]
    chosen = jnp.take_along_axis(x2[..., None, :, :], indices[..., None], -2, mode="clip")
    return metric.measure(x1[..., None, :] - chosen)


def peers(
    metric: _Metric,
    pairs: int,
    forward: Callable[[Nearest, Any, Any], Any],
    clouds: Arrays,
    grad: Array | None = None,
) -> list[Peer]:
    """For a step that compares `pairs` pairs of points, at p = 1 or 2."""
    width, euclidean = clouds[0].shape[-1], metric.p == 2
    narrow = width <= _MOST_NARROW_WIDTH
    direct, product = pairs * (width + 16) * 2e-10, pairs * (width + 100) * 2e-11
    brute, matrix = product if euclidean else direct, 8 * pairs

    def step(make: Callable[..., Run], nearest: Nearest) -> Callable[[], Run]:
        return partial(make, partial(forward, nearest), clouds, grad)

    def finding(find: _Finder) -> Callable[[], Run]:
        return step(torch_step, partial(_nearest, metric, find))

    def in_jax(by_matmul: bool) -> Callable[[], Run]:
        return step(jax_step, partial(_nearest_in_jax, metric, by_matmul))

    found = [
        Peer("torch.cdist", "eager", finding(_cdist), 2 * brute, matrix),
        Peer("faiss", "faiss", finding(_faiss), brute),
        Peer("scikit-learn", "sklearn", finding(_sklearn), 0 if narrow else brute),
        Peer("KeOps", "keops", finding(_keops), direct),
    ]
    if euclidean:
        found.append(Peer("chunked addmm", "eager", finding(_chunked_addmm), product))
        found.append(Peer("JAX matmul form", "jax", in_jax(True), product, matrix))
    if narrow or not euclidean:
        found.append(Peer("JAX", "jax", in_jax(False), direct, matrix))
    if narrow:
        found.append(Peer("SciPy cKDTree", "scipy", finding(_scipy)))
    if narrow and euclidean:
        found.append(Peer("pykdtree", "pykdtree", finding(_pykdtree)))
    if narrow and (grad is None or grad.shape[-1] == 1):
        fused = step(compiled_step, partial(_nearest_to_compile, metric))
        found.append(Peer("torch.compile", "compiled", fused, 2 * direct))
    return found
