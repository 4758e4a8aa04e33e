"""A group index is checked where it is: on the host as on the CPU, or by the kernel."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton_device import checked, needs_gpu, needs_interpreter, on_device

import gradkit
import gradkit.torch
from gradkit._triton import grouped_bias
from support import BareDLPack, normal, relayout, run_python

ROWS = 600
BAD_ENDS = [
    [400, 300, 600],
    [-1, 300, 600],
    [100, 300, 601],
    [100, 300, 599],
    [2**62, -(2**63), 2**63 - 1],
    [600, 0, 600],
]
ON_THE_HOST = {
    "list": np.ndarray.tolist,
    "reversed array": lambda array: relayout(array, "reversed"),
    "unaligned array": lambda array: relayout(array, "unaligned"),
    "CPU tensor": torch.from_numpy,
    "DLPack": BareDLPack,
}


@pytest.mark.parametrize("convert", ON_THE_HOST.values(), ids=ON_THE_HOST)
def test_an_index_on_the_host_is_copied_over(convert):
    rows, counts = normal((9, 4)), np.array([2, 0, 7], np.int32)
    result = gradkit.grouped_bias_add_grad(
        on_device(rows), convert(counts), group_idx_type="counts"
    )
    assert torch.equal(result, checked("grouped_bias_add_grad", rows, counts.cumsum()))


@pytest.mark.parametrize("convert", ON_THE_HOST.values(), ids=ON_THE_HOST)
@pytest.mark.parametrize("kind", ["ends", "counts"])
@pytest.mark.parametrize("entries", [*BAD_ENDS, []], ids=str)
def test_an_index_on_the_host_gets_the_cpus_errors(entries, kind, convert):
    index, x, bias = np.array(entries, np.int64), normal((ROWS, 2)), normal((len(entries), 2))
    for function, *values in [
        (gradkit.grouped_bias_add, x, bias),
        (gradkit.grouped_bias_add_grad, x),
    ]:
        with pytest.raises(ValueError, match="group_idx") as on_the_cpu:
            function(*values, index, group_idx_type=kind)
        with pytest.raises(ValueError, match="group_idx") as here:
            function(*map(on_device, values), convert(index), group_idx_type=kind)
        assert str(here.value) == str(on_the_cpu.value)


def launch_past_the_host_check(direction, ends, width=128, padded=False):
    x, bias = torch.ones(ROWS, width), torch.ones(len(ends), width)
    with mock.patch.object(grouped_bias, "ends_on_device", return_value=ends):
        if direction == "forward":
            grouped_bias.grouped_bias_add(x[:, :2], bias[:, :2], ends, x[:, :2], False, padded)
        else:
            grouped_bias.grouped_bias_add_grad(x, ends, bias, False, padded)


@contextlib.contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def assertions_on(monkeypatch):
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, debug=True)
    monkeypatch.setattr(builder, "options", options)


@needs_interpreter
@pytest.mark.parametrize("direction", ["forward", "backward"])
class TestOnTheDevice:
    @pytest.mark.parametrize("ends", BAD_ENDS, ids=str)
    def test_bad_ends_reach_no_memory_outside_the_tensors(self, direction, ends, memory):
        launch_past_the_host_check(direction, torch.tensor(ends))
        assert memory.kernels

    @pytest.mark.usefixtures("assertions_on")
    @pytest.mark.parametrize("width", [0, 1])
    @pytest.mark.parametrize(
        "ends", [*BAD_ENDS, [*range(128), 126, 600]], ids=lambda e: str(e[-3:])
    )
    def test_bad_ends_fail_the_assertion(self, direction, ends, width):
        with pytest.raises(InterpreterError, match="gradkit: group_idx"):
            launch_past_the_host_check(direction, torch.tensor(ends), width)

    @pytest.mark.usefixtures("assertions_on")
    @pytest.mark.parametrize(("last", "padded"), [(600, False), (599, True)])
    def test_good_ends_pass_it(self, direction, last, padded, memory):
        ends = torch.tensor([0, -1, 300, -1, 300, -1, last], dtype=torch.int32)[::2]
        launch_past_the_host_check(direction, ends, 1, padded)
        assert memory.kernels


@needs_gpu
@pytest.mark.parametrize("kind", ["ends", "counts"])
def test_a_bad_index_on_the_gpu_ends_the_context(kind):
    printed = run_python(f"""
        import torch, gradkit
        rows, index = torch.ones(5, 3, device="cuda"), torch.tensor([4, 3], device="cuda")
        try:
            gradkit.grouped_bias_add_grad(rows, index, group_idx_type={kind!r})
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(error)
    """)
    assert "device-side assert" in printed


@needs_gpu
@pytest.mark.parametrize("kind", ["ends", "counts"])
def test_an_index_on_the_gpu_is_not_read_back(kind):
    rows, index = on_device(normal((5000, 64))), on_device(np.array([0, 5000]))
    with never_waiting():
        result = gradkit.grouped_bias_add_grad(rows, index, group_idx_type=kind)
    torch.testing.assert_close(result[1], rows.sum(0), rtol=1e-4, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize(
    "convert", [list, np.array, torch.tensor, lambda ends: torch.tensor(ends).pin_memory()]
)
def test_an_index_on_the_host_makes_no_wait_and_may_be_reused_at_once(convert):
    x, index = torch.ones(5, 3, device="cuda"), convert([2, 5])
    bias = torch.ones(2, 3, device="cuda", requires_grad=True)
    with never_waiting():
        gradkit.torch.grouped_bias_add(x, bias, index).backward(x)
        sums = gradkit.grouped_bias_add_grad(x, index)
        index[0] = 4
    assert sums[:, 0].tolist() == bias.grad[:, 0].tolist() == [2, 3]
