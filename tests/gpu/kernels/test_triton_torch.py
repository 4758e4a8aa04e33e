"""gradkit.torch on the Triton kernels, and PyTorch's devices and streams."""

import math

import pytest
import torch
from triton_device import DEVICE, INTERPRETED, first_without_gpu, needs_gpu, on_device, tensor

import gradkit
import gradkit.torch
from support import assert_within_bound, normal, typical_case


def leaf(shape, dtype="float32", seed=0):
    return on_device(normal(shape, dtype, seed)).requires_grad_()


def backward(result):
    grad = on_device(normal(result.shape, str(result.dtype).removeprefix("torch."), 9))
    result.backward(grad)
    return grad


@pytest.mark.parametrize("dtype", first_without_gpu("bfloat16", "float32"))
class TestBackward:
    @pytest.fixture(autouse=True)
    def kernels_ran(self, memory):
        yield
        assert not INTERPRETED or memory.kernels

    def test_grouped_bias_add(self, dtype):
        bias = leaf((3, 5), dtype)
        grad = backward(gradkit.torch.grouped_bias_add(leaf((9, 5), dtype), bias, [2, 2, 9]))
        assert_within_bound("grouped_bias_add_grad", bias.grad, grad, [2, 2, 9])

    def test_swiglu(self, dtype):
        x = leaf((4, 10), dtype)
        grad = backward(gradkit.torch.swiglu(x))
        assert_within_bound("swiglu_grad", x.grad, grad, x)

    def test_unfold(self, dtype):
        x = leaf((3, 20), dtype)
        grad = backward(gradkit.torch.unfold(x, 1, 5, 2))
        assert_within_bound("unfold_grad", x.grad, grad, x.shape, 1, 5, 2)

    @pytest.mark.parametrize("p", [1.0, 2.0, 1.7, math.inf])
    def test_cdist(self, dtype, p):
        x1, x2 = leaf((5, 6), dtype), leaf((2, 7, 6), dtype, 1)
        grad = backward(gradkit.torch.cdist(x1, x2, p))
        wide = torch.empty_like(grad, dtype=torch.float32)
        distances = gradkit.cdist(x1.detach(), x2.detach(), p, out=wide)
        assert_within_bound("cdist_backward", x1.grad, grad, x1, x2, distances, p)
        assert_within_bound("cdist_backward", x2.grad, grad.mT, x2, x1, distances.mT, p)


def test_a_backward_pass_leaves_the_saved_inputs_alone():
    x = tensor(0.5).requires_grad_()
    y = gradkit.torch.silu_mul(x.exp(), x.exp())
    for _ in range(2):
        assert torch.autograd.grad(y, x, retain_graph=True)[0].item() == pytest.approx(5.165983)


def test_jacobian_of_cdist():
    others = tensor([[3, 4], [-4, 3]])
    jacobian = torch.func.jacrev(lambda x: gradkit.torch.cdist(x, others))(tensor([[0, 0]]))
    torch.testing.assert_close(jacobian.view(2, 2), tensor([[-0.6, -0.8], [0.8, -0.6]]))


@needs_gpu
@pytest.mark.parametrize("cuda", [False, True])
def test_patch_takes_cuda_tensors_only_if_asked(cuda):
    near, far = tensor([[4096, 4096]] * 26), tensor([[4096.75, 4097]])
    x = leaf((3, 20))
    with gradkit.torch.patch(cuda=cuda) as patch:
        distances = torch.cdist(near, far)
        grad = backward(x.unfold(1, 5, 2))
        backward(torch.nn.functional.unfold(leaf((2, 4, 5)), 2))
    assert {counts.gradkit for counts in patch.counts.values()} == {int(cuda)}
    assert (distances[0, 0].item() == 1.25) == cuda
    assert_within_bound("unfold_grad", x.grad, grad, x.shape, 1, 5, 2)


@needs_gpu
def test_autocast():
    narrow, wide = leaf((4, 6), "bfloat16"), leaf((4, 6))
    with torch.autocast("cuda", torch.bfloat16):
        assert gradkit.torch.cdist(narrow, narrow).dtype == torch.float32
        assert gradkit.torch.silu_mul(narrow, wide).dtype == torch.float32
        assert gradkit.torch.grouped_bias_add(narrow, wide, [1, 2, 3, 4]).dtype == torch.bfloat16


@needs_gpu
def test_a_compiled_step_gives_the_same_bits():
    def step(x, bias, ends, centres):
        hidden = gradkit.torch.swiglu(gradkit.torch.grouped_bias_add(x, bias, ends))
        return gradkit.torch.cdist(hidden, centres, 1.0)

    x, bias, centres = leaf((9, 8)), leaf((2, 8), seed=1), leaf((5, 4), seed=2)
    ends, grad = tensor([4, 9], "int32"), on_device(normal((9, 5)))
    eager, compiled = (
        torch.autograd.grad(run(x, bias, ends, centres), (x, bias, centres), grad)
        for run in (step, torch.compile(step, fullgraph=True))
    )
    torch.testing.assert_close(compiled, eager, rtol=0, atol=0)


@needs_gpu
def test_kernels_run_in_the_current_stream():
    """A graph captures the current stream only."""
    case = typical_case("grouped_bias_add_grad")
    rows, ends = case.args("float32", on_device)
    expected, graph = case.run((rows, ends)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = case.run((rows, ends))
    rows *= 2
    graph.replay()
    assert torch.equal(result, 2 * expected)


@needs_gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_the_tensors_device():
    x = torch.randn(4, 10, device="cuda:0")
    result = gradkit.swiglu(x.to("cuda:1"))
    assert result.device == torch.device("cuda:1")
    assert torch.equal(result.cpu(), gradkit.swiglu(x).cpu())
    with pytest.raises(TypeError, match="up is on cuda:1; expected a tensor on cuda:0"):
        gradkit.silu_mul(x, x.to("cuda:1"))


@needs_gpu
def test_cpu_and_gpu_tensors_are_not_mixed():
    x = torch.ones(3, device=DEVICE)
    with pytest.raises(TypeError, match="silu_mul: up is on cpu; expected a tensor on cuda"):
        gradkit.silu_mul(x, x.cpu())
    with pytest.raises(TypeError, match="silu_mul: up is on another device"):
        gradkit.silu_mul(x.cpu(), x)


@needs_gpu
def test_a_result_too_large_for_the_gpu():
    x = torch.ones(1, device=DEVICE).expand(2**42)
    with pytest.raises(MemoryError, match="silu_mul: cannot allocate the result"):
        gradkit.silu_mul(x, x)
