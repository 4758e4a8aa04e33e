"""Process-wide settings, and fresh processes."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from gradkit import _native

_TESTS = Path(__file__).parents[1]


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


def run_python(code, *, env=None, timeout=300):
    """Run code in a new interpreter that can import `support`, and return what it printed.

    It must exit with status 0. A value of None in `env` unsets that variable.
    """
    __tracebackhide__ = True
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_TESTS)]))
    variables = {**os.environ, "PYTHONPATH": path, **(env or {})}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}")
    return done.stdout.strip()
