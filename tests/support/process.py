"""Process-wide settings, and fresh processes."""

import contextlib
import ctypes
import inspect
import os
import platform
import resource
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from gradkit import _native

_TESTS = Path(__file__).parents[1]

# The word of fenv_t that holds the vector unit's mode, and the bits of each mode in it.
_MODE_WORD, FLOAT_MODES = {
    "x86_64": (7, {"flush": 0x8040, "down": 0x2000, "up": 0x4000, "flush_and_chop": 0xE040}),
    "aarch64": (0, {"flush": 1 << 24, "down": 2 << 22, "up": 1 << 22, "flush_and_chop": 7 << 22}),
}.get(platform.machine(), (0, {}))


@contextlib.contextmanager
def using_isa(name):
    before = _native.active_isa()
    _native.select_isa(name)
    try:
        yield
    finally:
        _native.select_isa(before)


@contextlib.contextmanager
def using_threads(count):
    """For calls on anything but PyTorch tensors. The default count comes back afterwards."""
    _native.set_thread_count(count)
    try:
        yield
    finally:
        _native.set_thread_count(0)


@contextlib.contextmanager
def using_float_mode(name):
    """Put this thread in one of `FLOAT_MODES`, and check afterwards that it still is."""
    libm, bits = ctypes.CDLL("libm.so.6"), FLOAT_MODES[name]
    before, during = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    during[:] = before[:]
    during[_MODE_WORD] |= bits
    libm.fesetenv(during)
    try:
        yield
        libm.fegetenv(during)
    finally:
        libm.fesetenv(before)
    assert during[_MODE_WORD] & bits == bits, "the floating-point mode was not restored"


def run_python(code, *, env=None, cwd=None, timeout=300):
    """Run code in a new interpreter that can import `support`, and return what it printed.

    It must exit with status 0. A value of None in `env` unsets that variable.
    """
    __tracebackhide__ = True
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_TESTS)]))
    variables = {**os.environ, "PYTHONPATH": path, **(env or {})}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={name: value for name, value in variables.items() if value is not None},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done.stdout.strip()


def run_isolated(function, *args, **options):
    """`run_python` for a module-level function: one that may crash, hang or change its process."""
    __tracebackhide__ = True
    module = f"runpy.run_path({inspect.getfile(inspect.unwrap(function))!r})"
    code = f"import runpy; {module}[{function.__name__!r}](*{args!r})"
    return run_python(code, **options)


@contextlib.contextmanager
def resource_limits(*, more_bytes=1 << 30, more_seconds=10):
    """Cap this process's address space and CPU time, counting from what it has used."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    caps = {
        resource.RLIMIT_AS: mapped + more_bytes,
        resource.RLIMIT_CPU: int(time.process_time()) + more_seconds,
    }
    before = {kind: resource.getrlimit(kind) for kind in caps}
    try:
        for kind, cap in caps.items():
            resource.setrlimit(kind, (cap, before[kind][1]))
        yield
    finally:
        for kind, limits in before.items():
            resource.setrlimit(kind, limits)
