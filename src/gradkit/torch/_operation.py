"""Turns a native operator and its rules into `torch.ops.gradkit.<name>`.

Derivatives are registered at the dispatcher's autograd key, as those of PyTorch's own operators
are, so every transform and every exported program finds them. `torch.library.register_autograd`
would not do: it fails under `torch.func.grad`, and gives zeros under `jvp`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradkit._frameworks.torch import resolved, run_on_tensors
from gradkit._native import operators
from gradkit._torch_private import (
    any_requires_grad,
    below_autograd,
    hide_from_compiler,
    in_dual_level,
    is_forward_grad_enabled,
    set_forward_grad_enabled,
    single_level_function,
    single_level_functions,
)
from gradkit.torch._schema import schema_of
from gradkit.torch._tensors import (
    are_plain,
    check_call,
    check_devices,
    reaches_autograd,
    result_dtypes,
)

Compute: TypeAlias = Callable[..., Any]
Gradients: TypeAlias = tuple[Tensor | None, ...]
Shape: TypeAlias = Sequence[int]

LIBRARY = torch.library.Library("gradkit", "DEF")

# Kernels take any strides, so a compiler need not copy an input into some layout.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)

_is_dynamo_tracing = torch.compiler.is_dynamo_compiling


def untraced(kernel: Compute) -> Compute:
    """Keeps `torch.compile` out of a dispatcher kernel that runs after a graph break."""

    def hidden(*args: Any, **kwargs: Any) -> Any:
        return kernel(*args, **kwargs)

    hide_from_compiler(hidden)
    return hidden


def save(ctx: Any, *tensors: Tensor | None) -> None:
    """Keep tensors for both `backward` and `jvp`."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


class Operation(ABC):
    """One operator. Its methods take the native operator's inputs and then its attributes.
    The dispatcher leaves out those at the end that equal their schema's default.

    Calling the instance runs the operator. Plain tensors in eager mode skip the dispatcher, whose
    round trips through Python cost several times as much as a small kernel.
    """

    name: ClassVar[str]
    # Casts the arguments as autocast should. None leaves them as they are.
    autocast: ClassVar[Callable[..., tuple[Any, ...]] | None] = None

    def __init__(self) -> None:
        self.native = operators[self.name]
        LIBRARY.define(schema_of(self.native), tags=_TAGS)
        self.overload = getattr(torch.ops.gradkit, self.name).default
        self.tensor_names = self.native.inputs
        self._tensor_count = len(self.tensor_names)
        self._apply = _autograd_function(self)
        self.register_kernels()
        torch.library.register_vmap(self.overload, self._vmap_kernel, lib=LIBRARY)
        if self.autocast is not None:
            for key in ("AutocastCPU", "AutocastCUDA"):
                LIBRARY.impl(self.name, untraced(self._autocast_kernel), key)

    def __call__(self, *args: Any) -> Any:
        """Under autocast, the caller has already cast the arguments."""
        if _is_dynamo_tracing() or not are_plain(args[: self._tensor_count]):
            return self.overload(*args)
        return self.on_plain(*args)

    def on_plain(self, *args: Any) -> Any:
        """A call whose tensors are known to be plain."""
        tensors = args[: self._tensor_count]
        is_tracked = (torch.is_grad_enabled() and any_requires_grad(*tensors)) or in_dual_level()
        if is_tracked and reaches_autograd(tensors):
            return self.record(*args, None)
        return self.compute(*args)

    def symbolic_shape(self, *args: Any, **kwargs: Any) -> Shape:
        """The shape of the results that have no input's, where the core cannot follow the sizes.

        The arguments have passed the native checks.
        """
        raise NotImplementedError(f"{self.name} has a result of its own shape, and no rule for it")

    @abstractmethod
    def batched(self, mapped: Sequence[bool], /, *args: Any, **kwargs: Any) -> Any:
        """The `vmap` rule. Every tensor has the batch first, expanded where it is not `mapped`."""

    @abstractmethod
    def forward(self, ctx: Any, compute: Compute, /, *args: Any, **kwargs: Any) -> Any:
        """Return `compute(*args)`, and keep on `ctx` what the derivatives need."""

    @abstractmethod
    def backward(self, ctx: Any, /, *grads: Any, **kwargs: Any) -> Gradients:
        """The gradients of the leading arguments. The rest get None."""

    @abstractmethod
    def jvp(self, ctx: Any, saved: Sequence[Any], /, *tangents: Any, **kwargs: Any) -> Any:
        """The results' tangents, from one tangent for each tensor and the tensors `saved`."""

    def compute(self, *args: Any) -> Any:
        """Run the kernel on plain tensors."""
        count = self._tensor_count
        results = run_on_tensors(self.native, args[:count], args[count:])
        return results[0] if len(results) == 1 else results

    def check(self, *args: Any, batch_dims: int = 0) -> None:
        """Raise what the kernel would for these shapes, dtypes and attributes."""
        check_call(self.native, args[: self._tensor_count], args[self._tensor_count :], batch_dims)

    def record(self, *args_and_modes: Any) -> Any:
        """Run as an autograd node. The last argument is None on the route past the dispatcher."""
        return self._apply(*args_and_modes)

    def register_kernels(self) -> None:
        for key in ("CPU", "CUDA"):
            LIBRARY.impl(self.name, untraced(self._device_kernel), key)
        LIBRARY.impl(self.name, untraced(self.autograd_kernel), "Autograd")
        torch.library.register_fake(self.overload, self._fake_kernel, lib=LIBRARY)

    def below_autograd(self, *args: Any) -> Any:
        return self.overload(*args)

    def autograd_kernel(self, *args: Any) -> Any:
        modes = torch.is_grad_enabled(), is_forward_grad_enabled()
        # Under torch.func this kernel runs once for each transform, and sees that one alone.
        with single_level_functions():
            return self.record(*args, modes)

    def _device_kernel(self, *args: Any) -> Any:
        return self.compute(*[resolved(arg) if isinstance(arg, Tensor) else arg for arg in args])

    def _fake_kernel(self, *args: Any) -> Any:
        check_devices(self.native, args[: self._tensor_count])
        self.check(*args)
        dtypes = result_dtypes(self.native, args[0], args[self._tensor_count :])
        results = []
        for like, summed, dtype in zip(
            self.native.shaped_like, self.native.summed_dims, dtypes, strict=True
        ):
            shape = self.symbolic_shape(*args) if like is None else args[like].shape
            results.append(args[0].new_empty(shape[: len(shape) - summed], dtype=dtype))
        return results[0] if len(results) == 1 else tuple(results)

    def _autocast_kernel(self, *args: Any) -> Any:
        assert self.autocast is not None
        with torch.autocast(args[0].device.type, enabled=False):
            return self.overload(*self.autocast(*args))

    def _vmap_kernel(self, info: Any, in_dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        batch = list(args)
        tensor_dims = in_dims[: self._tensor_count]
        for position, dim in enumerate(tensor_dims):
            tensor = args[position]
            if dim is not None:
                batch[position] = tensor.movedim(dim, 0)
            elif tensor is not None:
                batch[position] = tensor.expand(info.batch_size, *tensor.shape)
        self.check(*batch, batch_dims=1)
        results = self.batched([dim is not None for dim in tensor_dims], *batch)
        return results, (0,) * len(results) if isinstance(results, tuple) else 0


def _autograd_function(operation: Operation) -> Compute:
    """The `apply` of an autograd Function that takes the operation's arguments and then `modes`.

    A Function turns both kinds of differentiation off while it runs `forward`, and forward mode
    while it runs `jvp`. The enclosing transforms of torch.func would take that as meant for them,
    and give zeros, so the modes are put back.
    """
    tensor_count = len(operation.tensor_names)
    argument_count = tensor_count + len(operation.native.attributes) + 1

    def forward(ctx: Any, *args: Any) -> Any:
        modes = args[-1]
        if modes is None:
            return operation.forward(ctx, operation.compute, *args[:-1])
        with (
            torch.set_grad_enabled(modes[0]),
            set_forward_grad_enabled(modes[1]),
            below_autograd(),
        ):
            return operation.forward(ctx, operation.below_autograd, *args[:-1])

    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        gradients = operation.backward(ctx, *grads)
        return gradients + (None,) * (argument_count - len(gradients))

    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        with set_forward_grad_enabled(True):
            primals = [
                None if tensor is None else forward_ad.unpack_dual(tensor, level=0).primal
                for tensor in ctx.saved_tensors
            ]
            return operation.jvp(ctx, primals, *tangents[:tensor_count])

    return single_level_function(f"Gradkit{type(operation).__name__}", forward, backward, jvp)
