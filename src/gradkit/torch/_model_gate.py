"""A patched model's gate. It takes every input that the model took, with or without a kernel."""

import math

import torch
from torch import Tensor, nn

from gradkit._gate import GELU, PLAIN_SILU, SILU, Gate
from gradkit._torch_private import is_exporting
from gradkit._torch_tensors import FLOAT_DTYPES
from gradkit.torch._gate_operations import GATED, GATED_MUL, SILU_MUL, SWIGLU, SiluMul
from gradkit.torch._gated import on_halves, on_packed
from gradkit.torch._tensors import is_sharded, takes_our_operators

DTYPES = tuple(FLOAT_DTYPES.values())
_DEVICES = ("cpu", "cuda", "meta")


def is_leaving_python() -> bool:
    """Whether the call is being recorded for a runtime that may not have gradkit."""
    return is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def has_kernels(tensor: Tensor) -> bool:
    return tensor.dtype in DTYPES and tensor.device.type in _DEVICES


def apply_gate(gate: Tensor, up: Tensor | None, kind: Gate, interleaved: bool) -> Tensor:
    """Without `up`, `gate` holds both halves of each row."""
    covered = not is_leaving_python() and _is_covered(gate)
    if up is None:
        if covered and gate.shape[-1] % 2 == 0:
            if kind == PLAIN_SILU and not interleaved:
                return on_packed(SWIGLU, gate, -1)
            return on_packed(GATED, gate, -1, *kind, interleaved)
        gate, up = (gate[..., ::2], gate[..., 1::2]) if interleaved else gate.chunk(2, -1)
    elif covered and _is_covered(up) and gate.shape == up.shape:
        if kind == PLAIN_SILU:
            return on_halves(SILU_MUL, *SiluMul.autocast(gate, up))
        return on_halves(GATED_MUL, *SiluMul.autocast(gate, up, *kind))
    return in_pytorch(gate, up, kind)


def in_pytorch(gate: Tensor, up: Tensor, kind: Gate) -> Tensor:
    """The gate as models write it."""
    activation, alpha, limit, offset = kind
    if limit < math.inf:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation != SILU:
        gate = nn.functional.gelu(gate, approximate="none" if activation == GELU else "tanh")
    else:
        gate = nn.functional.silu(gate) if alpha == 1 else gate * torch.sigmoid(gate * alpha)
    return gate * (up + offset if offset else up)


def _is_covered(tensor: Tensor) -> bool:
    return (
        isinstance(tensor, Tensor)
        and (takes_our_operators(tensor) or is_sharded(tensor))
        and has_kernels(tensor)
        # PyTorch's product keeps a layout such as channels-last, and a later `view` may need it.
        and tensor.stride()[-1:] == (1,)
    )
