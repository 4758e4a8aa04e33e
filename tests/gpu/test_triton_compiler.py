"""Every kernel compiles for real GPUs, into code that keeps the promises."""

import importlib
import math
import pkgutil
import re

import pytest
import triton
from triton_calls import (
    broadcast_cdist_backward,
    cdist,
    cdist_backward,
    cdist_backward_both,
    chamfer,
    col2im,
    dense,
    dense_grad,
    gated,
    gated_grad,
    grouped,
    grouped_grad,
    im2col,
    kernel_sum,
    kernel_sum_backward,
    knn,
    meta,
    neighbours_grad,
    queries_grad,
    ragged_knn,
    softmin,
    softmin_backward,
    swiglu,
    swiglu_grad,
    transposed_silu_mul_grad,
    unfold_grad,
)
from triton_compiler import compile_call, instructions, resources, start_calls

from gradkit import _triton
from gradkit._triton import layout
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


GROUPED = [(grouped, "float16"), (grouped_grad, "bfloat16")]
SHARED_SUM = (cdist_backward, "float32", 1.7, 64, 4096)
RAGGED = (ragged_knn, "float32", "squared", 16, 1024, 1024, 3, 2)
SOFTMIN = (softmin, "float32", "squared")
EVERY_KERNEL = [
    (swiglu, "float16"),
    (swiglu_grad, "bfloat16"),
    (gated, "bfloat16", 0, True),
    (gated_grad, "float32", 2, True),
    *GROUPED,
    (unfold_grad, "float32"),
    (im2col, "float32"),
    (col2im, "bfloat16"),
    (cdist, "float32", 2.0),
    SHARED_SUM,
    RAGGED,
    (chamfer, "bfloat16", "squared", 100, 100),
    (neighbours_grad, "float32", 2.0),
    SOFTMIN,
    (kernel_sum_backward, "bfloat16", "squared", 8),
]

# A marked integer argument of 1 becomes a constant, and one from 2^31 up an int64. The interpreter
# does not do the first. With fitted tiles these are quick to compile.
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

PAIR_KINDS = [
    ("float32", 2.0),
    ("float32", "squared"),
    ("float16", 1.7),
    ("bfloat16", math.inf),
    ("float64", 2.0),
    ("float64", 1.7),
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
            *((gate, kind, kind == 0) for gate in (gated, gated_grad) for kind in range(3)),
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
            (unfold_grad, (900,), 0, 450, 3),
            (unfold_grad, (4096, 900), 1, 450, 3),
            (unfold_grad, (20_000,), 0, 10_000, 1),
            (unfold_grad, (3, 2**32 + 1), 1, 399, 161),
            (im2col, (2, 3, 64, 64, 64), (3, 5, 7), 2, 1, 2),
            (col2im, (2, 3, 64, 64, 64), (3, 5, 7), 2, 1, 3),
            (col2im, (8, 64, 56, 56), 4),
            (im2col, (1, 1), (1,), 1, 0),
            (col2im, (1, 2**33), (4,), 3, 0, 2**31),
        ]
    ),
    *(
        (build, dtype, p)
        for build in (cdist, cdist_backward)
        for dtype in DTYPES
        for p in (*ORDERS, "squared")
    ),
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
    # Narrow points whose pairs are not read in vectors come nearest to spilling.
    *(
        (cdist_backward_both, "float32", p, 1023, 1021, width, 8)
        for p in (2.0, 3.0)
        for width in (3, 16, 32)
    ),
    (cdist, "float64", 3.0, 1023, 1021, 5),
    *(
        (build, dtype, p, *sizes)
        for dtype, p in PAIR_KINDS
        for build, *sizes in [
            (chamfer,),
            (knn, 16),
            (ragged_knn, 100, 1021, 1021, 127, 3),
            (knn, 32, 1, 2**32, 16),
            (queries_grad, 100, 1021, 1021, 127),
            (neighbours_grad, 1, 2**32, 100, 64),
            (softmin,),
            (softmin, 1, 2**32, 127),
            (kernel_sum, 9, 1021, 1021, 127, 3),
            (softmin_backward,),
            (softmin_backward, 1, 2**22, 127),
            (kernel_sum_backward,),
            (kernel_sum_backward, 9, 1021, 1021, 127, 3),
        ]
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
def test_compiled_code(architecture, call, tmp_path, monkeypatch):
    if call in SPECIAL_ARGUMENTS:
        monkeypatch.setattr(layout, "FREE_PADDING", 0)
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
        assert resources(kernel, tmp_path).spilled_bytes == 0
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
    helpers = {"program_number", "_tile", "_pairs"}
    assert {function.__name__ for function in written - launched} == helpers


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("call", GROUPED, ids=["add", "grad"])
def test_group_ends_are_asserted_in_a_normal_build(architecture, call):
    """Meta tensors have no values, so these calls also show that the ends are not read back."""
    assert not triton.knobs.runtime.debug
    kernel = compiled(architecture, *call)[0]
    assert len(re.findall(r"call\S*\s+__assertfail", kernel.asm["ptx"])) == 2
    assert len(re.findall(r'tt\.assert .*"gradkit: group_idx', kernel.asm["ttir"])) == 2


@pytest.mark.parametrize(("call", "name", "count"), [(RAGGED, "lengths", 2), (SOFTMIN, "eps", 1)])
def test_lengths_and_eps_are_asserted_in_a_normal_build(call, name, count):
    kernel = compiled(90, *call)[0]
    assert len(re.findall(r"call\S*\s+__assertfail", kernel.asm["ptx"])) == count
    assert len(re.findall(rf'tt\.assert .*"gradkit: {name}', kernel.asm["ttir"])) == count


@pytest.mark.parametrize("call", EVERY_KERNEL[:5], ids=lambda call: call[0].__name__)
def test_memory_bound_kernels_load_16_bytes_a_thread(call):
    used = instructions(compiled(90, *call)[0])
    assert any(re.fullmatch(r"ld\.global\S*\.v4\.b32", name) for name in used)


@pytest.mark.parametrize("call", EVERY_KERNEL, ids=lambda call: call[0].__name__)
def test_a_launch_passes_what_the_compiled_code_assumes(call):
    build, *args = call
    first, second = start_calls(90, [build(*args), build(*args)])
    assert first
    assert second == first
    for kernel, _, arguments in first:
        source = kernel.src
        passed = dict(leaves(arguments))
        types = dict(leaves(tuple(source.signature.values())))
        assert passed.keys() == types.keys()
        for path, constant in source.constants.items():
            assert passed[path] in (constant, constant or 0)  # An absent tensor's address is 0.
        parameters = re.search(r"tt\.func public .*", kernel.asm["ttir"])[0].split("%")[1:]
        values = [value for path, value in passed.items() if path not in source.constants]
        for parameter, value in zip(parameters, values, strict=True):
            assert isinstance(value, float) == (": f64" in parameter)
            if divisor := re.search(r"tt\.divisibility = (\d+)", parameter):
                assert value % int(divisor[1]) == 0


def leaves(nested, *path):
    for index, value in enumerate(nested):
        if isinstance(value, tuple):
            yield from leaves(value, *path, index)
        else:
            yield (*path, index), value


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
