"""Which calls go to Triton, and the errors of those that cannot."""

import sys

import pytest
import torch

import gradkit
from gradkit import _native
from gradkit._cli import main
from gradkit._frameworks import torch as torch_tensors
from gradkit._triton import dispatch
from gradkit._triton.entrance import entrance
from gradkit._triton.launch import INTERPRETED
from support import run_python


class SeemsOnGpu(torch.Tensor):
    is_cuda = True


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    """Sets GRADKIT_BACKEND as it would have been read."""

    def choose(value):
        monkeypatch.setattr(torch_tensors, "_BACKEND", value)

    choose("")
    entrance.cache_clear()
    yield choose
    entrance.cache_clear()


def test_every_native_kernel_has_a_triton_one():
    native = {name for name, operator in _native.operators.items() if not operator.is_view}
    assert dispatch.KERNELS.keys() == native


def test_cpu_tensors_do_not_import_triton_and_the_variable_sends_them_there():
    """This kernel has no loop, which Triton 3.6 could not interpret on NumPy 2.5."""
    code = """
        import sys, torch, gradkit
        print(gradkit.grouped_bias_add(torch.ones(1, 1, 1), torch.full((1, 1), 2.0)).item())
        print("triton" in sys.modules)
    """
    interpreted = {"TRITON_INTERPRET": "1", "GRADKIT_BACKEND": "triton"}
    assert run_python(code, env=interpreted) == "3.0\nTrue"
    assert run_python(code, env={**interpreted, "GRADKIT_BACKEND": None}) == "3.0\nFalse"


def test_a_cuda_tensor_goes_to_triton(monkeypatch):
    monkeypatch.setattr(dispatch, "run", lambda operator, *rest: (operator.name,))
    assert gradkit.swiglu(torch.ones(2).as_subclass(SeemsOnGpu)) == "swiglu"


def test_a_bad_backend(backend):
    backend("cuda")
    with pytest.raises(ValueError, match="swiglu: GRADKIT_BACKEND is 'cuda'; expected 'triton'"):
        gradkit.swiglu(torch.ones(2))


@pytest.mark.skipif(INTERPRETED, reason="this process interprets Triton")
def test_cpu_tensors_need_the_interpreter(backend):
    backend("triton")
    with pytest.raises(ValueError, match=r"swiglu: .* expected TRITON_INTERPRET=1"):
        gradkit.swiglu(torch.ones(2))


def test_a_missing_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ImportError, match=r"swiglu: a CUDA tensor needs .*gradkit\[triton\]"):
        gradkit.swiglu(torch.ones(2).as_subclass(SeemsOnGpu))


def test_an_amd_gpu(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(TypeError, match="swiglu: the tensors are on an AMD GPU"):
        gradkit.swiglu(torch.ones(2).as_subclass(SeemsOnGpu))


def test_mixed_devices():
    here, there = torch.ones(2), torch.ones(2, device="meta")
    silu_mul = _native.operators["silu_mul"]
    with pytest.raises(TypeError, match="up is on cpu; expected a tensor on meta, where gate is"):
        dispatch.run(silu_mul, (there, here), (), None)
    with pytest.raises(TypeError, match="out is on meta; expected a tensor on cpu, where gate is"):
        dispatch.run(silu_mul, (here, here), (), (there,))


def test_a_misaligned_cuda_tensor():
    x = torch.frombuffer(bytearray(9), dtype=torch.float32, offset=1).as_subclass(SeemsOnGpu)
    with pytest.raises(ValueError, match="swiglu: x starts in the middle of an element"):
        gradkit.swiglu(x)


def test_the_benchmark_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["bench", "--device", "cuda"]) == 1
    assert "--device cuda needs a GPU" in capsys.readouterr().err
