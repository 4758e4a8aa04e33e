"""The gates as models write them in PyTorch."""

import torch


def torch_gated_mul(gate, up, activation="silu", alpha=1.0, limit=None, offset=0.0):
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "silu":
        return gate * torch.sigmoid(alpha * gate) * (up + offset)
    form = "tanh" if activation == "gelu_tanh" else "none"
    return torch.nn.functional.gelu(gate, approximate=form) * (up + offset)


def torch_gated(x, dim=-1, interleaved=False, **kind):
    x = x.movedim(dim, 0)
    halves = (x[::2], x[1::2]) if interleaved else x.tensor_split(2)
    return torch_gated_mul(*halves, **kind).movedim(0, dim)
