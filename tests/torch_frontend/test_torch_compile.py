"""torch.compile, torch.export and torch.library.opcheck."""

import io

import pytest
import torch
from torch import func
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.export import Dim
from torch.testing import assert_close
from torch_cases import Calling, OperatorLog, each_function, randn, value_and_gradients

import gradkit.torch as gt
from support import assert_same_bits


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def all_five(x, bias, ends, points):
    hidden = gt.swiglu(gt.grouped_bias_add(x, bias, ends))
    hidden = gt.silu_mul(hidden, hidden.flip(0))
    return gt.cdist(gt.unfold(hidden.t(), 1, 3, 2), points, 3.0)


def all_five_inputs(rows, width, groups, points, dtype=torch.float32):
    ends = torch.linspace(0, rows, groups + 1)[1:].int()
    return (
        randn(rows, width, dtype=dtype),
        randn(groups, width, dtype=dtype, seed=1),
        ends,
        randn(points, 3, dtype=dtype, seed=2),
    )


def all_five_gradients(function, x, bias, ends, points):
    return value_and_gradients(lambda x, b, p: function(x, b, ends, p), (x, bias, points))


@each_function
def test_compiled_calls_keep_their_bits_and_their_kernel(case):
    compiled = torch.compile(Calling(case.ours), fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = case.inputs(torch.bfloat16, grad=True)
    assert_same_bits(value_and_gradients(compiled, inputs), value_and_gradients(case.ours, inputs))
    loss = compiled(*inputs).sum()
    with OperatorLog() as log:
        loss.backward()
    assert f"gradkit::{case.backward}" in log.names


def test_one_inductor_graph_serves_every_size():
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(all_five, fullgraph=True, dynamic=True, backend=counter)
    for sizes in [(11, 8, 2, 5), (14, 12, 4, 7), (21, 6, 5, 2)]:
        inputs = all_five_inputs(*sizes)
        assert_close(all_five_gradients(compiled, *inputs), all_five_gradients(all_five, *inputs))
    assert counter.frame_count == 1


def test_compiled_inference_and_autocast():
    x, bias, ends, points = all_five_inputs(11, 8, 2, 5)
    compiled = torch.compile(all_five, fullgraph=True, backend="aot_eager")
    with torch.inference_mode(), torch.autocast("cpu"):
        inputs = x.bfloat16(), bias, ends, points
        assert_same_bits(compiled(*inputs), all_five(*inputs))


def test_transforms_inside_a_compiled_function():
    x, bias, ends, points = all_five_inputs(7, 4, 2, 2, torch.float64)

    def derivatives(x):
        def loss(rows):
            return all_five(rows, bias, ends, points).sum()

        return func.vmap(func.grad(loss))(torch.stack([x, -x])), func.jvp(loss, (x,), (x,))

    compiled = torch.compile(derivatives, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x), derivatives(x))


def test_a_list_of_symbolic_ends():
    def halves(x, bias):
        return gt.grouped_bias_add(x, bias, [x.shape[0] // 2, x.shape[0]])

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(halves, fullgraph=True, dynamic=True, backend=counter)
    bias = randn(2, 3)
    program = torch.export.export(
        Calling(halves), (randn(8, 3), bias), dynamic_shapes=[({0: Dim.DYNAMIC}, None)]
    )
    for x in (randn(6, 3), randn(9, 3)):
        assert_same_bits(compiled(x, bias), halves(x, bias))
        assert_same_bits(program.module()(x, bias), halves(x, bias))
    assert counter.frame_count == 1


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_row_count_that_depends_on_data():
    def routed(x, bias, keep):
        rows = x[keep]
        hidden = gt.swiglu(gt.grouped_bias_add(rows, bias, keep.sum().view(1)))
        return gt.cdist(gt.silu_mul(hidden, hidden), bias[:, :2])

    keep, inputs = torch.tensor([True, False, True, True, False]), (randn(5, 4), randn(1, 4))
    compiled = torch.compile(routed, fullgraph=True, backend="aot_eager")
    assert_close(
        value_and_gradients(lambda *x: compiled(*x, keep), inputs),
        value_and_gradients(lambda *x: routed(*x, keep), inputs),
    )


def test_a_backward_after_a_graph_break():
    def step(x):
        gt.swiglu(x).sum().backward()
        return x.grad

    compiled = torch.compile(step, backend="aot_eager")
    assert_same_bits(compiled(randn(3, 4, grad=True)), step(randn(3, 4, grad=True)))


def test_compiled_autograd():
    def gradients(backward, *sizes):
        x, bias, ends, points = all_five_inputs(*sizes)
        leaves = [tensor.requires_grad_() for tensor in (x, bias, points)]
        backward(all_five(x, bias, ends, points).square().sum())
        return [leaf.grad for leaf in leaves]

    def compiled(loss):
        with compiled_autograd._enable(torch.compile(backend=counter, fullgraph=True)):
            loss.backward()

    counter = CompileCounterWithBackend("aot_eager")
    for sizes in [(11, 8, 2, 5), (14, 12, 4, 7)]:
        assert_same_bits(gradients(compiled, *sizes), gradients(torch.Tensor.backward, *sizes))
    called = {str(node.target) for node in counter.graphs[0].graph.nodes}
    kernels = "cdist_backward_both", "unfold_grad", "swiglu_grad", "grouped_bias_add_grad"
    assert {f"gradkit.{kernel}.default" for kernel in kernels} <= called


@each_function
def test_an_exported_program_has_its_derivatives(case):
    inputs = case.inputs(torch.float16)
    exported = torch.export.export(Calling(case.ours), inputs).module()
    assert_same_bits(value_and_gradients(exported, inputs), value_and_gradients(case.ours, inputs))
    assert_same_bits(func.jvp(exported, inputs, inputs), func.jvp(case.ours, inputs, inputs))
    with OperatorLog() as log:
        value_and_gradients(exported, inputs)
    assert f"gradkit::{case.backward}" in log.names


@pytest.mark.parametrize("strict", [False, True])
def test_a_saved_program_with_dynamic_shapes(strict):
    class AllFive(torch.nn.Module):  # PyTorch 2.9 writes broken guards for `*inputs`.
        def forward(self, x, bias, ends, points):
            return all_five(x, bias, ends, points)

    dynamic = Dim.DYNAMIC
    shapes = ({0: dynamic, 1: dynamic}, {0: dynamic, 1: dynamic}, {0: dynamic}, {0: dynamic})
    program = torch.export.export(
        AllFive(), all_five_inputs(11, 8, 2, 5), dynamic_shapes=shapes, strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    inputs = all_five_inputs(14, 12, 4, 7)
    assert_same_bits(all_five_gradients(loaded, *inputs), all_five_gradients(all_five, *inputs))


def operator_calls():
    def leaf(*shape, dtype=torch.float32):
        return randn(*shape, dtype=dtype, seed=sum(shape), grad=True)

    ends, x1, x2 = torch.tensor([1, 4], dtype=torch.int32), leaf(2, 3, 2), leaf(4, 2)
    gradient = (leaf(2, 3, 4), x1, x2, torch.cdist(x1, x2, 3.0).detach(), 3.0)
    half = torch.float16
    found = gt.knn(x1.detach(), x2.detach(), 2, 3.0)
    eps, whole = torch.tensor([0.7, 2.0], requires_grad=True), (x1, leaf(2, 4, 2))
    parts = [
        x.detach() for x in torch.ops.gradkit.softmin(*whole, None, eps, 3.0, False, False)[1:]
    ]
    flags = (3.0, False, True, True, True, False)
    slots, places = torch.tensor([0, 3, 1, 2]), torch.tensor([[0, 2], [3, 1]])
    return {
        "experts_matmul": (leaf(2, 3), leaf(2, 3, 5), ends, slots, places),
        "experts_outer": (leaf(4, 3), leaf(4, 5), ends),
        "experts_combine": (leaf(4, 3), leaf(2, 2), slots, places),
        "experts_spread": (torch.ones(2, 3), torch.ones(4, 3), torch.ones(4, 1), slots // 2),
        "softmin": (x1, x2, leaf(4), eps, 2.0, True, False),
        "kernel_sum": (x1, x2, leaf(4, 3), eps, 1.0, False, False),
        "softmin_backward": (*whole, torch.zeros(2, 4), eps, leaf(2, 3), *parts, *flags),
        "kernel_sum_backward": (*whole, leaf(2, 4, 5), eps, leaf(2, 3, 5), *flags),
        "chamfer": (x1, x2, None, torch.tensor([4, 2]), 2.0, True),
        "knn": (x1, x2, torch.tensor([3, 1]), None, 2, 3.0, False, False, False),
        "knn_backward": (x2, x1, leaf(2, 3, 2), *found, 3.0, False, True, False),
        "cdist": (leaf(2, 3, 2, dtype=half), leaf(4, 2, dtype=half), 3.0, False),
        "cdist_backward": gradient,
        "cdist_backward_both": gradient,
        "gated": (leaf(4, 3), 0, 0, 1.702, 0.5, 1.0, True),
        "gated_grad": (leaf(3, 2), leaf(3, 4), -1, 1, 1.0, float("inf"), 0.0, False),
        "gated_mul": (leaf(2, 3), leaf(2, 3), 2, 1.0, float("inf"), 0.0),
        "gated_mul_grad": (leaf(2, 3), leaf(2, 3), leaf(2, 3), 0, 1.0, 0.5, 0.0),
        "grouped_bias_add": (leaf(5, 3), leaf(2, 3), ends, False, True),
        "grouped_bias_add_grad": (leaf(5, 3), ends, True, False),
        "silu_mul": (leaf(2, 3), leaf(3, 2).detach().t().requires_grad_()),
        "silu_mul_grad": (leaf(2, 3), leaf(2, 3), leaf(2, 3)),
        "swiglu": (leaf(4, 3), 0),
        "swiglu_grad": (leaf(3, 2), leaf(3, 4), -1),
        "unfold": (leaf(2, 7), 1, 3, 2),
        "unfold_grad": (leaf(2, 3, 3), [2, 7], 1, 3, 2),
        "im2col": (leaf(2, 3, 4, 5), [2, 3], [2, 1], [1, 0], [1, 2]),
        "col2im": (leaf(4, 3), [7], [2], [2], [0], [2]),
    }


@each_function
def test_a_symbolic_trace_records_the_whole_call(case):
    def two_inputs(first, second):
        return case.ours(*(first, second)[: len(case.shapes)])

    inputs = case.inputs()
    traced = torch.fx.symbolic_trace(two_inputs)
    called = [getattr(node.target, "__module__", None) or "" for node in traced.graph.nodes]
    assert sum(module.startswith("gradkit") for module in called) == 1
    results = value_and_gradients(lambda *inputs: traced(inputs[0], inputs[-1]), inputs)
    assert_close(results, value_and_gradients(case.ours, inputs), rtol=0, atol=0)


def test_opcheck_covers_every_operator():
    defined = torch._C._dispatch_get_all_op_names()
    ours = {name.removeprefix("gradkit::") for name in defined if name.startswith("gradkit::")}
    assert ours == set(operator_calls())


@pytest.mark.parametrize("name", operator_calls())
def test_opcheck(name):
    results = torch.library.opcheck(getattr(torch.ops.gradkit, name), operator_calls()[name])
    assert set(results.values()) == {"SUCCESS"}
