"""Compiles what a call would launch, for a GPU that need not be there.

The calls take meta tensors, and go through Triton's own launch code as far as the driver. So each
kernel is specialised on its arguments as it would be in a real call.
"""

import re
import subprocess
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from gradkit import _native
from gradkit._triton import dispatch, launch


def compile_call(architecture, name, inputs, outputs, integers=(), p=0.0):
    """The compiled kernels of one call of a native operator, in the order of their launches."""
    driver = SimpleNamespace(
        # Kernels are cached by device, so each architecture needs a number that no GPU has.
        get_current_device=lambda: -architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(kernel, *arguments, grid, warmup, **keywords):
        assert grid[1:] == (1, 1)
        assert 0 < grid[0] < 2**31
        kernels.append(run(kernel, *arguments, grid=grid, warmup=True, **keywords))

    with (
        mock.patch.object(triton.runtime.jit, "driver", SimpleNamespace(active=driver)),
        mock.patch.object(launch, "driver", SimpleNamespace(active=driver)),
        mock.patch.object(launch, "plans", {}),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        dispatch.start(_native.operators[name], inputs, integers, p, outputs)
    return kernels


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
