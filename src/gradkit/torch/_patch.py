"""Sends `torch.cdist`, `F.unfold`, `F.fold` and the backward of `Tensor.unfold` to gradkit.

The patch replaces kernels in PyTorch's dispatcher and no Python attribute, so it does not matter
how or when a caller got hold of the function.
"""

import functools
import math
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

import torch
from torch import Tensor

import gradkit
from gradkit._arguments import wrong_kind
from gradkit._native import Operator, operators
from gradkit._torch_private import (
    FakeTensor,
    FunctionalTensor,
    destroy_library,
    force_cache_tag,
    in_dual_level,
    in_transform,
    is_compiler_loaded,
    is_exporting,
    key_named,
)
from gradkit.torch._cdist import cdist, pair_distances
from gradkit.torch._columns import Sliding, to_columns, to_image
from gradkit.torch._operation import Compute, Operation, untraced
from gradkit.torch._tensors import (
    are_plain,
    check_call,
    examples_of,
    is_sharded,
    takes_our_operators,
)
from gradkit.torch._unfold import plain_windows, unfold_grad

_ALWAYS_MULTIPLY, _NEVER_MULTIPLY = 1, 2
_COMPUTE_MODES = (None, 0, _ALWAYS_MULTIPLY, _NEVER_MULTIPLY)
# In the other modes, `torch.cdist` multiplies matrices for a set of more points than this.
_MOST_DIRECT_POINTS = 25
_COUNTED = ("cdist", "unfold_backward", "im2col", "col2im")
_DEVICE_KEYS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)


@dataclass
class CallCounts:
    """How many calls went each way."""

    gradkit: int = 0
    pytorch: int = 0


class Patch:
    """What `patch` returns. It is in force until `undo`, or the end of its `with` block.

    `counts` has a `CallCounts` for each of "cdist", "unfold_backward", "im2col" and "col2im", and
    outlives the patch.
    """

    def __init__(self, cuda: bool) -> None:
        self.cuda = cuda
        self.counts = {name: CallCounts() for name in _COUNTED}

    @property
    def active(self) -> bool:
        return self in _state.patches

    def undo(self) -> None:
        """End this patch. PyTorch's kernels return once no other patch is in force."""
        with _state.lock:
            _state.change_to(tuple(other for other in _state.patches if other is not self))

    def __enter__(self) -> Self:
        if not self.active:
            raise RuntimeError("patch: this patch has been undone; expected a new call of patch()")
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return f"Patch(active={self.active}, cuda={self.cuda}, counts={self.counts})"


def patch(*, cuda: bool = False) -> Patch:
    """Send `torch.cdist`, `F.unfold`, `F.fold` and the backward of `Tensor.unfold` to gradkit.

    It holds in every thread. Call it once, or use it in a `with` statement. Patches nest. A call
    that gradkit does not cover goes to PyTorch's kernel, as do CUDA tensors unless `cuda` is true.
    The first patch and the last undo make `torch.compile` compile again.
    """
    if not isinstance(cuda, bool):
        raise wrong_kind("patch", "cuda", cuda, "True or False")
    new = Patch(cuda)
    with _state.lock:
        _state.change_to((*_state.patches, new))
    return new


def unpatch() -> None:
    """Undo every patch that is in force."""
    with _state.lock:
        _state.change_to(())


class _State:
    """The patches in force. They share one set of kernels."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.patches: tuple[Patch, ...] = ()
        self.devices: tuple[str, ...] = ()
        self._library: torch.library.Library | None = None
        self._callers_tag: object = None

    def change_to(self, patches: tuple[Patch, ...]) -> None:
        if patches and self._library is None:
            self._library = _replace_kernels()
        elif not patches and self._library is not None:
            destroy_library(self._library)
            self._library = None
        self.patches = patches
        devices: tuple[str, ...] = ()
        if patches:
            devices = ("cpu", "cuda") if any(each.cuda for each in patches) else ("cpu",)
        if devices != self.devices:
            self._separate_compiled_code(devices)
            self.devices = devices

    def count(self, name: str, covered: bool) -> None:
        """Takes no lock: a forked DataLoader worker could inherit it from another thread, held."""
        for each in self.patches:
            if covered:
                each.counts[name].gradkit += 1
            else:
                each.counts[name].pytorch += 1

    def _separate_compiled_code(self, devices: tuple[str, ...]) -> None:
        """Compiled code holds the kernels it was traced with, and its caches do not know that.

        So drop what is in memory, and give what goes to disk another key.
        """
        if self.devices:
            force_cache_tag(self._callers_tag)
        if devices:
            marks = (torch.compiler.config.cache_key_tag, "gradkit", gradkit.__version__, *devices)
            self._callers_tag = force_cache_tag("-".join(marks))
        if is_compiler_loaded():
            torch.compiler.reset()


_state = _State()


def _is_ours(tensors: Sequence[Tensor]) -> bool:
    """An exporter's stand-ins are not: its graph may run where there is no gradkit."""
    device = tensors[0].device
    if device.type not in _state.devices or (is_exporting() and not are_plain(tensors)):
        return False
    return all(tensor.device == device for tensor in tensors)


def _is_covered(operator: Operator, tensors: Sequence[Tensor], attributes: Sequence[Any]) -> bool:
    """Bad arguments are not covered either, so that callers keep PyTorch's errors."""
    if not (_is_ours(tensors) and all(map(takes_our_operators, tensors))):
        return False
    try:
        check_call(operator, tensors, attributes)
    except (TypeError, ValueError, MemoryError):
        return False
    return True


def _served(name: str, operation: Operation, tensors: Sequence[Tensor], *attributes: Any) -> Any:
    """The result of a call on plain CPU tensors, or None if it is not covered.

    The kernel makes every check before it starts, so only a call that it refuses is asked about.
    """
    try:
        result = operation.on_plain(*tensors, *attributes)
    except Exception:
        if not _is_covered(operation.native, tensors, attributes):
            return None
        _state.count(name, True)
        raise
    _state.count(name, True)
    return result


def _cdist(
    original: Any, keys: Any, x1: Tensor, x2: Tensor, p: float = 2.0, mode: int | None = None
) -> Any:
    if mode in _COMPUTE_MODES and are_plain((x1, x2), on_host=True):
        points = _as_stock_saves(x1, x2, p, mode, Tensor.clone)
        result = _served("cdist", pair_distances, points, p, False, False)
        if result is not None:
            return result
    covered = mode in _COMPUTE_MODES and (
        (is_sharded(x1) and is_sharded(x2) and _is_ours((x1, x2)))
        or _is_covered(operators["cdist"], (x1, x2), (p, False))
    )
    _state.count("cdist", covered)
    if not covered:
        return original.call_boxed(keys, x1, x2, p, mode)
    if not is_sharded(x1):
        x1, x2 = _as_stock_saves(x1, x2, p, mode, _opaque_copy)
    return cdist(x1, x2, p)


def _as_stock_saves(
    x1: Tensor, x2: Tensor, p: float, mode: int | None, copy: Compute
) -> tuple[Tensor, Tensor]:
    """The points, copied wherever PyTorch's backward would read a copy.

    Its batched matmul copies points that are broadcast or not contiguous. So working code may pass
    inference tensors, or overwrite the points before the backward, as a codebook's update does.
    """
    if p != 2 or (x1.ndim <= 2 and x2.ndim <= 2) or mode == _NEVER_MULTIPLY:
        return x1, x2
    if not (torch.is_grad_enabled() and (x1.requires_grad or x2.requires_grad or in_transform())):
        return x1, x2
    shape1, shape2 = examples_of(x1.shape), examples_of(x2.shape)
    if not (all(shape1) and all(shape2)):  # Empty, or of a size that depends on data.
        return x1, x2
    if mode != _ALWAYS_MULTIPLY and max(shape1[-2:-1] + shape2[-2:-1]) <= _MOST_DIRECT_POINTS:
        return x1, x2
    batch1, batch2 = shape1[:-2], shape2[:-2]
    batches = math.prod(map(max, zip_longest(batch1[::-1], batch2[::-1], fillvalue=1)))
    if batches == 1:
        return x1, x2
    return (
        x1 if math.prod(batch1) == batches and x1.is_contiguous() else copy(x1),
        x2 if math.prod(batch2) == batches and x2.is_contiguous() else copy(x2),
    )


def _opaque_copy(x: Tensor) -> Any:
    """Inductor drops a clone, and the backward then reads an input that the graph has overwritten.

    The sum of windows of one element is a copy that it cannot see through.
    """
    return unfold_grad(x.unsqueeze(-1), x.shape, x.ndim - 1, 1, 1)


def _unfold_backward(
    original: Any, keys: Any, grad: Tensor, input_sizes: Sequence[int], *window: int
) -> Any:
    if are_plain((grad,), on_host=True):
        result = _served("unfold_backward", unfold_grad, (grad,), input_sizes, *window)
        if result is not None:
            return result
    covered = _is_covered(unfold_grad.native, (grad,), (input_sizes, *window))
    if not covered and input_sizes and _is_ours((grad,)) and takes_our_operators(grad):
        _check_windows(grad, input_sizes, *window)
    _state.count("unfold_backward", covered)
    if covered:
        return unfold_grad(grad, input_sizes, *window)
    return original.call_boxed(keys, grad, input_sizes, *window)


def _check_windows(grad: Tensor, input_sizes: Sequence[int], *window: int) -> None:
    """PyTorch's kernel takes a gradient of any shape, and answers with whatever it finds there.

    Sizes that describe no windows get the error of `Tensor.unfold`.
    """
    try:
        # The dtype may be one that only PyTorch serves.
        outline = torch.empty(grad.shape, dtype=torch.float32, device="meta")
        check_call(unfold_grad.native, (outline,), (input_sizes, *window))
    except ValueError:
        torch.empty(input_sizes, device="meta").unfold(*window)
        raise


def _unfold_backward_in_inference(original: Any, keys: Any, grad: Tensor, *rest: Any) -> Any:
    """Inference skips the autograd keys, and `istft` calls this operator in its forward."""
    if torch.is_inference_mode_enabled() or grad.is_inference():
        return _unfold_backward(original, keys, grad, *rest)
    return original.call_boxed(keys, grad, *rest)


def _batched_unfold(original: Any, keys: Any, x: Tensor, dim: int, size: int, step: int) -> Any:
    """PyTorch's batching rules fail on a 0-d input, and with them its vectorized forward mode."""
    if x.ndim == 0 and dim in (0, -1) and size in (0, 1) and step > 0:
        return plain_windows(x, dim, size, step)
    return original.call_boxed(keys, x, dim, size, step)


def _is_stock_call(tensor: Tensor, attributes: Sequence[Sequence[int]]) -> bool:
    """Whether PyTorch would take these sizes too. It refuses most empty tensors."""
    if any(len(sizes) != 2 for sizes in attributes):
        return False
    return not any(type(size) is int and size == 0 for size in (*tensor.shape, *attributes[0]))


def _sliding_kernel(
    operation: Sliding, original: Any, keys: Any, tensor: Tensor, *attributes: Sequence[int]
) -> Any:
    """PyTorch's own rules for autograd and vmap end here, forward and backward."""
    covered = _is_stock_call(tensor, attributes) and _is_covered(
        operation.native, (tensor,), attributes
    )
    _state.count(operation.name, covered)
    if covered:
        return operation.compute(tensor, *attributes)
    return original.call_boxed(keys, tensor, *attributes)


def _sliding_above_autograd(
    operation: Sliding, original: Any, keys: Any, tensor: Tensor, *attributes: Sequence[int]
) -> Any:
    """A compiler would take the operator apart, and DTensor has no rule for it.

    A plain call with nothing to record is served here too, which saves a second trip to Python.
    """
    run: Compute = operation.apply
    if is_sharded(tensor):
        covered = _is_ours((tensor,))
    elif isinstance(tensor, (FakeTensor, FunctionalTensor)):
        covered = _is_covered(operation.native, (tensor,), attributes)
    else:
        run = operation.compute
        is_final = not (tensor.requires_grad or in_dual_level()) and are_plain((tensor,))
        covered = is_final and _is_covered(operation.native, (tensor,), attributes)
    if not (covered and _is_stock_call(tensor, attributes)):
        return original.call_boxed(keys, tensor, *attributes)
    _state.count(operation.name, covered)
    return run(tensor, *attributes)


# Each operator is replaced above the point where PyTorch picks an algorithm or a compiler takes it
# apart, and again wherever vmap or inference has a route of its own.
# (operator, replacement, key to replace, a key at which PyTorch's kernel for it is found)
_REPLACEMENTS: tuple[tuple[str, Compute, str, str], ...] = (
    ("cdist", _cdist, "CompositeImplicitAutograd", "CPU"),
    ("cdist", _cdist, "FuncTorchBatched", "FuncTorchBatched"),
    ("unfold_backward", _unfold_backward, "Autograd", "AutogradCPU"),
    ("unfold_backward", _unfold_backward, "FuncTorchBatched", "FuncTorchBatched"),
    *[("unfold_backward", _unfold_backward_in_inference, key, key) for key in _DEVICE_KEYS],
    ("unfold", _batched_unfold, "FuncTorchBatched", "FuncTorchBatched"),
    ("unfold", _batched_unfold, "Batched", "Batched"),
    *[
        (operation.name, functools.partial(replacement, operation), key, source)
        for operation in (to_columns, to_image)
        for replacement, key, source in [
            (_sliding_above_autograd, "Autograd", "AutogradCPU"),
            *[(_sliding_kernel, key, key) for key in _DEVICE_KEYS],
        ]
    ],
)


def _replace_kernels() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, replacement, key, source in _REPLACEMENTS:
                original = torch.library.get_kernel(f"aten::{name}", key_named(source))
                kernel = untraced(functools.partial(replacement, original))
                library.impl(name, kernel, key, with_keyset=True)
    except BaseException:
        destroy_library(library)
        raise
    return library
