"""Switches a model's SiLU-gated MLPs to gradkit.

An MLP is recognised by what its `forward` computes. Names would not do: many models have Llama's
layer names and add a clamp, a scale or a norm.
"""

import copy
import functools
import inspect
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from gradkit._arguments import wrong_kind
from gradkit._torch_tensors import FLOAT_DTYPES
from gradkit.torch._swiglu import SiluMul, silu_mul, swiglu
from gradkit.torch._tensors import is_dense

# PyTorch's and Transformers'.
_SILU_CLASSES = ("SiLU", "SiLUActivation")
_DTYPES = tuple(FLOAT_DTYPES.values())
_DEVICES = ("cpu", "cuda", "meta")


class _Layers(NamedTuple):
    """The names of an MLP's projections. `up` is None where `gate` gives both halves."""

    gate: str
    up: str | None
    down: str


def patch_model(model: nn.Module) -> list[str]:
    """Make each `down(silu(gate(x)) * up(x))` in `model` use `silu_mul`, in place.

    Where one projection gives both halves, as in Phi-3, it uses `swiglu`. Parameters, submodules
    and the `state_dict` stay as they were. Returns the names of the modules that it changed.
    """
    if not isinstance(model, nn.Module):
        raise wrong_kind("patch_model", "model", model, "a torch.nn.Module")
    changed = []
    for name, module in model.named_modules():
        if (layers := _recognise(module)) is not None:
            base: type = type(module)
            module.__class__ = _fused_class(base, layers)
            changed.append(name)
    return changed


def _is_covered(tensor: Tensor) -> bool:
    return is_dense(tensor) and tensor.dtype in _DTYPES and tensor.device.type in _DEVICES


@fx.wrap
def _gated(gate: Tensor, up: Tensor | None) -> Tensor:
    """A patched model must take every input that it took before, with or without a kernel."""
    if up is None:
        if _is_covered(gate) and gate.shape[-1] % 2 == 0:
            return swiglu(gate)
        gate, up = gate.chunk(2, -1)
    elif _is_covered(gate) and _is_covered(up) and gate.shape == up.shape:
        return silu_mul(*SiluMul.autocast(gate, up))
    return nn.functional.silu(gate) * up


@functools.cache
def _fused_class(base: type[nn.Module], layers: _Layers) -> type[nn.Module]:
    """A subclass with the same name, since Transformers finds some modules by their class's."""
    gate_name, up_name, down_name = layers

    # Tools such as torch.fx read the signature.
    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Tensor, **kwargs: Tensor) -> Any:
        (x,) = (*args, *kwargs.values())  # Models differ in what they call it.
        gate = getattr(self, gate_name)(x)
        up = None if up_name is None else getattr(self, up_name)(x)
        return getattr(self, down_name)(_gated(gate, up))

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_fused, (base, layers), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    return type(base.__name__, (base,), members)


def _new_fused(base: type, layers: _Layers) -> nn.Module:
    return object.__new__(_fused_class(base, layers))


class _OwnCodeTracer(fx.Tracer):
    """Follows one module's own code and its activation, and no other submodule."""

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return not _is_removable_silu(module)


def _is_removable_silu(module: nn.Module) -> bool:
    """Whether this claims to be a SiLU, and nothing is attached that expects it to be called."""
    hooks = (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    )
    return type(module).__name__ in _SILU_CLASSES and not any(hooks) and _is_unwrapped(module)


def _is_unwrapped(module: nn.Module) -> bool:
    """A `forward` on the instance, such as an offloading hook, hides that of the class."""
    return "forward" not in vars(module)


def _recognise(module: nn.Module) -> _Layers | None:
    projections = [child for child in module.children() if not _is_removable_silu(child)]
    if len(projections) not in (2, 3) or not _is_unwrapped(module):
        return None
    in_training, in_evaluation = (_match(_trace(module, mode)) for mode in (True, False))
    return in_training if in_training == in_evaluation else None


def _trace(module: nn.Module, training: bool) -> fx.Graph | None:
    """The graph of a `forward` that takes one tensor and records nothing on its module."""
    code = getattr(inspect.getattr_static(type(module), "forward"), "__code__", None)
    if code is None or code.co_argcount != 2:
        return None
    stand_in = object.__new__(type(module))
    for name, value in {**vars(module), "training": training}.items():
        vars(stand_in)[name] = copy.copy(value) if isinstance(value, (list, dict)) else value
    before = _state_of(stand_in)
    try:
        graph = _OwnCodeTracer().trace(stand_in)
    except Exception:  # Whatever cannot be traced is not the plain formula.
        return None
    return graph if _state_of(stand_in) == before else None


def _state_of(module: nn.Module) -> dict[str, tuple[int, int]]:
    return {
        name: (id(value), len(value) if isinstance(value, (list, dict)) else 0)
        for name, value in vars(module).items()
    }


def _match(graph: fx.Graph | None) -> _Layers | None:
    if graph is None:
        return None
    *nodes, output = graph.nodes
    if any(not node.users for node in nodes):
        return None  # A result that nothing reads was made for a side effect.
    match _formula(output.args[0]):
        case ("layer", down, ("mul", ("silu", gate), up) | ("mul", up, ("silu", gate))):
            match gate, up:
                case ("layer", gate_name, "x"), ("layer", up_name, "x"):
                    return _Layers(gate_name, up_name, down)
                case ("half", 0, ("layer", name, "x") as both), ("half", 1, same) if same == both:
                    return _Layers(name, None, down)
    return None


def _formula(node: Any, depth: int = 6) -> Any:
    """The node as nested tuples, with None for anything that a gated MLP does not do."""
    if not isinstance(node, fx.Node) or depth == 0:
        return None
    inner = functools.partial(_formula, depth=depth - 1)
    match node.op, node.target, node.args:
        case "placeholder", _, _:
            return "x"
        case "call_module", str(name), (x,) if not node.kwargs and "." not in name:
            return "layer", name, inner(x)
        case "call_function", nn.functional.silu, (x,):
            return "silu", inner(x)
        case "call_function", operator.mul | torch.mul, (left, right) if not node.kwargs:
            return "mul", inner(left), inner(right)
        case "call_function", operator.getitem, (fx.Node() as parts, int(position)):
            arguments = (*parts.args[1:], *parts.kwargs.values())
            if parts.target in ("chunk", torch.chunk) and arguments == (2, -1):
                return "half", position, inner(parts.args[0])
    return None
