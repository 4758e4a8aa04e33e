"""Switches a model's gated MLPs and routed experts to gradkit.

Pickled models name `_new_fused`, `_Layers` and `_gated` in this module.
"""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

from torch import Tensor, fx, nn

from gradkit._arguments import wrong_kind
from gradkit._gate import PLAIN_SILU, Gate
from gradkit.torch import _experts
from gradkit.torch._gate_algebra import UnrecognisedError
from gradkit.torch._gated_mlp import GatedMlp, may_be_mlp, recognise
from gradkit.torch._model_gate import DTYPES, apply_gate, is_leaving_python


def patch_model(model: nn.Module) -> list[str]:
    """Run the gated MLPs and the routed experts of `model` through gradkit, in place.

    Parameters, submodules and the `state_dict` stay as they were. Returns the names of the modules
    that it changed. `model_report` tells why it left the others.
    """
    if not isinstance(model, nn.Module):
        raise wrong_kind("patch_model", "model", model, "a torch.nn.Module")
    experts = _experts.select(model)
    changed = []
    for name, module in model.named_modules():
        if name in experts:
            changed.append(name)
        elif fused_mlp(module) is None and may_be_mlp(module):
            with contextlib.suppress(UnrecognisedError):
                mlp = recognise(module)
                if obstacle(module, mlp) is None:
                    _fuse(module, mlp)
                    changed.append(name)
    return changed


def fused_mlp(module: nn.Module) -> GatedMlp | None:
    """What the module was recognised as, if it has been patched."""
    return getattr(type(module), "gradkit_mlp", None)


def obstacle(module: nn.Module, mlp: GatedMlp) -> str | None:
    """What keeps a recognised MLP from being served as it is now."""
    if "forward" in vars(module):  # Such as an offloading hook. It hides that of the class.
        return "its forward was replaced on the instance"
    return _breach(module, mlp)


def _breach(module: nn.Module, mlp: GatedMlp) -> str | None:
    breach = mlp.conditions.breach(module)
    if breach is not None or not mlp.layout.casts:
        return breach
    is_floating = getattr(module, mlp.layout.tail[-1]).weight.dtype in DTYPES
    return None if is_floating else "its last layer is quantised"


def _fuse(module: nn.Module, mlp: GatedMlp) -> None:
    base: Any = type(module)
    module.__class__ = _fused_class(base, cast(Hashable, mlp))


@fx.wrap
def _gated(
    gate: Tensor, up: Tensor | None, kind: Gate = PLAIN_SILU, interleaved: bool = False
) -> Tensor:
    return apply_gate(gate, up, kind, interleaved)


@functools.cache
def _fused_class(base: type[nn.Module], mlp: GatedMlp) -> type[nn.Module]:
    """A subclass with the same name, since Transformers finds some modules by their class's."""
    layout = mlp.layout

    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:
        inputs = (*args, *kwargs.values())  # Models differ in what they call the one input.
        if len(inputs) != 1 or is_leaving_python() or _breach(self, mlp) is not None:
            return base.forward(self, *args, **kwargs)
        if layout.up is None:
            gate, up = getattr(self, layout.gate)(*inputs), None
        elif layout.calls_up_first:
            up, gate = getattr(self, layout.up)(*inputs), getattr(self, layout.gate)(*inputs)
        else:
            gate, up = getattr(self, layout.gate)(*inputs), getattr(self, layout.up)(*inputs)
        hidden = _gated(gate, up, layout.kind, layout.interleaved)
        for name in layout.tail[:-1]:
            hidden = getattr(self, name)(hidden)
        last = getattr(self, layout.tail[-1])
        return last(hidden.to(last.weight.dtype) if layout.casts else hidden)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        layers = _Layers(layout.gate, layout.up, layout.tail[-1])
        return _new_fused, (base, layers), self.__getstate__()

    members = {"forward": _posing_as(base.forward, forward), "__reduce_ex__": reduce}
    return type(base.__name__, (base,), {**members, "__module__": __name__, "gradkit_mlp": mlp})


def _posing_as(original: Callable[..., Any], _gradkit_forward: Callable[..., Any]) -> Any:
    """Calls the second function, with the signature, the source and the names of the first.

    torch.fx reads the signature. torch.jit.script compiles the source, but looks its names up in
    the wrapper's globals and closure.
    """

    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:
        return _gradkit_forward(self, *args, **kwargs)

    source = inspect.unwrap(original)
    names = getattr(source, "__globals__", {})
    if getattr(source, "__closure__", None):
        names = dict(names)
        for name, cell in zip(source.__code__.co_freevars, source.__closure__, strict=True):
            with contextlib.suppress(ValueError):  # An empty cell.
                names[name] = cell.cell_contents
    # torch.compile keeps its results on the code and in the globals, so neither is shared alone.
    posing = types.FunctionType(forward.__code__.replace(), names, closure=forward.__closure__)
    return functools.wraps(original)(posing)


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
        with contextlib.suppress(UnrecognisedError):
            _fuse(self, recognise(self))

    return type(base.__name__, (base,), {"__setstate__": set_state})
