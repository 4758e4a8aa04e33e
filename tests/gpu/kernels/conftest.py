"""Makes the interpreter as unforgiving as a GPU may be."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton_device import INTERPRETED

from gradkit._triton import launch, layout

# The float32 operations that a GPU only estimates, and their relative errors: 2 ulp or 1.
# test_triton_compiler.py checks that the kernels use no other estimate.
ESTIMATES = {
    "create_fdiv": 2.0**-22,
    "create_exp2": 2.0**-22,
    "create_sqrt": 2.0**-23,
    "create_rsqrt": 2.0**-22,
}
LOG2_ABSOLUTE_ERROR = 2.0**-22
# PTX defines 2^0 as exactly 1. It says no such thing of log2(1).
EXACT_AT = {"create_exp2": 0}

TRITON = tuple(map(int, triton.__version__.split(".")[:2]))


def _estimate(operation, relative=0.0, absolute=0.0, exact_at=None):
    """The operation with its largest error, up or down according to the result's last bit."""

    def estimated(builder, *operands):
        result = operation(builder, *operands)
        if result.dtype != tl.float32:
            return result
        direction = np.where(result.data.view(np.uint32) & 1, -1.0, 1.0)
        if exact_at is not None:
            direction[operands[0].data == exact_at] = 0
        values = result.data * (1 + direction * relative) + direction * absolute
        return interpreter.TensorHandle(values.astype(np.float32), result.dtype)

    return estimated


def _exact_fma(x, y, z):
    if not all(map(math.isfinite, (x, y, z))):
        return z if math.isfinite(x) and math.isfinite(y) else x * y + z
    if x == 0 or y == 0 or z == 0:
        return x * y + z
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fused(builder, x, y, z):
    """For float32 this rounds twice, which differs from once about one time in 2^29."""
    if z.data.dtype == np.float64:
        values = np.frompyfunc(_exact_fma, 3, 1)(x.data, y.data, z.data)
    else:
        values = np.multiply(x.data, y.data, dtype=np.float64) + z.data
    return interpreter.TensorHandle(np.asarray(values, z.data.dtype), z.dtype.scalar)


def _mend_older_interpreter(monkeypatch):
    """Its fma is unfused, and it may turn a loop's bounds into ints as NumPy no longer allows."""
    patch_tensor = interpreter._patch_lang_tensor

    def with_index(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", with_index)
    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_fma", _fused)


class Memory:
    """Where the running kernel's tensors are. An access to anything else fails the test."""

    def __init__(self):
        self.spans = []
        self.kernels = []

    def launched(self, kernel, arguments):
        self.kernels.append(kernel.__name__)
        tensors = [a for a in arguments if hasattr(a, "data_ptr") and a.numel()]
        self.spans = [(t.data_ptr(), t[(-1,) * t.ndim].data_ptr()) for t in tensors]

    def guarding(self, access, mask_position):
        def guarded(builder, *operands):
            addresses = operands[0].data[operands[mask_position].data]
            inside = np.zeros(addresses.shape, bool)
            for first, last in self.spans:
                inside |= (first <= addresses) & (addresses <= last)
            assert inside.all(), "an access outside the kernel's tensors"
            return access(builder, *operands)

        return guarded


@pytest.fixture(autouse=True)
def fresh_plans(monkeypatch):
    """Some tests change the limits that plans follow."""
    monkeypatch.setattr(launch, "plans", {})


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    if not INTERPRETED:
        return None
    builder, memory = interpreter.InterpreterBuilder, Memory()
    if TRITON < (3, 9):
        _mend_older_interpreter(monkeypatch)
    # Tiles fit their calls, as in a large one. That is quicker here, and reaches more of them.
    monkeypatch.setattr(layout, "FREE_PADDING", 0)
    for name, error in ESTIMATES.items():
        estimate = _estimate(getattr(builder, name), relative=error, exact_at=EXACT_AT.get(name))
        monkeypatch.setattr(builder, name, estimate)
    log2 = _estimate(builder.create_log2, absolute=LOG2_ABSOLUTE_ERROR)
    monkeypatch.setattr(builder, "create_log2", log2)
    for name, mask_position in (("create_masked_load", 1), ("create_masked_store", 2)):
        monkeypatch.setattr(builder, name, memory.guarding(getattr(builder, name), mask_position))

    # As on a GPU. The interpreter would work out each 32-bit sum twice, and ignore the verdict.
    options = dataclasses.replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)

    run, patch_language = interpreter.InterpretedFunction.run, interpreter._patch_lang
    patched = {}

    def watched(kernel, *arguments, **keywords):
        memory.launched(kernel, arguments)
        patched.clear()
        return run(kernel, *arguments, **keywords)

    # The interpreter patches the language anew for each device function, in most of its time.
    def patch_once_a_launch(function):
        package = function.__module__.partition(".")[0]
        if package not in patched:
            patched[package] = patch_language(function)
        return patched[package]

    monkeypatch.setattr(interpreter.InterpretedFunction, "run", watched)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once_a_launch)
    return memory
