"""Starting a kernel, on the current device and stream or in Triton's interpreter."""

import threading
from typing import Any

import numpy as np
import triton
import triton.language as tl

# Triton makes this choice for its own library functions when it is first imported.
INTERPRETED = not isinstance(tl.sum, triton.JITFunction)

# CUDA's limit on the first dimension of a grid is 2^31 - 1. A larger grid takes several launches.
MAX_PROGRAMS = 2**30

_OPTIONS = {
    # The error bounds count each rounding that is written, and need subnormals.
    "enable_fp_fusion": False,
    "enable_reflect_ftz": False,
    # Otherwise `debug=True`, which turns our assertions on, would add one to every 32-bit sum.
    "sanitize_overflow": False,
}

# The interpreter keeps the running program's number in a global.
_interpreter_lock = threading.Lock()


def launch(kernel: Any, programs: int, *arguments: Any, **keywords: Any) -> None:
    """Run `programs` programs. The kernel's first parameter is for `program_number`."""
    for first in range(0, programs, MAX_PROGRAMS):
        start = kernel[(min(programs - first, MAX_PROGRAMS),)]
        if INTERPRETED:
            with _interpreter_lock, np.errstate(all="ignore"):
                start(first, *arguments, **keywords)
        else:
            start(first, *arguments, **keywords, **_OPTIONS)


@triton.jit
def program_number(first_program: tl.tensor) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) + first_program
