"""Differentiable PyTorch functions whose backward runs gradkit's kernels."""

from gradkit.torch._cdist import cdist
from gradkit.torch._columns import col2im, im2col
from gradkit.torch._gated import Gated, gated, gated_mul
from gradkit.torch._grouped_bias import grouped_bias_add
from gradkit.torch._model_report import ModelReport, model_report
from gradkit.torch._nearest import chamfer, knn
from gradkit.torch._patch import CallCounts, Patch, patch, unpatch
from gradkit.torch._patch_model import patch_model
from gradkit.torch._soft import kernel_sum, softmin
from gradkit.torch._swiglu import SwiGLU, silu_mul, swiglu
from gradkit.torch._unfold import unfold

__all__ = [
    "CallCounts",
    "Gated",
    "ModelReport",
    "Patch",
    "SwiGLU",
    "cdist",
    "chamfer",
    "col2im",
    "gated",
    "gated_mul",
    "grouped_bias_add",
    "im2col",
    "kernel_sum",
    "knn",
    "model_report",
    "patch",
    "patch_model",
    "silu_mul",
    "softmin",
    "swiglu",
    "unfold",
    "unpatch",
]
