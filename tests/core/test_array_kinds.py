"""NumPy, PyTorch, JAX and bare DLPack arrays, alone and mixed."""

import gc
import itertools

import jax
import numpy as np
import pytest
import torch

import gradkit
from support import (
    DTYPES,
    OPERATORS,
    TORCH_LAYOUTS,
    BareDLPack,
    as_tuple,
    assert_same_bits,
    cases,
    normal,
    relayout,
    to_jax,
    to_numpy,
    to_torch,
    typical_case,
)


class OldDLPack(BareDLPack):
    """An exporter from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__()


# How to make each kind of array, and the type of the results that it gives.
KINDS = {
    "numpy": (np.asarray, np.ndarray),
    "torch": (to_torch, torch.Tensor),
    "jax": (to_jax, jax.Array),
    "dlpack": (BareDLPack, np.ndarray),
    "old_dlpack": (OldDLPack, np.ndarray),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_numpys_bits(kind, dtype):
    convert, result_type = KINDS[kind]
    for case in cases():
        result = case.run(case.args(dtype, convert))
        assert all(isinstance(array, result_type) for array in as_tuple(result))
        assert_same_bits(result, case.run(case.args(dtype)), case)


@pytest.mark.parametrize("name", OPERATORS)
def test_the_first_argument_decides_the_kind(name):
    case = typical_case(name)
    expected = case.run(case.args("bfloat16"))
    for first, other in itertools.permutations(KINDS, 2):
        args = (
            KINDS[first][0](case.args("bfloat16")[0]),
            *case.args("bfloat16", KINDS[other][0])[1:],
        )
        result = case.run(args)
        assert all(isinstance(array, KINDS[first][1]) for array in as_tuple(result))
        assert_same_bits(result, expected, f"{first} with {other}")


@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
@pytest.mark.parametrize("name", OPERATORS)
def test_strided_tensors_give_contiguous_results(name, layout):
    case = typical_case(name)
    result = case.run(case.args("float32", lambda array: to_torch(relayout(array, layout))))
    assert_same_bits(result, case.run(case.args()))
    assert name == "unfold" or all(tensor.is_contiguous() for tensor in as_tuple(result))


@pytest.mark.parametrize("convert", [np.asarray, BareDLPack])
@pytest.mark.parametrize("name", OPERATORS)
def test_inputs_may_be_read_only_and_are_never_modified(name, convert):
    case = typical_case(name)
    args = case.args()
    expected = case.run(args)
    arrays = [a for a in args if isinstance(a, np.ndarray)]
    assert_same_bits(arrays, case.args()[: len(arrays)])
    for array in arrays:
        array.flags.writeable = False
    assert_same_bits(case.run([*map(convert, arrays), *args[len(arrays) :]]), expected)


def test_subclasses_are_read_as_plain_arrays(tmp_path):
    x = normal((3, 4))
    mapped = np.memmap(tmp_path / "x", np.float32, "w+", shape=x.shape)
    mapped[:] = x
    assert type(gradkit.swiglu(mapped)) is np.ndarray
    frozen = torch.nn.Parameter(to_torch(x), requires_grad=False)
    assert type(gradkit.swiglu(frozen)) is torch.Tensor
    assert_same_bits((gradkit.swiglu(mapped), gradkit.swiglu(frozen)), [gradkit.swiglu(x)] * 2)


@pytest.mark.parametrize(
    "group_idx", [[2, 4], (2, 4), range(2, 5, 2), [np.int8(2), torch.tensor(4)]]
)
def test_group_idx_may_be_a_sequence(group_idx):
    assert gradkit.grouped_bias_add_grad(torch.ones(4, 1), group_idx).tolist() == [[2], [2]]


def test_attributes_may_be_numpy_scalars():
    x = normal((3, 4))
    assert_same_bits(gradkit.cdist(x, x, np.float32(3)), gradkit.cdist(x, x, 3))
    windows = gradkit.unfold(x, np.int32(1), np.uint8(2), np.int64(2))
    for sizes in (np.array(x.shape), torch.Size(x.shape)):
        assert_same_bits(gradkit.unfold_grad(windows, sizes, 1, 2, 2), x)


def test_pytorchs_defaults_do_not_move_a_result():
    x = to_torch(normal((3, 4), "float64"))
    with torch.device("meta"), torch.autocast("cpu"):
        result = gradkit.swiglu(x)
    assert_same_bits(result, gradkit.swiglu(x))


class TestUnfoldView:
    @pytest.mark.parametrize("dtype", DTYPES)
    @pytest.mark.parametrize("convert", [np.asarray, BareDLPack])
    def test_numpy_gives_a_read_only_view(self, convert, dtype):
        x = normal((4, 9), dtype)
        windows = gradkit.unfold(convert(x), 1, 3, 2)
        assert np.shares_memory(windows, x)
        assert not windows.flags.writeable
        assert x.flags.writeable

    @pytest.mark.parametrize("case", cases("unfold"), ids=str)
    def test_is_laid_out_like_pytorchs(self, case):
        x, *window = case.args("float32", lambda array: to_torch(relayout(array, "transposed")))
        ours, theirs = gradkit.unfold(x, *window), x.unfold(*window)
        assert (ours.shape, ours.data_ptr()) == (theirs.shape, theirs.data_ptr())
        followed = [axis for axis, size in enumerate(theirs.shape) if size > 1 and theirs.numel()]
        for axis in followed:
            assert ours.stride(axis) == theirs.stride(axis)
            assert gradkit.unfold(x.numpy(), *window).strides[axis] == 4 * theirs.stride(axis)

    @pytest.mark.parametrize("kind", KINDS)
    def test_outlives_its_input(self, kind):
        windows = gradkit.unfold(KINDS[kind][0](np.arange(2.0**17)), 0, 2, 2**16)
        gc.collect(0)
        assert to_numpy(windows).tolist() == [[0, 1], [2**16, 2**16 + 1]]

    @pytest.mark.parametrize("kind", KINDS)
    def test_a_step_too_large_for_a_stride(self, kind):
        x = normal((3, 4))
        assert_same_bits(gradkit.unfold(KINDS[kind][0](x), 0, 2, 2**63 - 1), x[:2].T[None])


class TestLazyTensors:
    """PyTorch keeps some negations and zeros out of memory, and DLPack does not say so."""

    @pytest.mark.parametrize("name", OPERATORS)
    def test_negated_inputs(self, name):
        def lazily_negated(array):
            return torch._neg_view(to_torch(-array))

        case = typical_case(name)
        assert_same_bits(case.run(case.args("float32", lazily_negated)), case.run(case.args()))

    @pytest.mark.parametrize("name", OPERATORS)
    def test_zero_inputs(self, name):
        case = typical_case(name)
        first, *rest = case.args()
        result = case.run([torch._efficientzerotensor(first.shape), *rest])
        assert_same_bits(result, case.run([np.zeros_like(first), *rest]))

    def test_the_imaginary_part_of_a_conjugate(self):
        x = normal((3, 4))
        imaginary = torch.complex(to_torch(x), to_torch(x)).conj().imag
        assert_same_bits(gradkit.silu_mul(x, imaginary), gradkit.silu_mul(x, -x))

    @pytest.mark.parametrize("out", [torch._neg_view(torch.ones(2)), torch._efficientzerotensor(2)])
    def test_neither_can_be_written(self, out):
        with pytest.raises(ValueError, match=r"^swiglu: out is a lazily negated or zero tensor"):
            gradkit.swiglu(torch.ones(4), out=out)
