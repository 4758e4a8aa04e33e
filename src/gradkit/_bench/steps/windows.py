"""Windows of images: im2col and col2im alone, and stock code that takes windows under the patch."""

import abc
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

import gradkit
from gradkit import reference
from gradkit._bench import limits, timing
from gradkit._bench.data import Array, normal
from gradkit._bench.races import WITH_OUT
from gradkit._bench.steps.step import Arrays, Peer, Run, Step, jax_step, torch_step
from gradkit._sliding import columns_shape, sliding, window_counts


@dataclass(frozen=True)
class Windows(Step):
    """Square windows of images (N, C, H, W)."""

    shape: tuple[int, int, int, int]
    size: int
    dilation: int = 1
    padding: int = 0
    stride: int = 1

    @property
    def window(self) -> tuple[Any, ...]:
        return sliding("im2col", self.size, self.dilation, self.padding, self.stride)

    def columns_by_slices(self, xp: Any, padded: Any) -> Any:
        """im2col as compilers like it, from the padded images."""
        height, width = (n * self.stride for n in window_counts(self.shape, *self.window))
        starts = range(0, self.size * self.dilation, self.dilation)
        taps = [
            padded[..., i : i + height : self.stride, j : j + width : self.stride]
            for i in starts
            for j in starts
        ]
        return xp.stack(taps, 2).reshape(columns_shape(self.shape, *self.window))

    def jax_im2col(self, x: Any) -> Any:
        import jax.numpy as jnp

        return self.columns_by_slices(jnp, jnp.pad(x, [(0, 0)] * 2 + [(self.padding,) * 2] * 2))

    def scaled(self, factor: float) -> Self:
        batch, channels, *image = self.shape
        planes = max(1, round(batch * channels * factor))
        channels = min(channels, planes)
        return replace(self, shape=(planes // channels, channels, image[0], image[1]))

    def describe(self) -> str:
        options = {
            "dilation": self.dilation > 1,
            "padding": self.padding,
            "stride": self.stride > 1,
        }
        named = [f", {name} {getattr(self, name)}" for name in options if options[name]]
        return "x".join(map(str, self.shape)) + f", {self.size}x{self.size}" + "".join(named)


@dataclass(frozen=True, kw_only=True)
class Alone(Windows):
    """One call, with no gradient."""

    # The first argument has its second dimension innermost: channels last, or transposed columns.
    turned: bool = False
    # Whether the compilers take part, or only PyTorch's own kernel.
    compilers: bool = False

    @abc.abstractmethod
    def call(self, module: Any, array: Any, **keywords: Any) -> Any:
        """The function of gradkit, or of a module that has the same ones."""

    @abc.abstractmethod
    def stock(self, tensor: Any) -> Any: ...

    @abc.abstractmethod
    def in_jax(self, array: Any) -> Any: ...

    def laid_out(self, shape: tuple[int, ...]) -> Array:
        if not self.turned:
            return normal(0, shape, self.dtype)
        return np.moveaxis(normal(0, (shape[0], *shape[2:], shape[1]), self.dtype), -1, 1)

    def ours(self, inputs: Arrays) -> Run:
        import gradkit.torch

        return _on_tensor(partial(self.call, gradkit.torch), inputs[0])

    def peers(self, inputs: Arrays) -> list[Peer]:
        def compiled() -> Run:
            import torch

            torch.compiler.reset()
            return _on_tensor(torch.compile(self.stock, dynamic=False, fullgraph=True), inputs[0])

        def jitted() -> Run:
            import jax

            function, array = jax.jit(self.in_jax), jax.device_put(inputs[0])
            return lambda: [function(array).block_until_ready()]

        peers = [Peer("PyTorch", "eager", partial(_on_tensor, self.stock, inputs[0]))]
        if self.compilers:
            peers += [Peer("torch.compile", "compiled", compiled), Peer("JAX", "jax", jitted)]
        return peers

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        return [self.call(reference, inputs[0])]

    def ceilings(self, inputs: Arrays) -> timing.Runs:
        if not self.compilers:
            return {}
        out = self.call(gradkit, inputs[0])
        # Of im2col's bytes nearly all are written, and a fill is the fastest way to do that.
        runs = limits.streams(inputs, out, with_torch=True) if out.size < inputs[0].size else {}
        runs = runs or {"PyTorch fill": _on_tensor(lambda tensor: tensor.fill_(1), out)}
        return {**runs, WITH_OUT: partial(self.call, gradkit, inputs[0], out=out)}


def _on_tensor(function: Any, array: Array) -> Run:
    from gradkit._bench.torch_peers import to_torch

    tensor = to_torch(array)
    return lambda: [function(tensor)]


@dataclass(frozen=True, kw_only=True)
class Im2col(Alone):
    def inputs(self) -> Arrays:
        return (self.laid_out(self.shape),)

    def call(self, module: Any, array: Any, **keywords: Any) -> Any:
        return module.im2col(array, *self.window, **keywords)

    def stock(self, tensor: Any) -> Any:
        import torch

        return torch.nn.functional.unfold(
            tensor, self.size, self.dilation, self.padding, self.stride
        )

    def in_jax(self, array: Any) -> Any:
        return self.jax_im2col(array)


@dataclass(frozen=True, kw_only=True)
class Col2im(Alone):
    def inputs(self) -> Arrays:
        return (self.laid_out(columns_shape(self.shape, *self.window)),)

    def call(self, module: Any, array: Any, **keywords: Any) -> Any:
        return module.col2im(array, self.shape[2:], *self.window, **keywords)

    def stock(self, tensor: Any) -> Any:
        import torch

        window = self.size, self.dilation, self.padding, self.stride
        return torch.nn.functional.fold(tensor, self.shape[2:], *window)

    def in_jax(self, array: Any) -> Any:
        import jax

        image = jax.ShapeDtypeStruct(self.shape, array.dtype)
        return jax.linear_transpose(self.jax_im2col, image)(array)[0]


@dataclass(frozen=True)
class Patched(Windows):
    """Stock PyTorch code, with and without `patch()`. The last input is the result's gradient.

    Starting or ending a patch discards compiled code, so `torch.compile` cannot take turns with it.
    """

    @abc.abstractmethod
    def forward(self, *tensors: Any) -> Any: ...

    def setting(self) -> AbstractContextManager[Any]:
        import gradkit.torch

        return gradkit.torch.patch(cuda=self.device == "cuda")

    def ours(self, inputs: Arrays) -> Run:
        return torch_step(self.forward, inputs[:-1], inputs[-1])

    def peers(self, inputs: Arrays) -> list[Peer]:
        return [Peer("PyTorch", "eager", partial(self.ours, inputs))]

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        return self.ours(tuple(array.astype(np.float64) for array in inputs))()


@dataclass(frozen=True)
class Convolution(Patched):
    """`F.unfold` and a matmul, with as many channels out as in."""

    def inputs(self) -> Arrays:
        (batch, rows, windows), channels = columns_shape(self.shape, *self.window), self.shape[1]
        shapes = self.shape, (channels, rows), (batch, channels, windows)
        return tuple(normal(seed, shape, self.dtype) for seed, shape in enumerate(shapes))

    def forward(self, *tensors: Any) -> Any:
        import torch

        x, weight = tensors
        return weight @ torch.nn.functional.unfold(x, *self.window)

    def peers(self, inputs: Arrays) -> list[Peer]:
        jitted = partial(jax_step, lambda x, w: w @ self.jax_im2col(x), inputs[:-1], inputs[-1])
        return [*super().peers(inputs), Peer("JAX", "jax", jitted)]


@dataclass(frozen=True)
class Strips(Patched):
    """`Tensor.unfold` along the images' rows."""

    def inputs(self) -> Arrays:
        windows = *self.shape[:-1], window_counts(self.shape, *self.window)[-1], self.size
        return normal(0, self.shape, self.dtype), normal(1, windows, self.dtype)

    def forward(self, *tensors: Any) -> Any:
        return tensors[0].unfold(3, self.size, self.stride)

    def describe(self) -> str:
        return "x".join(map(str, self.shape)) + f", dim 3, size {self.size}, step {self.stride}"
