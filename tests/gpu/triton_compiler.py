"""Compiles what a call would launch, for a GPU that need not be there.

The calls take meta tensors, and go through Triton's launch code as far as the driver. So each
kernel is specialised on its arguments as it would be in a real call.
"""

import collections
import contextlib
import functools
import re
import subprocess
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from gradkit import _native
from gradkit._triton import compilation, dispatch, launch


@contextlib.contextmanager
def _gpu(architecture):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    with contextlib.ExitStack() as patches:
        for module in (triton.compiler.compiler, launch):
            patches.enter_context(
                mock.patch.object(module, "driver", SimpleNamespace(active=driver))
            )
        patches.enter_context(mock.patch.object(launch, "plans", {}))
        # Meta tensors have one device, whatever the architecture.
        fresh = functools.cache(compilation.compiled.__wrapped__)
        patches.enter_context(mock.patch.object(compilation, "compiled", fresh))
        yield


def _start(name, inputs, outputs, attributes=()):
    dispatch.start(_native.operators[name], inputs, attributes, outputs)


class Started(NamedTuple):
    kernel: CompiledKernel
    grid: tuple[int, ...]
    # What Triton's launcher gets for the kernel's parameters.
    arguments: tuple


def start_calls(architecture, calls):
    """For each call of a native operator in turn, the launches that would reach the driver."""
    launches = []

    def launcher(kernel):
        def record(*passed):
            arguments = passed[-len(kernel.src.signature) :]
            launches[-1].append(Started(kernel, passed[:3], arguments))

        return record

    with (
        _gpu(architecture),
        mock.patch.object(CompiledKernel, "run", property(launcher)),
        mock.patch.object(CompiledKernel, "_init_handles"),
        mock.patch.object(CompiledKernel, "launch_metadata", return_value=None),
    ):
        for call in calls:
            launches.append([])
            _start(*call)
    return launches


def compile_call(architecture, *call):
    """The compiled kernels of one call, in the order of their launches."""
    (launches,) = start_calls(architecture, [call])
    for started in launches:
        assert started.grid[1:] == (1, 1)
        assert 0 < started.grid[0] < 2**31
    return [started.kernel for started in launches]


def specialisations(calls):
    """What Triton would be asked to compile for these calls, by its own keys. Nothing is."""
    keys = set()

    def record(source, options):
        keys.add((source.name, source.hash(), str(options)))
        return collections.defaultdict(lambda: lambda *arguments: None)

    with _gpu(90), mock.patch.object(triton, "compile", record):
        for call in calls:
            _start(*call)
    return keys


def instructions(kernel):
    return set(re.findall(r"^\s+(?:@\S+\s+)?([a-z][\w.]*)[\s;]", kernel.asm["ptx"], re.MULTILINE))


class Resources(NamedTuple):
    registers: int
    # What each thread keeps in local memory, for want of registers.
    spilled_bytes: int


def resources(kernel, folder):
    (cubin := folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
    usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.search(r"REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", usage)
    registers, stack, local = map(int, found.groups())
    return Resources(registers, stack + local)
