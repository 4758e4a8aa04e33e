"""Under either patch, a graph that is made to leave Python is the one that stock PyTorch gives."""

import copy
import io

import pytest
import torch
from torch import nn
from torch._functorch.aot_autograd import aot_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_cases import OperatorLog, randn, value_and_gradients

import gradkit.torch as gt

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

INPUTS = randn(30, 6, dtype=torch.float32), randn(4, 3, dtype=torch.float32, seed=1)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(4, 5), nn.Linear(4, 5), nn.Linear(5, 3)
        self.activation = nn.SiLU()

    def forward(self, x):
        return self.down(self.activation(self.gate(x)) * self.up(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = Mlp()
        self.unfold, self.fold = nn.Unfold((1, 2)), nn.Fold((1, 6), (1, 2))

    def forward(self, x, points):
        x = self.fold(self.unfold(x[:, None, None]))[:, 0, 0]
        return torch.cdist(self.mlp(x.unfold(1, 3, 1).sum(-1)), points)


@pytest.fixture
def models():
    torch.manual_seed(0)
    stock = Model().eval()
    patched = copy.deepcopy(stock)
    assert gt.patch_model(patched) == ["mlp"]
    return stock, patched


def exported(model, **options):
    program = torch.export.export(model, INPUTS, **options)
    return [
        [str(node.target) for node in each.graph.nodes if node.op == "call_function"]
        for each in (program, program.run_decompositions())
    ]


def exported_strictly(model):
    return exported(model, strict=True)


def exported_with_dynamic_sizes(model):
    return exported(model, dynamic_shapes=({0: torch.export.Dim.AUTO}, None))


def torchscript_operators(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    assert b"ops.gradkit" not in file.getvalue()
    for _ in range(3):  # The executor optimises after the first runs.
        module(*INPUTS)
    return [node.kind() for node in module.inlined_graph.nodes() if "prim::" not in node.kind()]


def traced(model):
    return torchscript_operators(torch.jit.trace(model, INPUTS))


def scripted(model):
    return torchscript_operators(torch.jit.script(model))


def onnx_operators(model):
    pytest.importorskip("onnxscript")
    program = torch.onnx.export(model, INPUTS, dynamo=True, verbose=False)
    return [node.op_type for node in program.model_proto.graph.node]


def legacy_onnx_operators(model):
    onnx, file = pytest.importorskip("onnx"), io.BytesIO()
    torch.onnx.export(model, INPUTS, file, dynamo=False)
    return [node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node]


@pytest.mark.parametrize(
    "graph_of",
    [
        exported,
        exported_strictly,
        exported_with_dynamic_sizes,
        traced,
        scripted,
        onnx_operators,
        legacy_onnx_operators,
    ],
)
def test_an_exporter_gives_the_stock_graph(graph_of, models):
    stock, patched = models
    expected = graph_of(stock)
    with gt.patch():
        assert graph_of(patched) == expected


def test_an_exported_program_follows_the_patch_when_it_runs(models):
    with gt.patch():
        program = torch.export.export(models[0], INPUTS).module()
        with OperatorLog() as log:
            value_and_gradients(program, INPUTS)
    assert {"gradkit::cdist_backward_both", "gradkit::unfold_grad"} <= set(log.names)


@pytest.mark.parametrize(
    "trace",
    [
        torch.fx.symbolic_trace,
        lambda model: make_fx(model)(*INPUTS),
        lambda model: make_fx(model, pre_dispatch=True)(*INPUTS),
        lambda model: make_fx(model, None, "symbolic", True)(*INPUTS),
        lambda model: aot_module(model, lambda graph, _: graph),
    ],
    ids=["fx", "make_fx", "pre-dispatch", "symbolic", "AOTAutograd"],
)
@pytest.mark.filterwarnings("ignore:Your compiler")
def test_a_graph_that_stays_in_python_uses_gradkit(trace, models):
    stock, patched = models
    expected = value_and_gradients(stock, INPUTS)
    with gt.patch():
        graph = trace(patched)
        assert_close(value_and_gradients(graph, INPUTS), expected, rtol=1e-4, atol=1e-5)
        loss = graph(*[tensor.clone().requires_grad_() for tensor in INPUTS]).sum()
        with OperatorLog() as log:
            loss.backward()
    kernels = "cdist_backward_both", "silu_mul_grad", "unfold_grad"
    assert {f"gradkit::{kernel}" for kernel in kernels} <= set(log.names)


@pytest.mark.slow
def test_an_ahead_of_time_package_needs_no_gradkit(models, tmp_path):
    stock, patched = models
    with gt.patch():
        program = torch.export.export(patched, INPUTS)
        package = torch._inductor.aoti_compile_and_package(
            program, package_path=str(tmp_path / "model.pt2")
        )
    with gt.patch() as patch, OperatorLog() as log:
        result = torch._inductor.aoti_load_package(package)(*INPUTS)
    assert not any(name.startswith("gradkit") for name in log.names)
    assert patch.counts["cdist"].gradkit == 0
    assert_close(result, stock(*INPUTS), rtol=1e-4, atol=1e-5)
