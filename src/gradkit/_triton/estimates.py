"""float32's exponential and logarithm as one instruction each. float64 gets the library's.

Triton's own forms spend three more instructions on subnormals, which these callers do not need.
"""

import triton
import triton.language as tl

from gradkit._triton.launch import IN_INTERPRETER


@triton.jit
def flushed_exp2(x: tl.tensor) -> tl.tensor:
    """Within 2 ulp. A result that would be subnormal in float32 is 0."""
    if x.dtype == tl.float64:
        result = tl.exp2(x)
    elif IN_INTERPRETER:
        result = tl.where(x < -126, 0, tl.exp2(x))
    else:
        result = _instruction("ex2.approx.ftz.f32 $0, $1;", x)
    return result


@triton.jit
def mantissa_log2(x: tl.tensor) -> tl.tensor:
    """For x from 1 to 2. In float32 the error is at most 2^-22."""
    if x.dtype == tl.float64 or IN_INTERPRETER:
        result = tl.log2(x)
    else:
        result = _instruction("lg2.approx.ftz.f32 $0, $1;", x)
    return result


@triton.jit
def _instruction(PTX: tl.constexpr, x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(PTX, "=f,f", [x], tl.float32, is_pure=True, pack=1)
