"""Switches a model's SiLU-gated MLPs to gradkit.

Pickled models name `_new_fused`, `_Layers` and `_gated` in this module.
"""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, fx, nn

from gradkit._arguments import wrong_kind
from gradkit._torch_private import is_exporting
from gradkit._torch_tensors import FLOAT_DTYPES
from gradkit.torch._gate_operations import SiluMul
from gradkit.torch._gated_mlp import GatedMlp, recognise
from gradkit.torch._swiglu import silu_mul, swiglu
from gradkit.torch._tensors import is_sharded, takes_our_operators

_DTYPES = tuple(FLOAT_DTYPES.values())
_DEVICES = ("cpu", "cuda", "meta")


def patch_model(model: nn.Module) -> list[str]:
    """Make each `down(silu(gate(x)) * up(x))` in `model` use `silu_mul`, in place.

    Where one projection gives both halves, as in Phi-3, it uses `swiglu`. Parameters, submodules
    and the `state_dict` stay as they were. Returns the names of the modules that it changed.
    """
    if not isinstance(model, nn.Module):
        raise wrong_kind("patch_model", "model", model, "a torch.nn.Module")
    changed = []
    for name, module in model.named_modules():
        # A `forward` on the instance, such as an offloading hook, hides that of the class.
        mlp = None if "forward" in vars(module) else recognise(module)
        if mlp is not None and mlp.describes(module):
            _fuse(module, mlp)
            changed.append(name)
    return changed


def _fuse(module: nn.Module, mlp: GatedMlp) -> None:
    base: Any = type(module)
    module.__class__ = _fused_class(base, cast(Hashable, mlp))


def _is_leaving_python() -> bool:
    """Whether the call is being recorded for a runtime that may not have gradkit."""
    return is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]


def _is_covered(tensor: Tensor) -> bool:
    return (
        isinstance(tensor, Tensor)
        and (takes_our_operators(tensor) or is_sharded(tensor))
        and tensor.dtype in _DTYPES
        and tensor.device.type in _DEVICES
        # PyTorch's product keeps a layout such as channels-last, and a later `view` may need it.
        and tensor.stride()[-1:] == (1,)
    )


@fx.wrap
def _gated(gate: Tensor, up: Tensor | None) -> Tensor:
    """A patched model must take every input that it took before, with or without a kernel."""
    covered = not _is_leaving_python() and _is_covered(gate)
    if up is None:
        if covered and gate.shape[-1] % 2 == 0:
            return swiglu(gate)
        gate, up = gate.chunk(2, -1)
    elif covered and _is_covered(up) and gate.shape == up.shape:
        return silu_mul(*SiluMul.autocast(gate, up))
    return nn.functional.silu(gate) * up


@functools.cache
def _fused_class(base: type[nn.Module], mlp: GatedMlp) -> type[nn.Module]:
    """A subclass with the same name, since Transformers finds some modules by their class's."""

    # Tools such as torch.fx read the signature.
    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:
        inputs = (*args, *kwargs.values())  # Models differ in what they call the one input.
        if len(inputs) != 1 or _is_leaving_python() or not mlp.describes(self):
            return base.forward(self, *args, **kwargs)
        if mlp.up is None:
            gate, up = getattr(self, mlp.gate)(*inputs), None
        elif mlp.calls_up_first:
            up, gate = getattr(self, mlp.up)(*inputs), getattr(self, mlp.gate)(*inputs)
        else:
            gate, up = getattr(self, mlp.gate)(*inputs), getattr(self, mlp.up)(*inputs)
        return getattr(self, mlp.down)(_gated(gate, up))

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_fused, (base, _Layers(mlp.gate, mlp.up, mlp.down)), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    return type(base.__name__, (base,), members)


class _Layers(NamedTuple):
    """The names of the projections, as a pickle holds them."""

    gate: str
    up: str | None
    down: str


def _new_fused(base: type, layers: _Layers) -> nn.Module:
    return object.__new__(_loading_class(base))


@functools.cache
def _loading_class(base: type[nn.Module]) -> type[nn.Module]:
    """The code of `base` may have changed since the module was saved, so it is recognised anew."""

    def set_state(self: nn.Module, state: dict[str, Any]) -> None:
        self.__class__ = base
        self.__setstate__(state)
        if (mlp := recognise(self)) is not None:
            _fuse(self, mlp)

    return type(base.__name__, (base,), {"__setstate__": set_state})
