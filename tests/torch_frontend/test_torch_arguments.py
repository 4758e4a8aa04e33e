"""Errors, tensors without elements, and autocast."""

import contextlib
import math

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch_cases import Calling, each_case, randn, value_and_gradients

import gradkit
import gradkit.torch as gt
from support import assert_same_bits

ones = torch.ones

# Each makes its tensors when it is called, so that they are real, meta or fake.
BAD_CALLS = [
    (ValueError, lambda api: api.cdist(ones(3), ones(2, 3))),
    (ValueError, lambda api: api.cdist(ones(2, 3), ones(2, 4))),
    (ValueError, lambda api: api.cdist(ones(2, 2, 3), ones(3, 2, 3))),
    (ValueError, lambda api: api.cdist(ones(2, 3), ones(2, 3), -1)),
    (ValueError, lambda api: api.cdist(ones(2, 3), ones(2, 3), math.nan)),
    (TypeError, lambda api: api.cdist(ones(2, 3), ones(2, 3), "fro")),
    (TypeError, lambda api: api.cdist(ones(2, 3).half(), ones(2, 3))),
    (TypeError, lambda api: api.cdist(ones(2, 3).long(), ones(2, 3).long())),
    (ValueError, lambda api: api.swiglu(ones(2, 3))),
    (ValueError, lambda api: api.swiglu(ones(()))),
    (ValueError, lambda api: api.swiglu(ones(2, 4), 2)),
    (TypeError, lambda api: api.swiglu(ones(2, 4), 1.0)),
    (TypeError, lambda api: api.swiglu(ones(2, 4).cfloat())),
    (ValueError, lambda api: api.silu_mul(ones(2, 3), ones(3))),
    (TypeError, lambda api: api.silu_mul(ones(3), ones(3).double())),
    (ValueError, lambda api: api.unfold(ones(4), 0, 5, 1)),
    (ValueError, lambda api: api.unfold(ones(4), 0, 2, 0)),
    (ValueError, lambda api: api.unfold(ones(4), 1, 2, 1)),
    (TypeError, lambda api: api.unfold(ones(4).bool(), 0, 2, 1)),
    (ValueError, lambda api: api.grouped_bias_add(ones(4, 2), ones(2, 2))),
    (ValueError, lambda api: api.grouped_bias_add(ones(4, 2), ones(3, 2), [1, 4])),
    (ValueError, lambda api: api.grouped_bias_add(ones(4, 2), ones(2, 2), [3, 2])),
    (ValueError, lambda api: api.grouped_bias_add(ones(4, 2), ones(2, 2), [1, 3])),
    (TypeError, lambda api: api.grouped_bias_add(ones(4, 2), ones(2, 2), [1.0, 4])),
    (TypeError, lambda api: api.grouped_bias_add(ones(4, 2), ones(2, 2), ones(2))),
    (TypeError, lambda api: api.grouped_bias_add(ones(4, 2), ones(1, 2), np.array([4], ">i8"))),
    (TypeError, lambda api: api.grouped_bias_add(ones(1, 4, 2), ones(1, 2), padded=1)),
    (ValueError, lambda api: api.grouped_bias_add(ones(1, 4, 2), ones(1, 2), group_idx_type="")),
]


@pytest.mark.parametrize(("kind", "call"), BAD_CALLS)
def test_real_meta_and_fake_tensors_get_the_top_level_error(kind, call):
    with pytest.raises(kind) as expected:
        call(gradkit)
    for place in (contextlib.nullcontext(), torch.device("meta"), FakeTensorMode()):
        with place, pytest.raises(kind) as raised:
            call(gt)
        assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ones(2, 2).numpy(), "up is of type ndarray; expected a PyTorch tensor"),
        (None, "up is of type NoneType"),
        (ones(2, 2).to_sparse(), "up is sparse, nested or quantized"),
        (ones(2, 2, device="meta"), "up is on meta; expected a tensor on cpu"),
    ],
)
def test_wrong_kinds_of_tensor(value, message):
    with pytest.raises(TypeError, match=f"silu_mul: {message}"):
        gt.silu_mul(ones(2, 2), value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_result_too_large_to_allocate(dtype):
    points = ones(1, 1, dtype=dtype, requires_grad=True).expand(2**28, 1)
    with pytest.raises(MemoryError, match="cdist: cannot allocate the result"):
        gt.cdist(points, points)


@pytest.mark.parametrize("function", [gt.cdist, gt.silu_mul])
def test_a_storage_freed_under_its_tensor(function):
    """Sharded training does this to parameters, also between the forward and the backward."""
    x = ones(9, 64, requires_grad=True)[1:]
    loss = function(x, x).sum()
    x.untyped_storage().resize_(0)
    for call in (lambda: function(x, x), loss.backward):
        with pytest.raises(TypeError, match="has 0 bytes of memory behind it"):
            call()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("step", [1, 3])
def test_a_storage_must_reach_its_tensors_last_byte(step, dtype):
    gate, up = ones(4, 6, dtype=dtype), ones(7, 6 * step, dtype=dtype)[2:6, ::step]
    needed = (36 * step - step + 1) * dtype.itemsize
    up.untyped_storage().resize_(needed)
    assert torch.equal(gt.silu_mul(gate, up), gt.silu_mul(gate, gate))
    up.untyped_storage().resize_(needed - 1)
    message = f"silu_mul: up has {needed - 1} bytes of memory behind it; expected at least {needed}"
    with pytest.raises(TypeError, match=message):
        gt.silu_mul(gate, up)


def test_the_patch_does_not_hand_a_freed_storage_to_pytorch():
    x = ones(9, 64)
    x.untyped_storage().resize_(0)
    with gt.patch() as patch, pytest.raises(TypeError, match="x1 has 0 bytes of memory behind it"):
        torch.cdist(x, x)
    assert patch.counts["cdist"] == gt.CallCounts(gradkit=1, pytorch=0)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (2, 1, 5), (1, 1)])
@pytest.mark.parametrize("inference", [False, True])
def test_a_result_is_what_torch_empty_would_make(shape, inference):
    with torch.inference_mode(inference):
        result, expected = gt.silu_mul(ones(shape), ones(shape)), torch.empty(shape)
    assert (result.shape, result.stride()) == (expected.shape, expected.stride())
    assert result.is_inference() == inference
    assert result.untyped_storage().resizable()


@each_case
def test_meta_tensors_get_the_real_layout(case):
    def layouts(device):
        inputs = [x.to(device).requires_grad_() for x in case.inputs(torch.float16)]
        result = case.ours(*inputs)
        tensors = (result, *torch.autograd.grad(result, inputs, torch.ones_like(result)))
        assert {tensor.device.type for tensor in tensors} == {device}
        return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]

    assert layouts("meta") == layouts("cpu")


def test_a_listed_index_goes_to_the_device_of_the_rows():
    with FakeTensorMode():
        x, bias = torch.empty(4, 2, device="cuda"), torch.empty(2, 2, device="cuda")
        assert gt.grouped_bias_add(x, bias, [1, 4]).device == x.device


@pytest.mark.parametrize("index", [torch.tensor([3, 2]), torch.tensor([3, 2]).numpy()])
def test_an_index_on_the_host_is_checked_before_it_moves(index):
    with pytest.raises(ValueError, match="grouped_bias_add: group_idx"):
        gt.grouped_bias_add(ones(2, 2, device="meta"), ones(2, 2, device="meta"), index)


def test_the_default_device_does_not_move_a_result():
    x, bias = randn(4, 2), randn(2, 2)
    with torch.device("meta"):
        result = gt.grouped_bias_add(x, bias, [2, 4])
    assert_close(result, x + bias[[0, 0, 1, 1]])


F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
AUTOCASTS = [
    (gt.cdist, [(3, 2), (4, 2)], [BF16, BF16], F32),
    (gt.cdist, [(3, 2), (4, 2)], [F32, F16], F32),
    (gt.cdist, [(3, 2), (4, 2)], [F64, F64], F64),
    (gt.grouped_bias_add, [(2, 3, 2), (2, 2)], [BF16, F32], BF16),
    (gt.grouped_bias_add, [(2, 3, 2), (2, 2)], [F32, BF16], F32),
    (gt.silu_mul, [(3,), (3,)], [BF16, F32], F32),
    (gt.silu_mul, [(3,), (3,)], [BF16, F16], F32),
    (gt.silu_mul, [(3,), (3,)], [BF16, BF16], BF16),
    (gt.swiglu, [(4,)], [F32], F32),
    (gt.swiglu, [(4,)], [BF16], BF16),
    (lambda x: gt.unfold(x, 0, 2, 1), [(4,)], [F32], F32),
]


@pytest.mark.parametrize(("function", "shapes", "dtypes", "expected"), AUTOCASTS)
def test_autocast(function, shapes, dtypes, expected):
    inputs = [randn(*shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    by_hand = value_and_gradients(lambda *xs: function(*[x.to(expected) for x in xs]), inputs)
    with torch.autocast("cpu"):
        assert_same_bits(value_and_gradients(function, inputs), by_hand)


def test_an_exported_program_follows_autocast():
    x, bias = randn(2, 3, 2, dtype=F32), randn(2, 2, dtype=F32)
    exported = torch.export.export(Calling(gt.grouped_bias_add), (x, bias)).module()
    with torch.autocast("cpu"):
        result = exported(x.bfloat16(), bias)
    assert_same_bits(result, gt.grouped_bias_add(x.bfloat16(), bias.bfloat16()))
