"""Each error names the function, the argument, what came and what was expected."""

import inspect
import math
import re

import numpy as np
import pytest
import torch

import gradkit
from support import OPERATORS, WRITERS, BareDLPack, to_jax, to_torch, typical_case


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def good_arguments(name):
    function = getattr(gradkit, name)
    return inspect.signature(function).bind(*typical_case(name).args()).arguments


def assert_refused(name, changes, error, came):
    """A good call with these arguments changed is refused, and its `out` is untouched."""
    function, arguments = getattr(gradkit, name), good_arguments(name)
    outs = [{}]
    if name in WRITERS:
        outs.append({"out": np.full_like(function(**arguments), 7)})
    for out in outs:
        with pytest.raises(error, match=rf"^{name}: {came}.*; expected \S") as caught:
            function(**{**arguments, **changes, **out})
        assert caught.type is error
        assert all((array == 7).all() for array in out.values())


def array_arguments(name):
    return {k: v for k, v in good_arguments(name).items() if isinstance(v, np.ndarray)}


@pytest.mark.parametrize("name", OPERATORS)
class TestEveryArray:
    def test_is_an_array(self, name):
        for argument, array in array_arguments(name).items():
            things = ["text", 1.5, {}, np.ma.array(array)]
            if argument != "group_idx":
                things += [None, array.tolist()]
                if not hasattr(np.float32, "__dlpack__"):  # With it, a scalar is a 0-d array.
                    things.append(np.float32(1))
            for thing in things:
                assert_refused(name, {argument: thing}, TypeError, f"{argument} is ")

    @pytest.mark.parametrize("convert", [np.asarray, to_torch, to_jax, BareDLPack])
    def test_has_a_supported_dtype(self, name, convert):
        for argument, array in array_arguments(name).items():
            other = "float32" if argument == "group_idx" else "int32"
            for dtype in (other, "bool", "uint8", "int16", "uint64", "complex64"):
                changes = {argument: convert(array.astype(dtype))}
                assert_refused(name, changes, TypeError, f"{argument} has dtype {dtype}")

    def test_has_none_of_numpys_odder_dtypes(self, name):
        for argument, array in array_arguments(name).items():
            for dtype in (array.dtype.newbyteorder(), np.longdouble, object, "U3", "float8_e5m2"):
                changes = {argument: array.astype(dtype)}
                assert_refused(name, changes, TypeError, f"{argument} has dtype")

    def test_is_a_dense_tensor_with_memory(self, name):
        for argument, array in array_arguments(name).items():
            tensor = to_torch(array)
            for odd in (tensor.to_sparse(), tensor.to("meta"), tensor.to(torch.float8_e4m3fn)):
                assert_refused(name, {argument: odd}, TypeError, f"{argument} (is|has) ")

    def test_shares_the_first_ones_dtype(self, name):
        for argument, array in list(array_arguments(name).items())[1:]:
            for dtype in ("float16", "float64"):
                changes = {argument: array.astype(dtype)}
                assert_refused(name, changes, TypeError, f"{argument} has dtype {dtype}")


@pytest.mark.parametrize("offset", [0, 8])
@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_a_tensor_whose_storage_was_shrunk(kept_bytes, offset):
    """Sharded training frees a parameter's storage and keeps the tensor."""
    whole = torch.ones(1 << 20)
    views = whole[offset:], whole[offset::2], whole[offset : offset + 12]
    whole.untyped_storage().resize_(kept_bytes)
    for x in views:
        with pytest.raises(TypeError, match=f"^swiglu: x has {kept_bytes} bytes of memory"):
            gradkit.swiglu(x)


def test_a_deleted_jax_array():
    x = to_jax(ones(4))
    x.delete()
    with pytest.raises(TypeError, match=r"^swiglu: x has been deleted"):
        gradkit.swiglu(x)


def test_only_the_distances_of_16_bit_points_may_be_wider():
    half, single = ones(2, 2, dtype="float16"), ones(2, 2)
    with pytest.raises(TypeError, match="x1 has dtype float16"):
        gradkit.cdist_backward(single, half, half, single)
    with pytest.raises(TypeError, match="out has dtype float32"):
        gradkit.cdist_backward(half, half, half, single, out=ones(2, 2))
    with pytest.raises(TypeError, match=r"out has dtype float64; expected float16, .* or float32"):
        gradkit.cdist(half, half, out=ones(2, 2, dtype="float64"))


GROUPED = ("grouped_bias_add", "grouped_bias_add_grad")
SWIGLU = ("swiglu", "swiglu_grad")
UNFOLD = ("unfold", "unfold_grad")
CDIST = ("cdist", "cdist_backward")
COUNTS = {"group_idx_type": "counts"}
WRAPPING_COUNTS = [2**62, 2**62, 2**62, 2**62, 45]

# The good calls have 45 rows in 5 groups; x (5, 74); input (3, 41); points (5, 19) and (7, 19).
REFUSALS = [
    (GROUPED, {"group_idx": [3, 2, 44, 45, 45]}, ValueError, "group_idx[1] is 2"),
    (GROUPED, {"group_idx": [-1, 3, 44, 45, 45]}, ValueError, "group_idx[0] is -1"),
    (GROUPED, {"group_idx": [3, 3, 44, 45, 44]}, ValueError, "group_idx[4] is 44"),
    (GROUPED, {"group_idx": [3, 3, 44, 44, 44]}, ValueError, "group_idx"),
    (GROUPED, {"group_idx": [3, 3, 44, 45, 46]}, ValueError, "group_idx"),
    (GROUPED, {"group_idx": [3, 3, 44, 45, 46], "padded": True}, ValueError, "group_idx"),
    (GROUPED, {"group_idx": [3, 3, 44, 45, 45 + 2**32]}, ValueError, "group_idx"),
    (GROUPED, {"group_idx": [46, -1, 0, 0, 0], **COUNTS}, ValueError, "group_idx"),
    (GROUPED, {"group_idx": [4, -1, 42, 0, 0], **COUNTS}, ValueError, "group_idx[1] is -1"),
    (GROUPED, {"group_idx": WRAPPING_COUNTS, **COUNTS}, ValueError, "group_idx"),
    (
        GROUPED,
        {"group_idx": [0, 0, 0, 0, 2**63]},
        ValueError,
        "group_idx[4] is 9223372036854775808",
    ),
    (GROUPED, {"group_idx": [3, 3, 44, 45, 45.0]}, TypeError, "group_idx[4] is of type float"),
    (GROUPED, {"group_idx": [[45]]}, TypeError, "group_idx[0] is of type list"),
    (GROUPED, {"group_idx": np.array([[45]])}, ValueError, "group_idx has shape (1, 1)"),
    (GROUPED, {"group_idx": np.array(45)}, ValueError, "group_idx has shape ()"),
    (GROUPED, {"group_idx_type": "starts"}, ValueError, "group_idx_type is 'starts'"),
    (GROUPED, {"group_idx_type": 1}, TypeError, "group_idx_type is of type int"),
    (GROUPED, {"padded": "no"}, TypeError, "padded is of type str"),
    (GROUPED[:1], {"bias": ones(4, 19)}, ValueError, "bias has shape (4, 19)"),
    (GROUPED[:1], {"bias": ones(5, 1)}, ValueError, "bias has shape (5, 1)"),
    (GROUPED[1:], {"group_idx": None}, ValueError, "grad_y has shape (45, 19)"),
    (GROUPED[1:], {"grad_y": ones(5, 9, 19)}, ValueError, "grad_y has shape (5, 9, 19)"),
    (SWIGLU, {"x": ones(5, 75)}, ValueError, "x has shape (5, 75)"),
    (SWIGLU, {"x": ones()}, ValueError, "x has shape ()"),
    (SWIGLU, {"dim": 0}, ValueError, "x has shape (5, 74)"),
    (SWIGLU + UNFOLD, {"dim": 2}, ValueError, "dim is 2"),
    (SWIGLU + UNFOLD, {"dim": -3}, ValueError, "dim is -3"),
    (SWIGLU + UNFOLD, {"dim": 2**32 + 1}, ValueError, "dim is 4294967297"),
    (SWIGLU + UNFOLD, {"dim": 2**64 + 1}, ValueError, "dim is 18446744073709551617"),
    (SWIGLU + UNFOLD, {"dim": 1.0}, TypeError, "dim is of type float"),
    (SWIGLU + UNFOLD, {"dim": True}, TypeError, "dim is of type bool"),
    (SWIGLU[1:], {"y_grad": ones(5, 74)}, ValueError, "y_grad has shape (5, 74)"),
    (SWIGLU[1:], {"y_grad": ones(1, 37)}, ValueError, "y_grad has shape (1, 37)"),
    (("silu_mul", "silu_mul_grad"), {"up": ones(37)}, ValueError, "up has shape (37,)"),
    (("silu_mul_grad",), {"y_grad": ones(37, 5)}, ValueError, "y_grad has shape (37, 5)"),
    (UNFOLD, {"size": 42}, ValueError, "size is 42"),
    (UNFOLD, {"size": -1}, ValueError, "size is -1"),
    (UNFOLD, {"size": None}, TypeError, "size is of type NoneType"),
    (UNFOLD, {"step": 0}, ValueError, "step is 0"),
    (UNFOLD, {"step": -2}, ValueError, "step is -2"),
    (UNFOLD[1:], {"grad_out": ones(3, 20, 5)}, ValueError, "grad_out has shape (3, 20, 5)"),
    (UNFOLD[1:], {"grad_out": ones(3, 19, 4)}, ValueError, "grad_out has shape (3, 19, 4)"),
    (UNFOLD[1:], {"input_sizes": (-3, 41)}, ValueError, "input_sizes is (-3, 41)"),
    (UNFOLD[1:], {"input_sizes": 41}, TypeError, "input_sizes is of type int"),
    (UNFOLD[1:], {"input_sizes": (3, 41.0)}, TypeError, "input_sizes[1] is of type float"),
    (UNFOLD[1:], {"input_sizes": (1,) * 64}, ValueError, "input_sizes has 64 dimensions"),
    (UNFOLD[1:], {"input_sizes": (1,) * 100}, ValueError, "input_sizes has 100 dimensions"),
    (CDIST, {"p": -1}, ValueError, "p is -1"),
    (CDIST, {"p": -1e-300}, ValueError, "p is -1e-300"),
    (CDIST, {"p": -math.inf}, ValueError, "p is -inf"),
    (CDIST, {"p": math.nan}, ValueError, "p is nan"),
    (CDIST, {"p": "2"}, TypeError, "p is of type str"),
    (CDIST, {"p": 2j}, TypeError, "p is of type complex"),
    (CDIST, {"x1": ones(19)}, ValueError, "x1 has shape (19,)"),
    (CDIST, {"x2": ones(7, 1)}, ValueError, "x2 has shape (7, 1)"),
    (CDIST, {"x1": ones(2, 5, 19), "x2": ones(3, 7, 19)}, ValueError, "x2 has shape (3, 7, 19)"),
    (CDIST[1:], {"grad": ones(7, 5)}, ValueError, "grad has shape (7, 5)"),
    (CDIST[1:], {"cdist": ones(1, 5, 7)}, ValueError, "cdist has shape (1, 5, 7)"),
]


@pytest.mark.parametrize(
    ("name", "changes", "error", "came"),
    [
        pytest.param(name, changes, error, came, id=f"{name}-{came}")
        for names, changes, error, came in REFUSALS
        for name in names
    ],
)
def test_a_wrong_shape_or_value(name, changes, error, came):
    assert_refused(name, changes, error, re.escape(came))


@pytest.mark.parametrize("width", [0, 3])
def test_groups_are_checked_even_when_there_is_nothing_to_write(width):
    with pytest.raises(ValueError, match="group_idx"):
        gradkit.grouped_bias_add_grad(ones(4, width), [])
    with pytest.raises(ValueError, match="group_idx"):
        gradkit.grouped_bias_add(ones(0, width), ones(1, width), [1])
