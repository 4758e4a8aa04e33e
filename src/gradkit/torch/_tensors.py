"""What kind of tensor an argument is, and the native checks for tensors that have no elements."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import Proxy

from gradkit._arguments import wrong_kind
from gradkit._native import Operator
from gradkit._torch_private import (
    AUTOGRAD_KEY,
    FakeTensor,
    FunctionalTensor,
    bit_of_key,
    bits_of_keys,
    example_of,
    is_key_excluded,
    keys_of,
    keys_of_thread,
    require_names,
)
from gradkit._torch_tensors import DTYPES, describe

# Every other module of gradkit.torch imports this one before it uses a private name.
require_names()

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_PLAIN_HOST_KEYS = ("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
_PLAIN_KEYS = (*_PLAIN_HOST_KEYS, "CUDA", "AutogradCUDA", "AutocastCUDA")
_OTHER_HOST_BITS = ~functools.reduce(int.__or__, map(bit_of_key, _PLAIN_HOST_KEYS))
_OTHER_BITS = ~functools.reduce(int.__or__, map(bit_of_key, _PLAIN_KEYS))
_NUMBER_TYPES = frozenset((int, float, bool))
_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def are_plain(operands: Sequence[Tensor | None], *, on_host: bool = False) -> bool:
    """Whether the dispatcher would do nothing but autograd and autocast before the kernel.

    Every transform, tracer, dispatch mode and lazy or wrapped tensor shows as a dispatch key, on
    the tensor or on the thread.
    """
    bits = bits_of_keys(keys_of_thread())
    for tensor in operands:
        if tensor is not None:
            if type(tensor) not in _PLAIN_TYPES:
                return False
            bits |= bits_of_keys(keys_of(tensor))
    return not bits & (_OTHER_HOST_BITS if on_host else _OTHER_BITS)


def reaches_autograd(operands: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would run an autograd kernel, whatever the grad mode says.

    It does not in inference mode, inside another operator's kernel, or for inference tensors alone.
    """
    for tensor in operands:
        if tensor is not None and not tensor.is_inference():
            return not is_key_excluded(AUTOGRAD_KEY)
    return False


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def takes_our_operators(tensor: Tensor) -> bool:
    """A subclass that implements PyTorch's operators itself may not implement gradkit's."""
    if not is_dense(tensor):
        return False
    return type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH or isinstance(
        tensor, (FakeTensor, FunctionalTensor)
    )


def check_dense(function: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise wrong_kind(function, name, value, "a PyTorch tensor")
    if not is_dense(value):
        raise TypeError(
            f"{function}: {name} is sparse, nested or quantized; expected a dense tensor"
        )


def is_fx_proxy(first: object, second: object = None) -> bool:
    """Whether `torch.fx.symbolic_trace` is calling, which should record the call as a whole."""
    return isinstance(first, Proxy) or isinstance(second, Proxy)


def fx_node(function: Callable[..., object], *args: Any, **kwargs: Any) -> Tensor:
    return cast(Tensor, Proxy.__torch_function__(function, (), args, kwargs))


def is_sharded(tensor: Tensor | None) -> bool:
    """Whether this is a DTensor. Importing that class would add a second to every start-up."""
    if tensor is None or type(tensor) in _PLAIN_TYPES:
        return False
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def is_autocasting(tensor: Tensor) -> bool:
    if tensor.is_cpu:
        return torch.is_autocast_enabled("cpu")
    return tensor.is_cuda and torch.is_autocast_enabled("cuda")


def compute_type(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def widened(*tensors: Tensor) -> list[Tensor]:
    return [tensor.to(compute_type(tensor)) for tensor in tensors]


def check_call(
    operator: Operator,
    operands: Sequence[Tensor | None],
    attributes: Sequence[Any],
    batch_dims: int = 0,
) -> None:
    """Raise what the kernel would for these shapes and dtypes, less `batch_dims` leading sizes.

    Symbolic sizes are checked by their example values, which adds no guard: the kernel checks the
    real ones again. A size that depends on data has no example, and leaves it all to the kernel.
    """
    specs: list[tuple[Sequence[int], str] | None] = []
    for tensor in operands:
        if tensor is None:
            specs.append(None)
            continue
        shape, dtype = describe(tensor)
        sizes = examples_of(shape[batch_dims:])
        if None in sizes:
            return
        specs.append((sizes, dtype))
    examples = examples_of(attributes)
    if None not in examples:
        operator.infer(tuple(specs), examples)


def result_dtypes(
    operator: Operator, first: Tensor, attributes: Sequence[Any]
) -> list[torch.dtype]:
    """No type depends on a size, so any value will do for an attribute that has no example."""
    examples = [
        (() if kind == "integers" else 0) if example is None else example
        for example, (_, kind) in zip(examples_of(attributes), operator.attributes, strict=False)
    ]
    return [DTYPES[name] for name in operator.result_dtypes(describe(first)[1], tuple(examples))]


def check_devices(operator: Operator, operands: Sequence[Tensor | None]) -> None:
    first = operands[0]
    assert first is not None
    for name, tensor in zip(operator.inputs, operands, strict=True):
        if tensor is None or (name in operator.host_inputs and tensor.is_cpu):
            continue
        if tensor.device != first.device:
            raise TypeError(
                f"{operator.name}: {name} is on {tensor.device}; expected a tensor on "
                f"{first.device}, where {operator.inputs[0]} is"
            )


def examples_of(values: Sequence[Any]) -> tuple[Any, ...]:
    """Symbolic sizes become the values that they were traced with, which adds no guard."""
    if _NUMBER_TYPES.issuperset(map(type, values)):
        return tuple(values)
    return tuple([_example(value) for value in values])


def _example(value: Any) -> Any:
    """None for a size that depends on data, and for a list that holds one."""
    if isinstance(value, (list, tuple)):
        entries = examples_of(value)
        return None if None in entries else entries
    return value if isinstance(value, (int, float)) else example_of(value)
