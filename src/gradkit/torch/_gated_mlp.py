"""Recognises a gated MLP by what its `forward` computes.

Names would not do: many models have Llama's layer names and add a clamp, a scale or a norm.
"""

import inspect
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.utils import parametrize

from gradkit._gate import Gate
from gradkit.torch import _gate_algebra as algebra
from gradkit.torch._gate_algebra import UnrecognisedError
from gradkit.torch._module_trace import Conditions, Run, Trace, is_stateless

_INPUT = algebra.of_atom(algebra.INPUT)
# Two projections, and then perhaps a norm, and a third. A module with more is traced only if two
# of them are plainly projections.
_MOST_LAYERS_WITH_STATE = 4


class Layout(NamedTuple):
    """A gate on `gate(x)` and `up(x)`, whose result then goes through each layer of `tail`."""

    kind: Gate
    gate: str
    up: str | None  # None where `gate` gives both halves.
    interleaved: bool
    tail: tuple[str, ...]
    # Projections may draw random numbers, so their order shows.
    calls_up_first: bool
    # Whether the last layer's input is cast to the type of its `weight`, as in T5.
    casts: bool = False


class GatedMlp(NamedTuple):
    layout: Layout
    conditions: Conditions


def may_be_mlp(module: nn.Module) -> bool:
    code = getattr(inspect.getattr_static(type(module), "forward"), "__code__", None)
    if code is None or code.co_argcount != 2:
        return False
    children = list(module.children())
    with_state = sum(not is_stateless(child) for child in children)
    return len(children) >= 2 and (with_state <= _MOST_LAYERS_WITH_STATE or has_projections(module))


def has_projections(module: nn.Module) -> bool:
    return sum(map(_is_projection, module.children())) >= 2


def _is_projection(layer: nn.Module) -> bool:
    # Reading a parametrised weight runs code: a spectral norm updates its buffers.
    if any(map(parametrize.is_parametrized, layer.modules())):
        return isinstance(layer, nn.Linear)
    weight = getattr(layer, "weight", None)
    return isinstance(weight, Tensor) and weight.ndim == 2


def recognise(module: nn.Module) -> GatedMlp:
    """Raises `UnrecognisedError` unless the module is the same gated MLP in every mode."""
    trace = Trace(module, type(module).forward)
    runs = [(run, _layout(run)) for run in trace.runs()]
    casts = any(layout.casts for _, layout in runs)
    layouts = {Layout(*layout[:-1], casts) for _, layout in runs}
    if len(layouts) > 1 or any(
        casts and not layout.casts and run.dtype != run.weight_dtype for run, layout in runs
    ):
        raise UnrecognisedError("depends on the training mode, the grad mode or a dtype")
    return GatedMlp(layouts.pop(), trace.conditions())


def _layout(run: Run) -> Layout:
    match algebra.as_atom(run.result):
        case ("layer", last, formula):
            tail = [last]
        case _:
            raise UnrecognisedError("does not return a layer's result")
    casts = (cast := algebra.as_atom(formula))[:2] == ("cast", run.weight_dtype)
    if casts:
        formula = cast[2]
    if (
        run.typed - {formula}
        or run.typed_weights - {(last, "weight")}
        or casts > bool(run.typed_weights)
    ):
        raise UnrecognisedError("depends on a dtype")
    while (atom := algebra.as_atom(formula))[:1] == ("layer",):
        tail.insert(0, atom[1])
        formula = atom[2]
    found = algebra.gating(formula)
    match found.gate, found.up:
        case ("layer", gate, x), ("layer", up, same) if x == same == _INPUT:
            interleaved = False
        case ("layer", *_), _:
            raise UnrecognisedError("does more before the gate than project its input")
        case _:
            whole, interleaved = algebra.packing(found)
            if whole[0] != "layer" or whole[2] != _INPUT:
                raise UnrecognisedError("does more before the gate than project its input")
            gate, up = whole[1], None
    if len(run.layers) != len(tail) + (1 if up is None else 2):
        raise UnrecognisedError("calls a layer whose result it does not use")
    return Layout(found.kind, gate, up, interleaved, tuple(tail), run.layers[0] == up, casts)
