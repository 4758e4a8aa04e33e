"""`out=`: what it may be, and what it may share memory with."""

import collections
import math
import random
import signal

import numpy as np
import pytest
import torch

import gradkit
from support import (
    DTYPES,
    LAYOUTS,
    WRITERS,
    BareDLPack,
    assert_same_bits,
    cases,
    normal,
    relayout,
    repeated_one,
    to_jax,
    to_torch,
    typical_case,
)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", WRITERS)
def test_every_element_is_written_in_any_layout(name, dtype):
    for case in cases(name):
        args = case.args(dtype)
        expected = case.run(args)
        for layout in LAYOUTS:
            out = relayout(np.full_like(expected, math.nan), layout)
            assert case.run(args, out=out) is out
            assert_same_bits(out, expected, f"{case} {layout}")


@pytest.mark.parametrize("name", WRITERS)
def test_the_gaps_of_a_strided_out_are_left_alone(name):
    case = typical_case(name)
    expected = case.run(case.args())
    for inner in (np.s_[..., 1:-1, 1:-1], np.s_[..., ::2, ::2]):
        *batch, rows, columns = expected.shape
        shape = (rows + 2, columns + 2) if inner[1].step is None else (2 * rows, 2 * columns)
        whole = np.full((*batch, *shape), 7, np.float32)
        case.run(case.args(), out=whole[inner])
        whole[inner] = 7
        assert (whole == 7).all()


@pytest.mark.parametrize("wrap_out", [np.asarray, to_torch, BareDLPack])
@pytest.mark.parametrize("convert", [np.asarray, to_torch, to_jax, BareDLPack])
def test_out_may_be_of_another_kind(convert, wrap_out):
    for case in map(typical_case, WRITERS):
        expected = case.run(case.args())
        memory = np.full_like(expected, math.nan)
        out = wrap_out(memory)
        assert case.run(case.args("float32", convert), out=out) is out
        assert_same_bits(memory, expected, case)


@pytest.mark.parametrize("name", WRITERS)
def test_an_unfit_out_is_refused_and_untouched(name):
    case = typical_case(name)
    args = case.args()
    shape = case.run(args).shape
    memory = np.full(2 * math.prod(shape), 7, np.float32)
    fit = memory[: math.prod(shape)].reshape(shape)
    read_only = np.lib.stride_tricks.as_strided(fit, writeable=False)
    for out, error, words in [
        (read_only, ValueError, "is read-only"),
        (BareDLPack(read_only), ValueError, "is read-only"),
        (to_jax(fit), TypeError, "is a JAX array"),
        (fit.tolist(), TypeError, "is of type list"),
        (fit[None], ValueError, "has shape"),
        (fit[1:], ValueError, "has shape"),
        (fit.view(np.int32), TypeError, "has dtype int32"),
        (memory.view(np.float64).reshape(shape), TypeError, "has dtype float64"),
        (to_torch(fit)[:1].expand(shape), ValueError, "overlaps itself"),
        (
            np.lib.stride_tricks.as_strided(fit, shape, [4] * fit.ndim),
            ValueError,
            "overlaps itself",
        ),
    ]:
        with pytest.raises(error, match=f"^{name}: out {words}"):
            case.run(args, out=out)
        assert (memory == 7).all()


class TestVersionCounter:
    @pytest.mark.parametrize("convert", [np.asarray, to_torch])
    @pytest.mark.parametrize("name", WRITERS)
    def test_autograd_notices_the_write(self, name, convert):
        case = typical_case(name)
        saved = to_torch(case.run(case.args()))
        loss = (torch.ones_like(saved, requires_grad=True) * saved).sum()
        case.run(case.args("float32", convert), out=saved[:])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    def test_reading_and_refusing_leave_it(self):
        x, out = torch.ones(4), torch.ones(3)
        gradkit.swiglu(x)
        with pytest.raises(ValueError, match="out has shape"):
            gradkit.swiglu(x, out=out)
        assert (x._version, out._version) == (0, 0)

    @pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
    def test_a_call_stopped_by_a_signal_handler_counts_as_a_write(self, error):
        def handler(*_):
            raise error

        point, out = repeated_one(1, 2**36), torch.empty(1, 1)
        gradkit.cdist(point[:, :1], point[:, :1], out=out)
        before = signal.signal(signal.SIGVTALRM, handler)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            with pytest.raises(error):
                gradkit.cdist(point, point, out=out)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)
        assert out._version == 2

    def test_an_inference_tensor_has_none(self):
        with torch.inference_mode():
            x = torch.ones(4)
            assert_same_bits(gradkit.swiglu(x, out=torch.empty(2)), gradkit.swiglu(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "position"),
    [("swiglu_grad", 1), ("silu_mul", 0), ("silu_mul", 1), ("grouped_bias_add", 0)],
)
def test_an_elementwise_result_may_replace_its_input(name, position, dtype):
    for case in cases(name):
        expected = case.run(case.args(dtype))
        for layout in LAYOUTS:
            args = list(case.args(dtype))
            args[position] = relayout(args[position], layout)
            case.run(args, out=args[position][...])
            assert_same_bits(args[position], expected, f"{case} {layout}")


def test_one_array_as_both_inputs_and_the_output():
    x = normal((300, 301))
    expected = gradkit.silu_mul(x, x)
    assert_same_bits(gradkit.silu_mul(x, x, out=x), expected)


@pytest.mark.parametrize(
    ("call", "other"),
    [
        (lambda a, b: gradkit.silu_mul(a, b, out=a.T), "gate"),
        (lambda a, b: gradkit.silu_mul(b, a, out=a[::-1]), "up"),
        (lambda a, b: gradkit.silu_mul(a, a.T, out=a), "up"),
        (lambda a, b: gradkit.silu_mul(a[1:], b[1:], out=a[:-1]), "gate"),
        (lambda a, b: gradkit.swiglu(a, out=a[:, :2]), "x"),
        (lambda a, b: gradkit.swiglu_grad(a[:, :2], b, out=a), "y_grad"),
        (lambda a, b: gradkit.grouped_bias_add(b, a, [1, 1, 1, 4], out=a), "bias"),
        (lambda a, b: gradkit.grouped_bias_add_grad(a, [1, 2, 3, 4], out=a), "grad_y"),
        (lambda a, b: gradkit.grouped_bias_add_grad(b, a[0].view("i4"), out=a), "group_idx"),
        (lambda a, b: gradkit.unfold_grad(a[..., None], a.shape, 1, 1, 1, out=a), "grad_out"),
        (lambda a, b: gradkit.cdist(b, a, out=a), "x2"),
        (lambda a, b: gradkit.cdist_backward(b, a, b, b, out=a), "x1"),
        (lambda a, b: gradkit.cdist_backward(b, b, b, a, out=to_torch(a)), "cdist"),
    ],
)
def test_any_other_overlap_is_refused(call, other):
    a = normal((4, 4))
    with pytest.raises(ValueError, match=f"out overlaps {other};"):
        call(a, normal((4, 4)))
    assert_same_bits(a, normal((4, 4)))


@pytest.mark.parametrize(
    "split",
    [
        lambda a: (a[:200], a[200:]),
        lambda a: (a[:, :300], a[:, 300:]),
        lambda a: (a[::2], a[1::2]),
        lambda a: (a[:, ::2], a[::-1, ::-2]),
        lambda a: (a[:200, :200], a[:200, 200:400].T),
        lambda a: (a[::2, ::3], a[1::2, 1::3]),
    ],
)
def test_disjoint_slices_of_one_buffer_are_accepted(split):
    x, out = split(normal((400, 600)))
    expected = gradkit.silu_mul(x, x)
    assert_same_bits(gradkit.silu_mul(x, x, out=out), expected)


def random_view(memory, shape, dtype, rng):
    """A view with any byte strides, and the addresses of all its bytes."""
    unit = rng.choice([1, np.dtype(dtype).itemsize])
    strides = [unit * rng.randint(-40 // unit, 40 // unit) for _ in shape]
    start = memory.size // 2 + unit * rng.randint(-20 // unit, 20 // unit)
    view = np.ndarray(shape, dtype, memory, start, strides)
    firsts = [start + sum(map(math.prod, zip(i, strides, strict=True))) for i in np.ndindex(shape)]
    return view, [first + byte for first in firsts for byte in range(view.itemsize)]


@pytest.mark.parametrize("out_dtype", ["float16", "float32"])
def test_the_overlap_test_agrees_with_brute_force(out_dtype):
    rng, memory, seen = random.Random(0), np.zeros(1024, np.uint8), collections.Counter()
    for _ in range(3000):
        batch, rows, others, width = (rng.randint(1, 3) for _ in range(4))
        x1, read = random_view(memory, (batch, rows, width), "float16", rng)
        out, written = random_view(memory, (batch, rows, others), out_dtype, rng)
        expected = "accepted"
        if len(set(written)) < len(written):
            expected = "cdist: out overlaps itself"
        elif not set(written).isdisjoint(read):
            expected = "cdist: out overlaps x1"
        try:
            gradkit.cdist(x1, np.zeros((others, width), "float16"), out=out)
            verdict = "accepted"
        except ValueError as error:
            verdict = str(error).split(";")[0]
        assert verdict == expected, (x1.shape, x1.strides, out.shape, out.strides)
        seen[verdict] += 1
    assert len(seen) == 3
    assert min(seen.values()) > 300


def test_what_a_bounded_search_cannot_decide_is_refused():
    rng = random.Random(0)
    strides = [rng.randrange(2**54, 2**55) for _ in range(24)]
    out = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (2,) * 24, strides)
    x = np.broadcast_to(np.float32(1), out.shape)
    with pytest.raises(ValueError, match="out may overlap itself"):
        gradkit.silu_mul(x, x, out=out)
