"""Compiles what a call would launch, for a GPU that need not be there.

The calls take meta tensors, and go through Triton's own launch code as far as the driver. So each
kernel is specialised on its arguments as it would be in a real call.
"""

import contextlib
import re
import subprocess
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from gradkit import _native
from gradkit._triton import dispatch, launch


@contextlib.contextmanager
def _gpu(architecture):
    driver = SimpleNamespace(
        # Kernels are cached by device, so each architecture needs a number that no GPU has.
        get_current_device=lambda: -architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    with contextlib.ExitStack() as patches:
        for module in (triton.runtime.jit, triton.compiler.compiler, launch):
            patches.enter_context(
                mock.patch.object(module, "driver", SimpleNamespace(active=driver))
            )
        patches.enter_context(mock.patch.object(launch, "plans", {}))
        yield


class Started(NamedTuple):
    kernel: CompiledKernel
    grid: tuple[int, ...]
    # What Triton's launcher gets after the grid, with each tensor as its type.
    arguments: list


def start_calls(architecture, calls):
    """For each call of a native operator in turn, the launches that would reach the driver."""
    launches = []

    def launcher(kernel):
        def record(*passed):
            arguments = [getattr(value, "dtype", value) for value in passed[3:]]
            launches[-1].append(Started(kernel, passed[:3], arguments))

        return record

    def start(name, inputs, outputs, attributes=()):
        launches.append([])
        dispatch.start(_native.operators[name], inputs, attributes, outputs)

    with (
        _gpu(architecture),
        mock.patch.object(CompiledKernel, "run", property(launcher)),
        mock.patch.object(CompiledKernel, "_init_handles"),
        mock.patch.object(CompiledKernel, "launch_metadata", return_value=None),
    ):
        for call in calls:
            start(*call)
    return launches


def compile_call(architecture, *call):
    """The compiled kernels of one call, in the order of their launches."""
    (launches,) = start_calls(architecture, [call])
    for started in launches:
        assert started.grid[1:] == (1, 1)
        assert 0 < started.grid[0] < 2**31
    return [started.kernel for started in launches]


def meta(dtype, *shape):
    return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")


def instructions(kernel):
    return set(re.findall(r"^\s+(?:@\S+\s+)?([a-z][\w.]*)[\s;]", kernel.asm["ptx"], re.MULTILINE))


def spilled_bytes(kernel, folder):
    """What each thread keeps in local memory, for want of registers."""
    (cubin := folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
    usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stack, local = re.search(r"STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", usage).groups()
    return int(stack) + int(local)
