"""Exported programs name these schemas: an argument may be added only with a default."""

import pytest
import torch

import gradkit.torch  # noqa: F401
from gradkit import _native

GRADIENT = "(Tensor grad, Tensor x1, Tensor x2, Tensor? cdist, float p, bool squared=False)"
CLOUDS = "Tensor x1, Tensor x2, Tensor? lengths1, Tensor? lengths2"
WINDOW = "SymInt[] kernel_size, SymInt[] dilation, SymInt[] padding, SymInt[] stride"
SOFT = "Tensor eps, float p, bool squared, bool unrounded)"
SOFT_GRADIENT = (
    "float p, bool squared, bool of_x1, bool of_x2, bool of_weights, bool of_eps)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
GATE = "int activation, float alpha, float limit, float offset"
SCHEMAS = {
    "softmin": f"(Tensor x1, Tensor x2, Tensor? bias, {SOFT} -> (Tensor, Tensor, Tensor)",
    "softmin_backward": "(Tensor x1, Tensor x2, Tensor bias, Tensor eps, Tensor grad, "
    f"Tensor least, Tensor total, {SOFT_GRADIENT}",
    "kernel_sum": f"(Tensor x1, Tensor x2, Tensor v, {SOFT} -> Tensor",
    "kernel_sum_backward": "(Tensor x1, Tensor x2, Tensor v, Tensor eps, Tensor grad, "
    f"{SOFT_GRADIENT}",
    "cdist": "(Tensor x1, Tensor x2, float p, bool wide, bool squared=False) -> Tensor",
    "cdist_backward": f"{GRADIENT} -> Tensor",
    "cdist_backward_both": f"{GRADIENT} -> (Tensor, Tensor)",
    "chamfer": f"({CLOUDS}, float p, bool squared) -> (Tensor, Tensor, Tensor)",
    "col2im": f"(Tensor columns, SymInt[] output_size, {WINDOW}) -> Tensor",
    "im2col": f"(Tensor x, {WINDOW}) -> Tensor",
    "knn": f"({CLOUDS}, SymInt k, float p, bool squared, bool exclude_self, bool unrounded)"
    " -> (Tensor, Tensor)",
    "knn_backward": "(Tensor points, Tensor others, Tensor grad, Tensor distances, Tensor indices, "
    "float p, bool squared, bool of_neighbours, bool unrounded) -> Tensor",
    "gated": f"(Tensor x, int dim, {GATE}, bool interleaved) -> Tensor",
    "gated_grad": f"(Tensor y_grad, Tensor x, int dim, {GATE}, bool interleaved) -> Tensor",
    "gated_mul": f"(Tensor gate, Tensor up, {GATE}) -> Tensor",
    "gated_mul_grad": f"(Tensor y_grad, Tensor gate, Tensor up, {GATE}) -> (Tensor, Tensor)",
    "grouped_bias_add": (
        "(Tensor x, Tensor bias, Tensor? group_idx, bool counts, bool padded) -> Tensor"
    ),
    "grouped_bias_add_grad": (
        "(Tensor grad_y, Tensor? group_idx, bool counts, bool padded) -> Tensor"
    ),
    "silu_mul": "(Tensor gate, Tensor up) -> Tensor",
    "silu_mul_grad": "(Tensor y_grad, Tensor gate, Tensor up) -> (Tensor, Tensor)",
    "swiglu": "(Tensor x, int dim) -> Tensor",
    "swiglu_grad": "(Tensor y_grad, Tensor x, int dim) -> Tensor",
    "unfold": "(Tensor(a) x, int dim, int size, int step) -> Tensor(a)",
    "unfold_grad": "(Tensor grad_out, SymInt[] input_sizes, int dim, int size, int step) -> Tensor",
}


@pytest.mark.parametrize("name", _native.operators)
def test_the_schema_is_the_stored_one(name):
    schema = getattr(torch.ops.gradkit, name).default._schema
    assert str(schema) == f"gradkit::{name}{SCHEMAS[name]}"
