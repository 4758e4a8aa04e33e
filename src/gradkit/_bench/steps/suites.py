"""The rows of whole steps, with their shapes and targets."""

from dataclasses import replace
from typing import Any

from gradkit._bench.rows import AnyRow, RowOf
from gradkit._bench.steps.clouds import Arrangement
from gradkit._bench.steps.gates import Experts, Gating
from gradkit._bench.steps.searches import Chamfer, Knn
from gradkit._bench.steps.step import Step
from gradkit._bench.steps.sums import KernelSum, Sinkhorn, Softmin
from gradkit._bench.steps.windows import Col2im, Convolution, Im2col, Strips


def _race(name: str, step: Step, target: float | None) -> AnyRow:
    return RowOf(
        name,
        step,
        target,
        method="whole_step",
        processes=("recycling", "default"),
        memory_method="step_memory",
    )


_MAPS, _PHOTOS = (8, 64, 56, 56), (32, 3, 224, 224)
# These only have to beat PyTorch's own kernels.
_OTHER_WINDOWS: dict[str, tuple[Any, ...]] = {
    "dilated": (_MAPS, 3, 2, 2),
    "7x7, stride 4": (_PHOTOS, 7, 1, 3, 4),
    "16x16, stride 16": (_PHOTOS, 16, 1, 0, 16),
}

STEPS = [
    _race("Chamfer, small clouds", Chamfer(2048, 2048, 3, batch=(8,)), 4),
    _race("Chamfer, medium clouds", Chamfer(16384, 16384, 3), 4),
    _race("Chamfer, large clouds", Chamfer(131072, 131072, 3), 5),
    _race("knn graph, k = 20", Knn(1024, 1024, 64, 20, batch=(8,), arrangement="one cloud"), 6),
    _race("knn, k = 10, p = 2", Knn(2048, 32768, 128, 10), 2),
    _race("knn, k = 10, p = 1", Knn(512, 16384, 128, 10, p=1), 1.8),
    _race("knn, nearest code, k = 1", Knn(16384, 1024, 32), 1.5),
    _race("softmin, narrow", Softmin(4096, 4096, 3), 8),
    _race("softmin, wide", Softmin(4096, 4096, 64), 2.5),
    _race("Sinkhorn divergence, blur = 0.05", Sinkhorn(2048, 2048, 3, 0.05), 25),
    _race("kernel_sum, 1 column", KernelSum(8192, 8192, 3), 8),
    _race("kernel_sum, 8 columns", KernelSum(8192, 8192, 16, 8), 5),
    _race("windows: im2col", Im2col(_MAPS, 3, padding=1, compilers=True), 3),
    _race("windows: col2im", Col2im(_MAPS, 3, padding=1, compilers=True), 3),
    _race("windows: F.unfold and a matmul, patched", Convolution(_MAPS, 3, padding=1), 1.5),
    _race("windows: Tensor.unfold, patched", Strips(_PHOTOS, 16, stride=16), 1.5),
    *(
        RowOf(f"windows: {name}", step, 1, method="whole_step")
        for name, step in {
            "im2col, channels last": Im2col(_MAPS, 3, padding=1, turned=True),
            "col2im, transposed": Col2im(_MAPS, 3, padding=1, turned=True),
            **{f"im2col, {name}": Im2col(*sizes) for name, sizes in _OTHER_WINDOWS.items()},
            **{f"col2im, {name}": Col2im(*sizes) for name, sizes in _OTHER_WINDOWS.items()},
        }.items()
    ),
]

_GATES = {
    "tanh GELU": Gating(2048, 5632, activation="gelu_tanh"),
    "erf GELU": Gating(2048, 5632, activation="gelu"),
    "gpt-oss": Gating(2048, 5632, alpha=1.702, limit=7, offset=1, interleaved=True),
}
# Each block, its target for time, and that for the percentage of saved memory that goes.
_BLOCKS = {
    "gpt-oss": (Experts("gpt_oss", 2048, 720, 720, 32, 4), 1.4, 45),
    "Qwen3-MoE": (Experts("qwen3_moe", 2048, 512, 192, 64, 8), 1.25, 28),
    # Qwen3-30B-A3B's width, and its rows for each expert at 4096 tokens, with 16 of its experts.
    "Qwen3-MoE at full width": (Experts("qwen3_moe", 512, 2048, 768, 16, 8), None, None),
}
STEPS += [
    *(
        RowOf(
            f"gated, {name}",
            replace(gate, dtype=dtype, tolerance=tolerance),
            1.3,
            method="whole_step",
        )
        for name, gate in _GATES.items()
        for dtype, tolerance in (("float32", 1e-5), ("bfloat16", 4e-3))
    ),
    *(
        RowOf(f"experts, {name}", block, target, method="whole_step")
        for name, (block, target, _) in _BLOCKS.items()
    ),
    *(
        RowOf(f"experts, {name}, saved memory", block, target, method="saved_memory")
        for name, (block, _, target) in _BLOCKS.items()
    ),
]

# Ordinary data shows what each shortcut gains.
_ARRANGEMENTS: tuple[Arrangement, ...] = (
    "normal",
    "far clusters",
    "all equal",
    "blob in a sphere",
    "one outlier",
)
_SHORTCUTS = {
    "product screen, k = 10": Knn(960, 4096, 128, 10),
    "boxes, k = 1": Knn(8192, 8192, 3),
    "boxes, k = 16": Knn(8192, 8192, 3, 16),
    # So few queries have the least time to repay the tree.
    "boxes, few queries": Knn(600, 131072, 3),
}

SEARCHES: list[AnyRow] = [
    *(
        RowOf(f"{name}, {data}", replace(knn, arrangement=data), at_most=2, method="against_plain")
        for name, knn in _SHORTCUTS.items()
        for data in _ARRANGEMENTS
    ),
    *(
        RowOf(f"{name}, two threads", knn, 1.5, method="search_threads")
        for name, knn in {
            "one to a million, narrow": Knn(1, 1_000_000, 3, 10),
            "one to a million, wide": Knn(1, 1_000_000, 32, 10),
            "a million to a hundred, narrow": Knn(1_000_000, 100, 3),
            "a million to a hundred, wide": Knn(1_000_000, 100, 32),
        }.items()
    ),
]
