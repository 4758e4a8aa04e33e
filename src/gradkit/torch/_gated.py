"""The general gate, on one packed tensor or on two."""

from typing import Any

import torch
from torch import Tensor

from gradkit._gate import Activation, gate_attributes, packed_attributes
from gradkit.torch._gate_operations import GATED, GATED_MUL, SiluMul
from gradkit.torch._operation import Operation
from gradkit.torch._tensors import check_dense, fx_node, is_autocasting, is_fx_proxy, is_sharded


def gated(
    x: Tensor,
    dim: int = -1,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
    interleaved: bool = False,
) -> Tensor:
    """`gated_mul` of the two halves of `x` along `dim`, or of its even and odd positions."""
    if is_fx_proxy(x):
        keywords = {"activation": activation, "alpha": alpha, "limit": limit, "offset": offset}
        return fx_node(gated, x, dim, **keywords, interleaved=interleaved)
    check_dense("gated", "x", x)
    attributes = packed_attributes("gated", dim, activation, alpha, limit, offset, interleaved)
    return on_packed(GATED, x, *attributes)


def gated_mul(
    gate: Tensor,
    up: Tensor,
    *,
    activation: Activation = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    offset: float = 0.0,
) -> Tensor:
    """`act(min(gate, limit)) * (clamp(up, -limit, limit) + offset)` for two tensors of one shape.

    `act(a)` is `a * sigmoid(alpha * a)` for "silu", or GELU in its tanh or its erf form. Autocast
    promotes the tensors to the wider type.
    """
    if is_fx_proxy(gate, up):
        keywords = {"activation": activation, "alpha": alpha, "limit": limit, "offset": offset}
        return fx_node(gated_mul, gate, up, **keywords)
    check_dense("gated_mul", "gate", gate)
    check_dense("gated_mul", "up", up)
    attributes = gate_attributes("gated_mul", activation, alpha, limit, offset)
    return on_halves(GATED_MUL, gate, up, *attributes)


class Gated(torch.nn.Module):
    """`gated` as a module, in the manner of `torch.nn.GLU`. It has no parameters."""

    def __init__(
        self,
        dim: int = -1,
        *,
        activation: Activation = "silu",
        alpha: float = 1.0,
        limit: float | None = None,
        offset: float = 0.0,
        interleaved: bool = False,
    ) -> None:
        super().__init__()
        attributes = packed_attributes("Gated", dim, activation, alpha, limit, offset, interleaved)
        try:
            GATED.native.infer((((2,), "float32"),), (0, *attributes[1:]))
        except ValueError as error:
            raise ValueError(f"Gated{str(error).removeprefix('gated')}") from None
        self.dim, _, self.alpha, bound, self.offset, self.interleaved = attributes
        self.activation, self.limit = activation, None if limit is None else bound

    def forward(self, x: Tensor) -> Tensor:
        return gated(x, self.dim, **self._keywords())

    def extra_repr(self) -> str:
        settings = {"dim": self.dim, **self._keywords()}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())

    def _keywords(self) -> dict[str, Any]:
        names = ("activation", "alpha", "limit", "offset", "interleaved")
        return {name: getattr(self, name) for name in names}


def on_packed(operation: Operation, x: Tensor, *attributes: Any) -> Tensor:
    """For checked arguments."""
    if is_sharded(x):
        from gradkit.torch import _sharding

        return _sharding.packed_gate(operation, x, *attributes)
    result: Tensor = operation(x, *attributes)
    return result


def on_halves(operation: Operation, gate: Tensor, up: Tensor, *attributes: Any) -> Tensor:
    """For checked arguments."""
    if is_autocasting(gate):
        gate, up = SiluMul.autocast(gate, up)
    if is_sharded(gate) or is_sharded(up):
        from gradkit.torch import _sharding

        return _sharding.gate_on_halves(operation, gate, up, *attributes)
    result: Tensor = operation(gate, up, *attributes)
    return result
