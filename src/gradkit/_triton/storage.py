"""Between the stored types and the compute type.

bfloat16 is widened by a shift. The interpreter rounds to it by hand, as its own cast truncates.
"""

import torch
import triton
import triton.language as tl

from gradkit._triton.launch import IN_INTERPRETER


def compute_dtype(stored: torch.dtype) -> torch.dtype:
    return torch.float64 if stored is torch.float64 else torch.float32


@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Values in the compute type, and zero where `mask` is false."""
    if pointers.dtype.element_ty == tl.bfloat16:
        bits = tl.load(pointers.to(tl.pointer_type(tl.uint16)), mask, other=0)
        values = (bits.to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif pointers.dtype.element_ty == tl.float16:
        values = tl.load(pointers, mask, other=0).to(tl.float32)
    else:
        values = tl.load(pointers, mask, other=0)
    return values


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """Round to nearest even."""
    if IN_INTERPRETER and pointers.dtype.element_ty == tl.bfloat16:
        bits = values.to(tl.uint32, bitcast=True)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        # Rounding would carry a NaN with every fraction bit set over to -0.
        rounded = tl.where(values == values, rounded, 0x7FC0)
        tl.store(pointers.to(tl.pointer_type(tl.uint16)), rounded.to(tl.uint16), mask)
    else:
        tl.store(pointers, values.to(pointers.dtype.element_ty), mask)


@triton.jit
def zeros_for(pointer: tl.tensor, SHAPE: tl.constexpr) -> tl.tensor:
    """A tile of zeros in the compute type of what `pointer` points to."""
    return tl.full(SHAPE, 0, tl.float64 if pointer.dtype.element_ty == tl.float64 else tl.float32)
