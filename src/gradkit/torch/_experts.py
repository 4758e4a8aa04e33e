"""gradkit's implementation of Transformers' routed experts.

Pickled models name `_new_served` in this module.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from gradkit._gate import Gate
from gradkit._torch_private import in_dual_level, in_transform
from gradkit.torch import _gate_algebra as algebra
from gradkit.torch import _transformers_private as interface
from gradkit.torch._gate_algebra import UnrecognisedError
from gradkit.torch._grouped_bias import grouped_bias_add
from gradkit.torch._model_gate import DTYPES, apply_gate, has_kernels, is_leaving_python
from gradkit.torch._module_trace import Conditions, Trace
from gradkit.torch._routing import Routing, route
from gradkit.torch._tensors import is_sharded, takes_our_operators

NAME = "gradkit"
_USUAL = "grouped_mm"
# Any other was chosen for kernels of its own.
_REPLACEABLE = (None, "eager", "auto", "batched_mm", _USUAL, NAME)


class ExpertsGate(NamedTuple):
    kind: Gate
    interleaved: bool
    conditions: Conditions


class Served(NamedTuple):
    """What a patched module's class knows."""

    base: type[nn.Module]
    # The implementation that was selected before, for the calls that gradkit cannot take.
    stock_name: str | None
    stock: Callable[..., Tensor]
    gate: ExpertsGate | None


def select(model: nn.Module) -> set[str]:
    """Select gradkit for the experts that it can serve. Returns the names of those that changed."""
    found = experts_of(model)
    changing = {
        name: (module, interface.selected(module))
        for name, (module, obstacle) in found.items()
        if obstacle is None and (interface.selected(module) != NAME or served(module) is None)
    }
    for module, stock_name in changing.values():
        _serve(module, _USUAL if stock_name == NAME else stock_name)
        interface.select(module, NAME)
    return set(changing)


def experts_of(model: nn.Module) -> dict[str, tuple[Any, str | None]]:
    """Each module that uses Transformers' interface, and what keeps gradkit from serving it."""
    modules: dict[str, Any] = {
        name: module for name, module in model.named_modules() if interface.uses_interface(module)
    }
    obstacles = {name: _obstacle(module) for name, module in modules.items()}
    # An implementation is selected for all the modules of a config at once.
    blocked: defaultdict[int, str | None] = defaultdict(lambda: None)
    for name, module in modules.items():
        if obstacles[name] and interface.selected(module) != NAME:
            blocked[id(module.config)] = "it shares its config with experts that cannot be served"
    return {
        name: (module, obstacles[name] or blocked[id(module.config)])
        for name, module in modules.items()
    }


def served(module: nn.Module) -> Served | None:
    return getattr(module, "gradkit_experts", None)


def recognise_gate(module: nn.Module) -> ExpertsGate:
    """Raises `UnrecognisedError` unless the module's gate is one of gradkit's."""
    trace = Trace(module, interface.own_gate)
    runs = list(trace.runs())
    found = algebra.gating(runs[0].result)
    whole, interleaved = algebra.packing(found)
    if whole != algebra.INPUT or any(run.layers or run.result != runs[0].result for run in runs):
        raise UnrecognisedError("does more than gate the halves of its input")
    return ExpertsGate(found.kind, interleaved, trace.conditions())


def experts_forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """The function that Transformers calls. Tokens are (T, H), and the other two (T, k)."""
    state = served(module)
    (up, up_bias), (down, down_bias) = _projections(module)
    if not _takes(module, hidden_states, top_k_weights, up, up_bias, down, down_bias):
        stock = interface.implementation(module, _USUAL) if state is None else state.stock
        return stock(module, hidden_states, top_k_index, top_k_weights)
    if not module.is_transposed:
        up, down = up.mT, down.mT
    routing = route(top_k_index, up.shape[0])
    # As in Transformers' grouped_mm, the weights' type decides, under autocast too.
    rows = _biased(routing.project_tokens(hidden_states.to(up.dtype), up), up_bias, routing)
    gate = None if state is None else state.gate
    if not module.has_gate:
        rows = module.act_fn(rows)
    elif gate is not None and gate.conditions.breach(module) is None:
        rows = apply_gate(rows, None, gate.kind, gate.interleaved)
    else:
        rows = interface.own_gate(module, rows)
    rows = _biased(routing.project_rows(rows.to(down.dtype), down), down_bias, routing)
    if getattr(module, "has_post_expert_norm", False):
        rows = interface.post_expert_norm(module, rows, routing.experts_of_rows())
    return routing.combine(rows, top_k_weights).to(hidden_states.dtype)


def _projections(module: Any) -> list[tuple[Any, Any]]:
    """The weight and the bias of each."""
    return [
        (getattr(module, name, None), getattr(module, f"{name}_bias") if module.has_bias else None)
        for name in ("gate_up_proj" if module.has_gate else "up_proj", "down_proj")
    ]


def _biased(rows: Tensor, bias: Tensor | None, routing: Routing) -> Tensor:
    if bias is None:
        return rows
    return grouped_bias_add(rows, bias.to(rows.dtype), routing.ends, padded=True)


def _takes(module: nn.Module, tokens: Tensor, *others: Tensor | None) -> bool:
    if is_leaving_python() or in_transform() or in_dual_level():
        return False
    # Transformers has a way to decode on a GPU that never waits for it.
    if tokens.is_cuda and not (module.training or torch.is_grad_enabled()):
        return False
    return all(x is None or (takes_our_operators(x) and has_kernels(x)) for x in (tokens, *others))


def _obstacle(module: Any) -> str | None:
    if reason := interface.unsupported_option(module):
        return reason
    if interface.selected(module) not in _REPLACEABLE:
        return f"the implementation {interface.selected(module)!r} was chosen for it"
    for weight, _ in _projections(module):
        if not isinstance(weight, Tensor) or weight.ndim != 3:
            return "its weights are not stacked in plain tensors"
        # FSDP's weights are DTensors only between calls.
        if weight.dtype not in DTYPES or not (takes_our_operators(weight) or is_sharded(weight)):
            return "its weights are quantised, or of a tensor subclass"
        if not has_kernels(weight):
            return f"its weights are on {weight.device.type}"
    return None


def _serve(module: Any, stock_name: str | None) -> None:
    interface.register(NAME, experts_forward)
    if (before := served(module)) is not None and type(module).__base__ is before.base:
        module.__class__ = before.base
    try:
        gate = recognise_gate(module) if module.has_gate else None
    except UnrecognisedError:
        gate = None
    state = Served(type(module), stock_name, interface.implementation(module, stock_name), gate)
    module.__class__ = _served_class(cast(Hashable, state))


@functools.cache
def _served_class(state: Served) -> type[nn.Module]:
    """A pickle of it registers the implementation when it is loaded."""

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_served, (state.base, state.stock_name), self.__getstate__()

    members = {"gradkit_experts": state, "__reduce_ex__": reduce, "__module__": __name__}
    return type(state.base.__name__, (state.base,), members)


def _new_served(base: type, stock_name: str | None) -> nn.Module:
    return object.__new__(_loading_class(base, stock_name))


@functools.cache
def _loading_class(base: type[nn.Module], stock_name: str | None) -> type[nn.Module]:
    def set_state(self: nn.Module, state: dict[str, Any]) -> None:
        self.__class__ = base
        self.__setstate__(state)
        _serve(self, stock_name)

    return type(base.__name__, (base,), {"__setstate__": set_state})
