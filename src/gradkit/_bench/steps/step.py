"""What a row of whole steps has to provide."""

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

from gradkit._bench.data import Array
from gradkit._bench.problems import Workload
from gradkit._bench.timing import Runs

Arrays: TypeAlias = tuple[Array, ...]
# Makes one step, and returns its value and gradients as arrays of any framework.
Run: TypeAlias = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Peer:
    name: str
    # A key of `PEER_PACKAGES`.
    family: str
    # Called outside the timing, and only if the family's package imports.
    prepare: Callable[[], Run]
    # Rough guesses of a step's cost on two cores. They only keep hopeless peers from running.
    seconds: float = 0
    bytes: float = 0


@dataclass(frozen=True, kw_only=True)
class Step(Workload):
    # How far each result may be from the expected one, relative to it in the 2-norm. Beyond this
    # gradkit fails the row, and a peer whose first result is so far off is marked as inexact.
    tolerance: float = 1e-5
    # If set, `ours` and `peers` are given the inputs as tensors on this PyTorch device.
    device: str | None = None

    def placed(self, arrays: Arrays) -> tuple[Any, ...]:
        if self.device is None:
            return arrays
        from gradkit._bench.torch_peers import to_torch

        return tuple(to_torch(array).to(self.device) for array in arrays)

    @abc.abstractmethod
    def inputs(self) -> Arrays:
        """Seeded, and the same for every contender."""

    @abc.abstractmethod
    def ours(self, inputs: Arrays) -> Run: ...

    @abc.abstractmethod
    def peers(self, inputs: Arrays) -> list[Peer]: ...

    @abc.abstractmethod
    def expected(self, inputs: Arrays) -> Sequence[Any]:
        """What a `Run` should return, computed in float64."""

    def setting(self) -> AbstractContextManager[Any]:
        """In force for gradkit's step, and never for a peer's. Starting it is not timed."""
        return nullcontext()

    def ceilings(self, inputs: Arrays) -> Runs:
        """For a step that has a limit, what `Field.race` takes."""
        return {}


def torch_step(forward: Callable[..., Any], leaves: Arrays, grad: Array | None = None) -> Run:
    """`forward(*leaves)` on tensors, and every leaf's gradient. A scalar needs no `grad`."""
    import torch

    from gradkit._bench.torch_peers import to_torch

    tensors = [to_torch(leaf).requires_grad_() for leaf in leaves]
    upstream = None if grad is None else to_torch(grad)

    def run() -> Sequence[Any]:
        value = forward(*tensors)
        return value.detach(), *torch.autograd.grad(value, tensors, upstream)

    return run


def compiled_step(forward: Callable[..., Any], leaves: Arrays, grad: Array | None = None) -> Run:
    import torch

    # Rows share their formulas' code, and Dynamo stops recompiling a function after a few.
    torch.compiler.reset()
    return torch_step(torch.compile(forward, dynamic=False, fullgraph=True), leaves, grad)


def jax_step(forward: Callable[..., Any], leaves: Arrays, grad: Array | None = None) -> Run:
    """The same on JAX arrays, jitted as a whole."""
    import jax

    jax.config.update("jax_enable_x64", False)

    @jax.jit
    def step(operands: Sequence[jax.Array], upstream: jax.Array | None) -> Sequence[jax.Array]:
        value, pullback = jax.vjp(forward, *operands)
        return value, *pullback(jax.numpy.ones_like(value) if upstream is None else upstream)

    arguments = jax.device_put((leaves, grad))
    return lambda: jax.block_until_ready(step(*arguments))
