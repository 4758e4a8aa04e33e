"""What gradkit serves in a model, and why it does not serve the rest."""

import dataclasses
import math
import re
from collections import Counter
from typing import Any

from torch import nn

from gradkit._arguments import wrong_kind
from gradkit._gate import ACTIVATIONS, Gate
from gradkit.torch import _experts
from gradkit.torch import _transformers_private as interface
from gradkit.torch._gate_algebra import UnrecognisedError
from gradkit.torch._gated_mlp import has_projections, may_be_mlp, recognise
from gradkit.torch._patch_model import fused_mlp, obstacle

_NOT_PATCHED = "patch_model would serve it"


@dataclasses.dataclass(frozen=True)
class ModelReport:
    """Modules by name. Printed, it has one line for those that differ only in a layer's number."""

    # What each runs in gradkit.
    served: dict[str, str]
    # Why each of the other MLPs and experts does not.
    left: dict[str, str]

    def __str__(self) -> str:
        lines = []
        for title, entries in (("served", self.served), ("left alone", self.left)):
            lines.append(f"{title}: {len(entries)}")
            alike = Counter((re.sub(r"\b\d+\b", "*", name), text) for name, text in entries.items())
            for (name, text), count in alike.items():
                lines.append(f"  {name or 'the model'} ({count}): {text}")
        return "\n".join(lines)


def model_report(model: nn.Module) -> ModelReport:
    """Which MLPs and experts of `model` run through gradkit now, and why the others do not."""
    if not isinstance(model, nn.Module):
        raise wrong_kind("model_report", "model", model, "a torch.nn.Module")
    report, experts = ModelReport({}, {}), _experts.experts_of(model)
    for name, module in model.named_modules():
        if name in experts:
            is_served, text = _of_experts(*experts[name])
        elif fused_mlp(module) or may_be_mlp(module):
            is_served, text = _of_mlp(module)
            if text.startswith("its forward ") and not has_projections(module):
                continue
        elif type(module).__name__.endswith("Experts"):
            is_served, text = False, "it does not use Transformers' experts interface"
        elif _is_called_mlp(name, module) and has_projections(module):
            is_served, text = False, "its forward does not have exactly one positional parameter"
        else:
            continue
        (report.served if is_served else report.left)[name] = text
    return report


def _is_called_mlp(name: str, module: nn.Module) -> bool:
    names = f"{name.rpartition('.')[2]} {type(module).__name__}".lower()
    return re.search(r"mlp|ffn|feed_?forward|glu\b", names) is not None


def _of_mlp(module: nn.Module) -> tuple[bool, str]:
    try:
        mlp = fused_mlp(module) or recognise(module)
    except UnrecognisedError as error:
        return False, f"its forward {error}"
    if reason := obstacle(module, mlp) or (None if fused_mlp(module) else _NOT_PATCHED):
        return False, reason
    return True, f"MLP, {_describe(mlp.layout.kind, mlp.layout.interleaved)}"


def _of_experts(module: Any, reason: str | None) -> tuple[bool, str]:
    if reason or interface.selected(module) != _experts.NAME:
        return False, reason or _NOT_PATCHED
    if not module.has_gate:
        return True, "experts, with their own activation and no gate"
    state = _experts.served(module)
    try:
        gate = (state and state.gate) or _experts.recognise_gate(module)
    except UnrecognisedError as error:
        return True, f"experts, with their own gate: it {error}"
    if breach := gate.conditions.breach(module) if state and state.gate else _NOT_PATCHED:
        return True, f"experts, with their own gate: {breach}"
    return True, f"experts, {_describe(gate.kind, gate.interleaved)}"


def _describe(kind: Gate, interleaved: bool) -> str:
    activation, alpha, limit, offset = kind
    settings = {"alpha": (alpha, 1), "limit": (limit, math.inf), "offset": (offset, 0)}
    unusual = [f"{name} {value:g}" for name, (value, usual) in settings.items() if value != usual]
    return ", ".join([f"{ACTIVATIONS[activation]} gate", *unusual, *["interleaved"] * interleaved])
