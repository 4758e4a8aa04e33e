"""SwiGLU, on one packed tensor or on two."""

import torch
from torch import Tensor

from gradkit._arguments import integer
from gradkit.torch._gate_operations import SILU_MUL, SWIGLU
from gradkit.torch._gated import on_halves, on_packed
from gradkit.torch._tensors import check_dense, fx_node, is_fx_proxy


def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    """`A * sigmoid(A) * B`, where A and B are the first and second half of `x` along `dim`."""
    if is_fx_proxy(x):
        return fx_node(swiglu, x, dim)
    check_dense("swiglu", "x", x)
    return on_packed(SWIGLU, x, integer("swiglu", "dim", dim))


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up` for two tensors of one shape. Autocast promotes them to the wider type."""
    if is_fx_proxy(gate, up):
        return fx_node(silu_mul, gate, up)
    check_dense("silu_mul", "gate", gate)
    check_dense("silu_mul", "up", up)
    return on_halves(SILU_MUL, gate, up)


class SwiGLU(torch.nn.Module):
    """`swiglu` as a module, in the manner of `torch.nn.GLU`. It has no parameters."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = integer("SwiGLU", "dim", dim)

    def forward(self, x: Tensor) -> Tensor:
        return swiglu(x, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"
