"""PyTorch's own sample inputs for the operators that gradkit serves."""

import pytest
import torch
from torch.testing import assert_close
from torch_cases import value_and_gradients

import gradkit.torch as gt

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
NAMES = ("cdist", "unfold", "nn.functional.unfold")


@pytest.fixture(scope="module")
def op_infos():
    # Imported late, because it takes seconds. It also freezes backend flags for every later test.
    allowed = torch.backends.flags_frozen() is False
    from torch.testing._internal.common_methods_invocations import op_db

    setattr(torch.backends, "__allow_nonbracketed_mutation_flag", allowed)
    return {info.name: info for info in op_db if info.name in NAMES}


def check_sample(ours, stock, tensors, options):
    """Against PyTorch in float64, on the same values and the same rounded weights."""
    dtype = tensors[0].dtype
    found = value_and_gradients(lambda *x: ours(*x, *options), tensors)
    exact = value_and_gradients(
        lambda *x: stock(*x, *options).to(dtype), [x.double() for x in tensors]
    )
    for actual, expected in zip(found, exact, strict=True):
        scale = expected.abs().max().item() if expected.numel() else 0
        roundoffs = 1 if dtype.itemsize == 2 else 64
        tolerance = roundoffs * torch.finfo(dtype).eps * scale
        assert_close(actual, expected.to(dtype), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cdist_samples(op_infos, dtype):
    def direct(x1, x2, p, compute_mode):
        return torch.cdist(x1, x2, p, "donot_use_mm_for_euclid_dist")

    samples = list(op_infos["cdist"].sample_inputs("cpu", dtype))
    assert len(samples) > 100
    for sample in samples:
        x2, *options = sample.args
        check_sample(gt.cdist, direct, (sample.input, x2), options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unfold_samples(op_infos, dtype):
    samples = list(op_infos["unfold"].sample_inputs("cpu", dtype))
    assert len(samples) > 10
    for sample in samples:
        check_sample(gt.unfold, torch.Tensor.unfold, (sample.input,), sample.args)
        ours, stock = gt.unfold(sample.input, *sample.args), sample.input.unfold(*sample.args)
        assert ours.data_ptr() == stock.data_ptr()


@pytest.mark.parametrize("name", ["cdist", "unfold"])
def test_samples_through_the_patch(op_infos, name):
    info = op_infos[name]
    samples = list(info.sample_inputs("cpu", torch.float64))

    def run_all():
        return [
            value_and_gradients(lambda x, rest=sample.args: info.op(x, *rest), [sample.input])
            for sample in samples
        ]

    expected = run_all()
    with gt.patch() as patch:
        assert_close(run_all(), expected)
    counts = patch.counts["cdist" if name == "cdist" else "unfold_backward"]
    assert counts == gt.CallCounts(gradkit=len(samples), pytorch=0)


def image_calls(op_infos, dtype):
    """PyTorch has samples for F.unfold alone. F.fold takes their results."""
    functional = torch.nn.functional
    for sample in op_infos["nn.functional.unfold"].sample_inputs("cpu", dtype):
        x, window = sample.input, sample.args
        yield functional.unfold, gt.im2col, x, window
        yield functional.fold, gt.col2im, functional.unfold(x, *window), (x.shape[-2:], *window)


@pytest.mark.parametrize("dtype", DTYPES)
def test_image_samples(op_infos, dtype):
    calls = list(image_calls(op_infos, dtype))
    assert len(calls) > 200
    for stock, ours, tensor, options in calls:
        check_sample(ours, stock, (tensor,), options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_image_samples_through_the_patch(op_infos, dtype):
    calls = list(image_calls(op_infos, dtype))

    def run_all():
        return [
            value_and_gradients(lambda x, f=stock, rest=options: f(x, *rest), [tensor])
            for stock, _, tensor, options in calls
        ]

    expected = run_all()
    with gt.patch() as patch:
        assert_close(run_all(), expected, rtol=0, atol=0)
    served = sum(tensor.numel() > 0 and not dtype.is_complex for _, _, tensor, _ in calls)
    counts = gt.CallCounts(gradkit=served, pytorch=len(calls) - served)
    assert patch.counts["im2col"] == patch.counts["col2im"] == counts
