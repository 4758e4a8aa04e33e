"""From a kernel and the kinds of its arguments to code for the current device."""

import functools
from typing import Any

import torch
import triton
from triton.compiler import ASTSource

from gradkit._triton.facts import ONE, VECTOR_BYTES

_POINTERS = {
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
}

_OPTIONS = {
    # The error bounds count each rounding that is written, and need subnormals.
    "enable_fp_fusion": False,
    "enable_reflect_ftz": False,
    # Otherwise `debug=True`, which turns our assertions on, would add one to every 32-bit sum.
    "sanitize_overflow": False,
}


def pointer_kind(tensor: torch.Tensor | None) -> str | None:
    if tensor is None:
        return None
    aligned = tensor.data_ptr() % VECTOR_BYTES == 0
    return _POINTERS[tensor.dtype] + (f":{VECTOR_BYTES}" if aligned else "")


@functools.cache
def compiled(
    kernel: Any, kinds: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...], device: torch.device
) -> Any:
    """`kinds` are those of the leading arguments. `keywords` holds the rest, and Triton's options.

    The result is loaded on one device, which must be the current one.
    """
    constants: dict[tuple[int, ...], Any] = {}
    attributes: dict[tuple[int, ...], Any] = {}

    def type_of(kind: Any, *path: int) -> Any:
        if isinstance(kind, tuple):
            return tuple(type_of(each, *path, index) for index, each in enumerate(kind))
        if not isinstance(kind, str):
            constants[path] = 1 if kind is ONE else None
            return "constexpr"
        name, _, divisor = kind.partition(":")
        if divisor:
            attributes[path] = [["tt.divisibility", int(divisor)]]
        return name

    signature, options = {}, dict(keywords)
    for index, name in enumerate(kernel.arg_names):
        if index < len(kinds):
            signature[name] = type_of(kinds[index], index)
        else:
            signature[name], constants[index,] = "constexpr", options.pop(name)
    source = ASTSource(kernel, signature, constants, attributes)
    return triton.compile(source, options=options | _OPTIONS)
