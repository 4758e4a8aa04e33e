"""Starting a kernel, on the current device and stream or in Triton's interpreter."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.runtime import driver

from gradkit._triton import compilation
from gradkit._triton.facts import VECTOR_BYTES, separate

# Triton makes this choice for its own library functions when it is first imported.
INTERPRETED = not isinstance(tl.sum, triton.JITFunction)
IN_INTERPRETER = tl.constexpr(INTERPRETED)

# CUDA's limit on the first dimension of a grid is 2^31 - 1. A larger grid takes several launches.
MAX_PROGRAMS = 2**30

# A thread's most registers. With no stated limit, the assembler spills to fit one more program.
ALL_REGISTERS = 255

# The interpreter keeps the running program's number in a global.
_interpreter_lock = threading.Lock()

_MOST_PLANS = 4096
plans: dict[tuple[Any, ...], Any] = {}

_Arguments = ParamSpec("_Arguments")
_Plan = TypeVar("_Plan")


def planned(plan: Callable[_Arguments, _Plan]) -> Callable[_Arguments, _Plan]:
    """Remember what `plan` returns, as working it out takes longer than most kernels run.

    Of a tensor, the plan may read only the shape, strides and type. The first argument is one.
    """

    @functools.wraps(plan)
    def remembered(*arguments: Any) -> Any:
        key = (plan, arguments[0].device) + tuple([  # noqa: RUF005
            (value.shape, value.stride(), value.dtype) if isinstance(value, torch.Tensor) else value
            for value in arguments
        ])  # fmt: skip
        if (found := plans.get(key)) is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            found = plans[key] = cast(Any, plan)(*arguments)
        return found

    return cast(Callable[_Arguments, _Plan], remembered)


class Launch:
    """A kernel with every argument but its tensors, whose device and types must not vary.

    The kernel takes `first_program` for `program_number`, the tensors, `scalars` and `keywords`.
    Scalars may be marked with `facts`. The last tensor is never None.
    """

    def __init__(self, kernel: Any, programs: int, *scalars: Any, **keywords: Any) -> None:
        self._kernel, self._programs, self._keywords = kernel, programs, keywords
        self._scalars, self._kinds = separate(scalars)
        constants = [keywords[name] for name in kernel.arg_names if name in keywords]
        self._rest = (*self._scalars, *constants)
        # For each alignment of the pointers, what starts each part of the grid.
        self._starts: dict[tuple[bool, ...], list[Callable[..., None]]] = {}

    def __call__(self, *tensors: Any) -> None:
        if INTERPRETED:
            with _interpreter_lock, np.errstate(all="ignore"):
                for first, grid in self._parts():
                    self._kernel[grid](first, *tensors, *self._scalars, **self._keywords)
            return
        # Given a tensor, Triton would ask the driver about its address on each call.
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        aligned = tuple([address % VECTOR_BYTES == 0 for address in addresses])
        if (starts := self._starts.get(aligned)) is None:
            starts = self._starts[aligned] = self._compile(tensors)
        for start in starts:
            start(*addresses, *self._rest)

    def _parts(self) -> list[tuple[int, tuple[int, int, int]]]:
        """Each launch's first program and grid."""
        firsts = range(0, self._programs, MAX_PROGRAMS)
        return [(first, (min(self._programs - first, MAX_PROGRAMS), 1, 1)) for first in firsts]

    def _compile(self, tensors: tuple[Any, ...]) -> list[Callable[..., None]]:
        if self._programs == 0:
            return []
        kinds = ("i64", *map(compilation.pointer_kind, tensors), *self._kinds)
        keywords = tuple(self._keywords.items())
        code = compilation.compiled(self._kernel, kinds, keywords, tensors[-1].device)
        return [functools.partial(code[grid], first) for first, grid in self._parts()]


def can_overlap() -> bool:
    """Whether a launch with `launch_pdl=True` may start while the one before it still runs."""
    return not INTERPRETED and driver.active.get_current_target().arch >= 90


@triton.jit
def let_next_start(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def await_previous(OVERLAP: tl.constexpr) -> None:
    """Every program of an overlapping launch calls this, before it reads the other's results."""
    if OVERLAP:
        gdc_wait()


@triton.jit
def program_number(first_program: tl.tensor) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) + first_program
