"""What users saved with earlier releases still loads, and gives the same gradients."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import saved_models
import torch
from torch import nn
from torch.testing import assert_close
from torch_frontend import torch_cases
from torch_frontend.torch_cases import Calling, OperatorLog, randn, value_and_gradients

from gradkit._cli import main

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/bench.json"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
since_0_2 = pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)

# PyTorch reads the programs of its earlier versions, and promises nothing about later ones.
needs_the_saving_torch = pytest.mark.skipif(torch.__version__ < "2.13", reason="saved by 2.13")

PLAIN = SimpleNamespace(
    cdist=torch_cases.plain_cdist,
    grouped_bias_add=torch_cases.plain_grouped,
    silu_mul=torch_cases.plain_silu_mul,
    swiglu=torch_cases.plain_swiglu,
    unfold=torch_cases.plain_unfold,
    knn=lambda *arguments, **options: [torch_cases.plain_knn(*arguments, **options)],
    chamfer=torch_cases.plain_chamfer,
    softmin=torch_cases.plain_softmin,
    kernel_sum=torch_cases.plain_kernel_sum,
    gated=torch_cases.torch_gated,
    gated_mul=torch_cases.torch_gated_mul,
    im2col=nn.functional.unfold,
    col2im=nn.functional.fold,
)


def plain_backwards(x, points, weights):
    def gradients(function, weights, *inputs):
        return torch.func.vjp(function, *inputs)[1](weights)

    def grouped(bias):
        return PLAIN.grouped_bias_add(torch.zeros_like(x), bias, [2, 3], "counts", True)

    return (
        *gradients(lambda x: PLAIN.cdist(x, points, 1.0), weights, x),
        *gradients(lambda *both: PLAIN.cdist(*both, 3.0), weights, x, points),
        *gradients(grouped, x, x.new_zeros(2, 4)),
        *gradients(PLAIN.silu_mul, x[3:], x[:3], points),
        *gradients(lambda x: PLAIN.swiglu(x, 0), points, x),
        *gradients(lambda line: PLAIN.unfold(line, 0, 3, 2), weights, x.new_zeros(13)),
    )


def all_results(function, inputs):
    return value_and_gradients(lambda *x: torch.cat([y.flatten() for y in function(*x)]), inputs)


@every_release
@needs_the_saving_torch
def test_exported_programs(release):
    named = set()
    for name, inputs, plain in [
        ("forwards.pt2", saved_models.Forwards.inputs(), saved_models.Forwards(PLAIN)),
        ("backwards.pt2", saved_models.Backwards.inputs(), plain_backwards),
    ]:
        program = torch.export.load(release / name)
        assert_close(all_results(program.module(), inputs), all_results(plain, inputs))
        named |= {str(node.target) for node in program.graph.nodes}
    assert sum(name.startswith("gradkit.") for name in named) >= 11


@since_0_2
@pytest.mark.parametrize(
    "name", [pytest.param("fused.pt2", marks=needs_the_saving_torch), "traced_fused.pt"]
)
def test_programs_of_the_fused_functions(release, name):
    if name.endswith(".pt2"):
        loaded = torch.export.load(release / name).module()
    else:
        loaded = torch.load(release / name, weights_only=False)
    inputs, plain = saved_models.FusedForwards.inputs(), saved_models.FusedForwards(PLAIN)
    assert_close(all_results(loaded, inputs), all_results(plain, inputs))


def operators_of_a_step(path, stock):
    """Those that the pickled model runs, after its value and gradients have matched `stock`'s."""

    def gradients(model):
        x = randn(4, 4, grad=True)
        result = model(x)
        return result, torch.autograd.grad(result.square().sum(), [x, *by_name(model)])

    def by_name(model):
        return [value for _, value in sorted(model.named_parameters())]

    loaded = torch.load(path, weights_only=False)
    stock.load_state_dict(loaded.state_dict())
    with OperatorLog() as log:
        found = gradients(loaded)
    assert_close(found, gradients(stock))
    return log.names


@every_release
@pytest.mark.parametrize("name", ["patched_model.pt", "traced_model.pt"])
def test_pickled_models(release, name):
    stock = saved_models.model(Calling(lambda x: nn.functional.silu(x[:2]) * x[2:]))
    names = operators_of_a_step(release / name, stock)
    assert [names.count(f"gradkit::{op}_grad") for op in ("silu_mul", "swiglu")] == [1, 2]


@since_0_2
@pytest.mark.parametrize("name", ["patched_gelu_model.pt", "traced_gelu_model.pt"])
def test_pickled_models_with_other_gates(release, name):
    stock = saved_models.gelu_model(Calling(lambda x: nn.functional.gelu(x[:2]) * x[2:]))
    names = operators_of_a_step(release / name, stock)
    assert [names.count(f"gradkit::{op}_grad") for op in ("gated_mul", "gated")] == [1, 2]


@every_release
def test_a_pickled_trace_of_the_functions(release):
    loaded = torch.load(release / "traced_forwards.pt", weights_only=False)
    inputs = saved_models.Forwards.inputs()
    assert_close(all_results(loaded, inputs), all_results(saved_models.Forwards(PLAIN), inputs))


@every_release
def test_benchmark_results(release, capsys):
    path = release / "bench.json"
    assert main(["bench", "--load", str(path), "--markdown", "--details"]) == 0
    shown = capsys.readouterr().out
    names = [result["name"] for result in json.loads(path.read_text())["results"]]
    assert names
    assert all(f"| {name} |" in shown for name in names)
