"""Every kernel compiles for real GPUs, into code that keeps the promises."""

import importlib
import math
import pkgutil
import re

import pytest
import triton
from triton_compiler import compile_call, instructions, meta, spilled_bytes, start_calls

from gradkit import _triton
from gradkit._triton.launch import INTERPRETED
from support import DTYPES, ORDERS

pytestmark = pytest.mark.skipif(INTERPRETED, reason="this process interprets Triton")

ARCHITECTURES = (80, 90)

# kernels/conftest.py gives these their largest errors.
FLOAT32_ESTIMATES = {
    "div.full.f32",
    "ex2.approx.f32",
    "rsqrt.approx.f32",
    "sqrt.approx.f32",
}
# Only these flush subnormals to zero, and `estimates` does the same in the interpreter.
FLUSHING_ESTIMATES = {"ex2.approx.ftz.f32", "lg2.approx.ftz.f32"}
# The first guess inside float64's logarithm, which is refined to 1 ulp.
FLOAT64_SEED = "rcp.approx.ftz.f64"


def swiglu(dtype, rows=2048, half=5632):
    return "swiglu", (meta(dtype, rows, 2 * half),), (meta(dtype, rows, half),), (-1,)


def swiglu_grad(dtype, rows=2048, half=5632):
    x = meta(dtype, rows, 2 * half)
    return "swiglu_grad", (meta(dtype, rows, half), x), (x,), (-1,)


def grouped(dtype, rows=16384, width=2880, groups=32, index="int64", counts=False, padded=False):
    x, bias = meta(dtype, rows, width), meta(dtype, groups, width)
    return "grouped_bias_add", (x, bias, meta(index, groups)), (x,), (counts, padded)


def grouped_grad(*args, **kwargs):
    _, (x, bias, index), _, attributes = grouped(*args, **kwargs)
    return "grouped_bias_add_grad", (x, index), (bias,), attributes


def dense(dtype, groups=64, rows=1024, width=1024):
    x = meta(dtype, groups, rows, width)
    return "grouped_bias_add", (x, meta(dtype, groups, width), None), (x,), (False, False)


def dense_grad(*args):
    _, (x, bias, _), _, attributes = dense(*args)
    return "grouped_bias_add_grad", (x, None), (bias,), attributes


def unfold_grad(dtype, shape=(32, 160_000), dim=1, size=400, step=160):
    x = meta(dtype, *shape)
    grad_out = x.unfold(dim, size, step).contiguous()
    return "unfold_grad", (grad_out,), (x,), (shape, dim, size, step)


def cdist(dtype, p, rows=1024, columns=1024, width=128):
    points = meta(dtype, rows, width), meta(dtype, columns, width)
    return "cdist", points, (meta(dtype, rows, columns),), (p, False)


def cdist_backward(dtype, p, *sizes):
    _, (x1, x2), (pairs,), _ = cdist(dtype, p, *sizes)
    return "cdist_backward", (pairs, x1, x2, pairs), (x1,), (p,)


def cdist_backward_both(dtype, p, *sizes):
    _, inputs, _, *attributes = cdist_backward(dtype, p, *sizes)
    return "cdist_backward_both", inputs, inputs[1:3], *attributes


def broadcast_cdist_backward(dtype, p):
    x1, x2, pairs = (
        meta(dtype, 3, 1, 5, 100, 33),
        meta(dtype, 7, 1, 99, 33),
        meta(dtype, 3, 7, 5, 100, 99),
    )
    return "cdist_backward_both", (pairs, x1, x2, pairs), (x1, x2), (p,)


def transposed_silu_mul_grad(dtype):
    plain, turned = meta(dtype, 7, 333, 1001), meta(dtype, 1001, 333, 7).permute(2, 1, 0)
    return "silu_mul_grad", (plain, turned, plain), (plain, plain)


GROUPED = [(grouped, "float16"), (grouped_grad, "bfloat16")]
SHARED_SUM = (cdist_backward, "float32", 1.7, 64, 4096)
EVERY_KERNEL = [
    (swiglu, "float16"),
    (swiglu_grad, "bfloat16"),
    *GROUPED,
    (unfold_grad, "float32"),
    (cdist, "float32", 2.0),
    SHARED_SUM,
]

# Triton turns an integer argument of 1 into a constant, and one from 2^31 up into an int64.
# The interpreter does not do the first. These tiles are small, and so quick to compile.
SPECIAL_ARGUMENTS = [
    (swiglu_grad, "float64", 1, 1),
    (grouped, "float64", 1, 1, 1, "int32", 0, 1),
    (grouped_grad, "float64", 1, 1, 1, "int32", 1),
    (dense, "float32", 1, 1, 1),
    (dense_grad, "float32", 1, 1, 1),
    (unfold_grad, "float64", (1,), 0, 1, 1),
    (cdist, "float64", 1.7, 1, 1, 1),
    (cdist, "float32", math.inf, 1, 1, 1),
    (cdist_backward, "float16", 1.0, 1, 1, 1),
    (cdist_backward, "bfloat16", 0.5, 1, 1, 1),
    (cdist_backward, "float64", 3.0, 1, 1, 1),
    (cdist_backward, "float32", math.inf, 1, 1, 1),
    (grouped_grad, "float16", 2**32, 128, 1),
]

WHOLE_MATRIX = [
    *(
        (build, dtype, *sizes)
        for dtype in DTYPES
        for build, *sizes in [
            (swiglu,),
            (swiglu_grad,),
            (swiglu_grad, 2**32 + 1, 3),
            (transposed_silu_mul_grad,),
            (grouped,),
            (grouped, 2**32 + 1, 3, 5, "int32", 1, 1),
            (grouped_grad,),
            (grouped_grad, 1_000_000, 30, 3),
            (grouped_grad, 1_000_000, 1, 3),
            (grouped_grad, 131071, 255, 2047, "int32"),
            (dense,),
            (dense_grad,),
            (unfold_grad, (4096, 1024), 1, 5, 1),
            (unfold_grad, (32, 512, 512), 1, 16, 8),
            (unfold_grad, (20_000,), 0, 10_000, 1),
            (unfold_grad, (3, 2**32 + 1), 1, 399, 161),
        ]
    ),
    *((build, dtype, p) for build in (cdist, cdist_backward) for dtype in DTYPES for p in ORDERS),
    *(
        (build, dtype, p, *sizes)
        for build in (cdist, cdist_backward_both)
        for dtype, p in [
            ("float32", 2.0),
            ("bfloat16", math.inf),
            ("float16", 1.7),
            ("float64", 1.7),
        ]
        for sizes in [(1023, 1021, 127), (1024, 1024, 3), (1, 2**32, 16), (3, 5, 10**8)]
    ),
    *(
        (build, DTYPES[n % 4], p, 1, 1, 1)
        for build in (cdist, cdist_backward)
        for n, p in enumerate(ORDERS)
    ),
    *((broadcast_cdist_backward, "float32", p) for p in (0.5, 3.0, 1.7, math.inf)),
]


def parameters(calls, architectures, *marks):
    return [
        pytest.param(
            sm, call, id=f"sm{sm}-{call[0].__name__}{call[1:]}".replace(" ", ""), marks=marks
        )
        for call in calls
        for sm in architectures
    ]


def compiled(architecture, build, *args):
    return compile_call(architecture, *build(*args))


@pytest.mark.parametrize(
    ("architecture", "call"),
    parameters(EVERY_KERNEL + SPECIAL_ARGUMENTS, [90])
    + parameters(GROUPED, [80])
    + parameters(WHOLE_MATRIX, ARCHITECTURES, pytest.mark.slow),
)
def test_compiled_code(architecture, call, tmp_path):
    kernels = compiled(architecture, *call)
    assert kernels or call[:3:2] == (cdist_backward, 0)
    for kernel in kernels:
        assert f".target sm_{architecture}" in kernel.asm["ptx"]
        used = instructions(kernel)
        assert any(name.startswith("st.global") for name in used)
        # Triton may turn a sum of products into a matrix product, in TF32.
        assert not {name for name in used if re.match(r"atom|red\.|mma|wgmma", name)}
        inexact = {name for name in used if re.search(r"\.(approx|full|ftz)\b", name)}
        assert inexact <= FLOAT32_ESTIMATES | FLUSHING_ESTIMATES | {FLOAT64_SEED}
        # Without a rounding mode, the assembler may fuse these.
        assert not {name for name in used if re.fullmatch(r"(add|sub|mul)\.f\d+", name)}
        assert not re.search(r"tt\.addptr .*[ x<]i32>? loc", kernel.asm["ttir"])
        assert spilled_bytes(kernel, tmp_path) == 0
        assert kernel.metadata.shared <= 48 * 1024


def test_every_kernel_is_compiled_by_default():
    modules = [
        importlib.import_module(f"{_triton.__name__}.{module.name}")
        for module in pkgutil.iter_modules(_triton.__path__)
    ]
    written = {
        function
        for module in modules
        for function in vars(module).values()
        if isinstance(function, triton.JITFunction) and function.arg_names[0] == "first_program"
    }
    launched = {kernel.src.fn for call in EVERY_KERNEL for kernel in compiled(90, *call)}
    assert {function.__name__ for function in written - launched} == {"program_number", "_tile"}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("call", GROUPED, ids=["add", "grad"])
def test_group_ends_are_asserted_in_a_normal_build(architecture, call):
    """Meta tensors have no values, so these calls also show that the ends are not read back."""
    assert not triton.knobs.runtime.debug
    kernel = compiled(architecture, *call)[0]
    assert len(re.findall(r"call\S*\s+__assertfail", kernel.asm["ptx"])) == 2
    assert len(re.findall(r'tt\.assert .*"gradkit: group_idx', kernel.asm["ttir"])) == 2


@pytest.mark.parametrize("call", EVERY_KERNEL[:5], ids=lambda call: call[0].__name__)
def test_memory_bound_kernels_load_16_bytes_a_thread(call):
    used = instructions(compiled(90, *call)[0])
    assert any(re.fullmatch(r"ld\.global\S*\.v4\.b32", name) for name in used)


@pytest.mark.parametrize("call", EVERY_KERNEL, ids=lambda call: call[0].__name__)
def test_a_remembered_launch_is_the_one_that_triton_makes(call):
    build, *args = call
    first, second = start_calls(90, [build(*args), build(*args)])
    assert first
    assert second == first


def test_a_kernel_for_aligned_tensors_is_not_reused_for_others():
    aligned = swiglu("float16")
    name, (x,), *rest = aligned
    shifted = (name, (meta("float16", x.numel() + 1)[1:].view(x.shape),), *rest)
    (first,), (second,), (third,) = start_calls(90, [aligned, shifted, aligned])
    assert first.kernel is third.kernel is not second.kernel


@pytest.mark.parametrize(
    ("architecture", "call"),
    parameters(GROUPED[1:], ARCHITECTURES) + parameters([SHARED_SUM], [90]),
)
def test_a_launch_that_may_start_early_waits_before_it_reads(architecture, call):
    first, second = compiled(architecture, *call)
    assert not first.metadata.launch_pdl
    assert second.metadata.launch_pdl == (architecture >= 90)
    waits = "griddepcontrol.wait" in second.asm["ptx"].partition("ld.global")[0]
    assert waits == second.metadata.launch_pdl
