"""patch(): unchanged code gets gradkit, and gets PyTorch back."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import cdist as imported_before_the_patch
from torch import func
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch_cases import OperatorLog, plain_cdist, randn, value_and_gradients

import gradkit.torch as gt
from gradkit.torch import CallCounts
from support import assert_same_bits

# 1.25 apart. With this many rows PyTorch multiplies matrices, and finds 0.
NEAR, FAR = torch.full((26, 2), 4096.0), torch.tensor([[4096.75, 4097.0]])


@pytest.fixture(autouse=True)
def no_patch_is_left():
    yield
    gt.unpatch()


def distance(cdist=torch.cdist):
    return cdist(NEAR, FAR)[0, 0].item()


def window_sum(x):
    return x.unfold(0, 300, 1).sum()


def most_windows(loss=window_sum):
    """300, where PyTorch's sum in bfloat16 sticks at 256."""
    x = torch.zeros(1000, dtype=torch.bfloat16, requires_grad=True)
    loss(x).backward()
    return x.grad.max().item()


@pytest.mark.parametrize(
    "spelling",
    [
        imported_before_the_patch,
        torch.functional.cdist,
        torch.ops.aten.cdist,
        lambda a, b: torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist"),
        lambda a, b: torch.cdist(x1=a, x2=b, p=2),
        lambda a, b: func.vmap(torch.cdist)(a[None], b[None])[0],
        torch.inference_mode()(torch.cdist),
        torch.autocast("cpu")(torch.cdist),
        lambda a, b: ThreadPoolExecutor(1).submit(torch.cdist, a, b).result(),
    ],
)
def test_every_spelling_of_cdist(spelling):
    stock = distance(spelling)
    assert stock != 1.25
    with gt.patch() as patch:
        assert distance(spelling) == 1.25
    assert patch.counts["cdist"] == CallCounts(gradkit=1, pytorch=0)
    assert distance(spelling) == stock


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_have_the_bits_of_gradkit_torch(dtype):
    def through(cdist, unfold):
        inputs = randn(40, dtype=dtype), randn(30, 5, dtype=dtype, seed=1)
        return value_and_gradients(lambda x, y: cdist(unfold(x, 0, 5, 1), y), inputs)

    with gt.patch() as patch:
        assert_same_bits(through(torch.cdist, torch.Tensor.unfold), through(gt.cdist, gt.unfold))
    assert patch.counts["cdist"] == patch.counts["unfold_backward"] == CallCounts(1, 0)


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd, func.hessian])
def test_under_torch_func(transform):
    x, points = randn(7), randn(2, 3, seed=1)

    def through(cdist):
        return transform(lambda x: cdist(x.unfold(0, 3, 2), points).sin())(x)

    with warnings.catch_warnings(action="ignore"):  # PyTorch has no vmap rule for this backward.
        expected = through(plain_cdist)
    with gt.patch() as patch:
        assert_close(through(torch.cdist), expected)
    assert patch.counts["cdist"] == CallCounts(1, 0)
    assert patch.counts["unfold_backward"] == CallCounts(transform is not func.jacfwd, 0)


def test_compiled_code_follows_the_patch():
    cdist = torch.compile(lambda a, b: torch.cdist(a, b), fullgraph=True, backend="aot_eager")
    loss = torch.compile(window_sum, fullgraph=True, dynamic=True, backend="aot_eager")
    stock = distance(cdist), most_windows(loss)
    with gt.patch():
        assert (distance(cdist), most_windows(loss)) == (1.25, 300) != stock
        with torch.inference_mode():
            assert distance(cdist) == 1.25
    assert (distance(cdist), most_windows(loss)) == stock


def test_the_cache_on_disk_keeps_patched_code_apart():
    def tag_in_another_thread():
        return ThreadPoolExecutor(1).submit(lambda: torch.compiler.config.cache_key_tag).result()

    tags = [tag_in_another_thread()]
    with gt.patch():
        tags.append(tag_in_another_thread())
        with gt.patch(cuda=True):
            tags.append(tag_in_another_thread())
        assert tag_in_another_thread() == tags[1]
    assert tag_in_another_thread() == tags[0]
    assert len(set(tags)) == 3


@pytest.mark.slow
def test_inductor_follows_the_patch():
    cdist = torch.compile(lambda a, b: torch.cdist(a, b), fullgraph=True)
    loss = torch.compile(window_sum, fullgraph=True)
    stock = distance(cdist), most_windows(loss)
    with gt.patch():
        assert (distance(cdist), most_windows(loss)) == (1.25, 300) != stock
    assert (distance(cdist), most_windows(loss)) == stock


def test_patches_nest_and_restore_the_dispatcher_exactly():
    def tables():
        names = "cdist", "unfold", "unfold_backward"
        return [torch._C._dispatch_dump(f"aten::{name}") for name in names]

    before = tables()
    with warnings.catch_warnings(action="error"), gt.patch() as outer:
        with gt.patch() as inner:
            distance()
        assert (outer.active, inner.active) == (True, False)
        assert (distance(), most_windows()) == (1.25, 300)
    assert (outer.counts["cdist"].gradkit, inner.counts["cdist"].gradkit) == (2, 1)
    assert tables() == before
    assert most_windows() == 256


def test_calls_may_be_undone_in_any_order():
    first, second = gt.patch(), gt.patch()
    first.undo()
    first.undo()
    assert distance() == 1.25
    second.undo()
    assert distance() != 1.25
    with pytest.raises(RuntimeError, match="has been undone"), second:
        pass
    gt.patch()
    assert distance() == 1.25
    gt.unpatch()
    assert distance() != 1.25


def test_an_exception_ends_the_patch():
    with pytest.raises(KeyError), gt.patch():
        raise KeyError
    assert distance() != 1.25


def test_a_graph_outlives_the_patch():
    x = NEAR.clone().requires_grad_()
    with gt.patch():
        loss = torch.cdist(x, FAR).sum()
    loss.backward()
    assert_close(x.grad[0], torch.tensor([-0.6, -0.8]))


def then_overwritten(x, codebook):
    distances = torch.cdist(x, codebook)
    codebook.mul_(0.5)
    return distances


@pytest.mark.parametrize(
    "wrap",
    [
        lambda function: function,
        lambda function: lambda x, codebook: func.vmap(function, (0, None))(x[None], codebook)[0],
        pytest.param(functools.partial(torch.compile, dynamic=True), marks=pytest.mark.slow),
    ],
    ids=["eager", "vmap", "inductor"],
)
@pytest.mark.parametrize("broadcast", [True, False])
def test_points_that_pytorch_copies_may_be_overwritten_before_the_backward(wrap, broadcast):
    def through(cdist):
        codebook = randn(4, 3, seed=1) if broadcast else randn(2, 3, 4, seed=1).mT
        return value_and_gradients(lambda x: cdist(x, codebook), [randn(2, 26, 3)])

    expected = through(plain_cdist)
    assert_close(through(then_overwritten), expected)
    with gt.patch() as patch:
        assert_close(through(wrap(then_overwritten)), expected)
    assert patch.counts["cdist"].pytorch == 0


def test_inference_tensors_work_where_they_do_without_the_patch():
    with torch.inference_mode():
        frozen = torch.nn.Parameter(randn(26, 3))

    def run():
        with torch.inference_mode(), torch.enable_grad():
            inside = torch.cdist(randn(4, 3, grad=True), frozen)
        gradients = value_and_gradients(lambda x: torch.cdist(x, frozen), [randn(2, 4, 3, seed=1)])
        return inside, torch.cdist(frozen[:3], frozen), gradients

    expected = run()
    with gt.patch() as patch:
        assert_close(run(), expected)
    assert patch.counts["cdist"] == CallCounts(3, 0)


def test_what_gradkit_does_not_cover_goes_to_pytorch():
    def run():
        x = torch.ones(4, dtype=torch.cfloat, requires_grad=True)
        x.unfold(0, 2, 1).abs().sum().backward()
        pair = torch.cdist(TwoTensor(NEAR, NEAR), TwoTensor(FAR, FAR))
        return x.grad, pair.a, torch.cdist(NEAR.to("meta"), FAR.to("meta"))

    expected = run()
    with gt.patch() as patch, OperatorLog() as log:
        assert_close(run(), expected, rtol=0, atol=0)
    assert not any(name.startswith("gradkit") for name in log.names)
    assert patch.counts["cdist"] == CallCounts(0, 2)
    assert patch.counts["unfold_backward"] == CallCounts(0, 1)


@pytest.mark.parametrize(
    "arguments", [(NEAR, FAR[0]), (NEAR, FAR, -1.0), (NEAR.long(), FAR), (NEAR, FAR.double())]
)
def test_bad_calls_keep_pytorchs_errors(arguments):
    with pytest.raises(RuntimeError) as expected:
        torch.cdist(*arguments)
    with gt.patch(), pytest.raises(RuntimeError) as raised:
        torch.cdist(*arguments)
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("cuda", [False, True])
def test_cuda_tensors_are_taken_only_on_request(cuda):
    with gt.patch(cuda=cuda) as patch, FakeTensorMode():
        x = torch.empty(3, 2, device="cuda")
        assert torch.cdist(x, x, 3.0).device == x.device
    assert patch.counts["cdist"] == CallCounts(gradkit=cuda, pytorch=not cuda)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat])
@pytest.mark.parametrize(
    ("shape", "window"),
    [((3, 3), (0, 3, 2)), ((5, 3), (0, 3, 2)), ((4, 2), (0, 3, 2)), ((1, 3), (0, 3, 3))],
    ids=["too few", "too many", "too short", "one to broadcast"],
)
def test_a_gradient_with_the_wrong_windows_is_refused(mode, dtype, shape, window):
    def backward(grad):
        return torch.ops.aten.unfold_backward(grad, [9], *window)

    with gt.patch(), mode():
        grad = torch.ones(shape, dtype=dtype)
        with pytest.raises(ValueError, match="unfold_grad: grad_out"):
            backward(grad)
        with pytest.raises(ValueError, match="unfold_grad: grad_out"):
            func.vmap(backward)(grad[None])


def test_sizes_with_no_windows_get_the_errors_of_unfold():
    with gt.patch():
        with pytest.raises(IndexError, match="Dimension out of range"):
            torch.ops.aten.unfold_backward(torch.ones(4, 3), [9], 1, 3, 2)
        with pytest.raises(RuntimeError, match="maximum size"):
            torch.ops.aten.unfold_backward(torch.ones(1, 10), [9], 0, 10, 2)


@pytest.mark.parametrize("size", [0, 1])
def test_forward_mode_of_a_0d_unfold(size):
    def windows(x):
        return (3 * x).unfold(0, size, 1)

    def vectorized(function, x):
        jacobian = torch.autograd.functional.jacobian
        return jacobian(function, x, vectorize=True, strategy="forward-mode")

    x, tangent = torch.tensor(2.0), torch.full((size,), 3.0)
    with gt.patch():
        assert_close(func.jvp(windows, (x,), (x / 2,))[1], tangent)
        assert_close(func.jacfwd(windows)(x), tangent)
        assert_close(vectorized(windows, x), tangent)
        assert func.hessian(lambda x: windows(x).square().sum())(x) == 18 * size
        with pytest.raises(RuntimeError, match="maximum size"):
            func.vmap(lambda x: x.unfold(0, 2, 1))(x[None])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_istft_is_served(mode):
    signal, window = randn(2, 256), torch.hann_window(32, dtype=torch.float64)
    spectrum = torch.stft(signal, 32, window=window, return_complex=True)
    with gt.patch() as patch, mode():
        assert_close(torch.istft(spectrum, 32, window=window), signal)
    assert patch.counts["unfold_backward"] == CallCounts(gradkit=2, pytorch=0)


def test_nan_reaches_a_distance_at_p_inf():
    x1, x2 = torch.tensor([[torch.nan, 1, 2]]), torch.zeros(1, 3)
    assert torch.cdist(x1, x2, torch.inf) == 2
    with gt.patch():
        assert torch.cdist(x1, x2, torch.inf).isnan()
