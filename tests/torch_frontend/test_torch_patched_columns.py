"""Under patch(), F.unfold and F.fold run gradkit's kernels, and otherwise behave as before."""

import pytest
import torch
from torch import func, nn
from torch.nn import functional
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch_cases import Calling, OperatorLog, randn, value_and_gradients

import gradkit.torch as gt
from gradkit.torch import CallCounts
from support import assert_same_bits

WINDOW = {"kernel_size": (3, 2), "dilation": (1, 2), "padding": 1, "stride": (2, 1)}


def counts_of(patch):
    return patch.counts["im2col"], patch.counts["col2im"]


def there_and_back(x, unfold=functional.unfold, fold=functional.fold):
    return fold(unfold(x, **WINDOW).sin(), x.shape[-2:], **WINDOW)


def most_windows(fold=functional.fold):
    """300, where PyTorch's sum in bfloat16 sticks at 256."""
    return fold(torch.ones(1, 300, 701, dtype=torch.bfloat16), (1, 1000), (1, 300)).max().item()


@pytest.mark.parametrize(
    "fold",
    [
        functional.fold,
        lambda columns, *sizes: nn.Fold(*sizes)(columns),
        lambda columns, *sizes: torch.ops.aten.col2im(columns, *sizes, [1, 1], [0, 0], [1, 1]),
        lambda columns, *sizes: functional.fold(columns.requires_grad_(), *sizes),
        lambda columns, *sizes: func.vmap(lambda each: functional.fold(each, *sizes))(columns),
        torch.inference_mode()(functional.fold),
    ],
)
def test_every_spelling_of_fold_counts_past_256(fold):
    assert most_windows(fold) == 256
    with gt.patch() as patch:
        assert most_windows(fold) == 300
    assert counts_of(patch) == (CallCounts(0, 0), CallCounts(1, 0))
    assert most_windows(fold) == 256


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_modules_have_the_bits_of_gradkit_torch_in_both_directions(dtype, layout):
    x = randn(2, 3, 7, 9, dtype=dtype).contiguous(memory_format=layout)
    unfold, fold = nn.Unfold(**WINDOW), nn.Fold((7, 9), **WINDOW)
    expected = value_and_gradients(lambda x: there_and_back(x, gt.im2col, gt.col2im), [x])
    strides = fold(unfold(x)).stride(), unfold(x).stride()
    with gt.patch() as patch:
        assert_same_bits(value_and_gradients(lambda x: fold(unfold(x).sin()), [x]), expected)
        assert counts_of(patch) == (CallCounts(2, 0), CallCounts(2, 0))
        assert (fold(unfold(x)).stride(), unfold(x).stride()) == strides


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd, func.hessian])
def test_under_torch_func(transform):
    x = randn(1, 1, 3, 3)
    expected = transform(there_and_back)(x)
    with gt.patch() as patch:
        assert_close(transform(there_and_back)(x), expected)
    assert all(each.gradkit > 0 == each.pytorch for each in counts_of(patch))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_code_holds_gradkits_operators(dynamic):
    images = randn(2, 3, 7, 9), randn(4, 3, 8, 6)
    expected = [value_and_gradients(there_and_back, [x]) for x in images]
    with gt.patch():
        compiled = torch.compile(
            there_and_back, backend="aot_eager", dynamic=dynamic, fullgraph=True
        )
        assert_close(value_and_gradients(compiled, images[:1]), expected[0])
        with torch.compiler.set_stance("fail_on_recompile" if dynamic else "default"):
            assert_close(value_and_gradients(compiled, images[1:]), expected[1])
        loss = compiled(images[0].requires_grad_()).sum()
        with OperatorLog() as log:
            loss.backward()
    assert {"gradkit::im2col", "gradkit::col2im"} <= set(log.names)


def test_what_gradkit_does_not_cover_goes_to_pytorch():
    def run():
        x = randn(1, 2, 4, 5)
        return [there_and_back(each) for each in (x.cdouble(), x[:0], x.to("meta"))]

    expected = run()
    with gt.patch() as patch:
        assert_close(run(), expected, rtol=0, atol=0)
    assert counts_of(patch) == (CallCounts(0, 2), CallCounts(0, 2))


def test_subclasses_and_lazy_tensors_keep_working():
    def run():
        x = randn(1, 2, 4, 5)
        negated = torch.complex(x, x).conj().imag
        return there_and_back(TwoTensor(x, -x)).b, there_and_back(negated)

    expected = run()
    with gt.patch():
        assert_close(run(), expected)


X, COLUMNS = torch.ones(1, 2, 4, 4), torch.ones(1, 8, 9)


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.unfold(X, 5),
        lambda: functional.unfold(X, 2, stride=0),
        lambda: functional.unfold(X, 2, padding=-1),
        lambda: functional.unfold(X.long(), 2),
        lambda: functional.unfold(X[0, 0], 2),
        lambda: functional.unfold(X[:, :0], 2),
        lambda: functional.unfold(X[:, :, :0], 2, padding=1),
        lambda: functional.unfold(X, *[(1, 1, 1)] * 4),
        lambda: functional.fold(COLUMNS, 5, 2),
        lambda: functional.fold(COLUMNS[:, :7], 4, 2),
        lambda: functional.fold(COLUMNS[:, :0], 4, 2),
        lambda: functional.fold(COLUMNS, (1, 4, 4), 2),
        lambda: functional.fold(COLUMNS, [10], [2], [1], [0], [1]),
    ],
)
def test_errors_stay_pytorchs(call):
    with pytest.raises((RuntimeError, IndexError)) as stock:
        call()
    with gt.patch(), pytest.raises(stock.type) as patched:
        call()
    assert str(patched.value) == str(stock.value)


def test_gradkits_own_functions_export_with_dynamic_sizes():
    module = Calling(lambda x: there_and_back(x, gt.im2col, gt.col2im))
    sizes = dict.fromkeys(range(4), torch.export.Dim.DYNAMIC)
    program = torch.export.export(module, (randn(2, 3, 7, 9),), dynamic_shapes=((sizes,),))
    x = randn(3, 2, 12, 5)
    assert_close(program.module()(x), there_and_back(x))
