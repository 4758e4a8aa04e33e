"""patch_model() finds a gate by what the code computes, however that is written."""

import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn.functional import gelu, silu
from torch.testing import assert_close
from torch_cases import OperatorLog, randn, value_and_gradients
from transformers.activations import ACT2FN
from transformers.models.t5.modeling_t5 import T5Config, T5DenseGatedActDense

import gradkit.torch as gt

X = 4 * randn(5, 3)


class Mlp(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(3, 4), nn.Linear(3, 4), nn.Linear(4, 3)
        self.formula = formula

    def forward(self, x):
        return self.down(self.formula(self.gate(x), self.up(x)))


class Activated(Mlp):
    def forward(self, x):
        return self.down(self.formula(self.gate(x)) * self.up(x))


class Functional(Mlp):
    def forward(self, x):
        return self.down(silu(self.gate(x)) * torch.mv(self.up.weight, x))


class Packed(nn.Module):
    def __init__(self, split):
        super().__init__()
        self.both, self.norm, self.down = nn.Linear(3, 8), nn.LayerNorm(4), nn.Linear(4, 3)
        self.split = split

    def forward(self, x):
        gate, up = self.split(self.both(x))
        return self.down(self.norm(gelu(gate) * up))


def assert_served(stock, description, x=X):
    patched = copy.deepcopy(stock.to(x.dtype))
    assert gt.patch_model(patched) == [""]
    assert gt.model_report(patched).served == {"": f"MLP, {description}"}
    assert_same(stock, patched, x)
    return patched


def assert_same(stock, patched, x=X):
    with OperatorLog() as log:
        found = value_and_gradients(patched, [x])
    assert sum(name.startswith("gradkit::") for name in log.names) == 2
    assert_close(found, value_and_gradients(stock, [x]), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "description"),
    [
        *[(name, "silu gate") for name in ("silu", "swish")],
        ("quick_gelu", "silu gate, alpha 1.702"),
        *[(name, "gelu gate") for name in ("gelu", "gelu_python")],
        *[
            (f"gelu_{name}", "gelu_tanh gate")
            for name in ("new", "fast", "accurate", "pytorch_tanh", "python_tanh")
        ],
    ],
)
def test_each_of_transformers_spellings(name, description):
    assert_served(Activated(ACT2FN[name]), description)


def in_place(a, b):
    silu(a, inplace=True)
    b *= a
    return b


@pytest.mark.parametrize(
    ("formula", "description"),
    [
        (lambda a, b: b * a * a.sigmoid(), "silu gate"),
        (lambda a, b: silu(a) * b + 2 * silu(a), "silu gate, offset 2"),
        (lambda a, b: silu(2 * a / 2) * b, "silu gate"),
        (lambda a, b: gelu(torch.clamp(a, max=1)) * b.clamp(-1, 1), "gelu gate, limit 1"),
    ],
)
def test_formulas_that_are_gates(formula, description):
    assert_served(Mlp(formula), description)


def test_writes_in_place_are_followed():
    stock = Mlp(in_place).double()
    patched = copy.deepcopy(stock)
    assert gt.patch_model(patched) == [""]
    assert_close(patched(X), stock(X))


def test_halves_either_way_and_layers_after_the_gate():
    assert_served(Packed(lambda x: torch.chunk(x, 2, dim=-1)), "gelu gate")
    assert_served(Packed(lambda x: (x[..., 0::2], x[..., 1::2])), "gelu gate, interleaved")


def test_any_number_of_layers():
    class Normed(Mlp):
        def __init__(self):
            super().__init__(None)
            self.inner, self.outer = nn.LayerNorm(4), nn.LayerNorm(3)

        def forward(self, x):
            return self.outer(self.down(self.inner(silu(self.gate(x)) * self.up(x))))

    assert_served(Normed(), "silu gate")


def test_looking_at_a_model_leaves_a_spectral_norm_alone():
    model = Mlp(lambda a, b: a * b)
    for layer in model.children():
        nn.utils.parametrizations.spectral_norm(layer)
        layer.parametrizations.weight.original.data.normal_()
    before = copy.deepcopy(model.state_dict())
    assert gt.patch_model(model) == []
    assert list(gt.model_report(model).left) == [""]
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_second_parameter_is_reported():
    class FeedForward(Mlp):
        def forward(self, x, scale=1):
            return self.down(silu(self.gate(x)) * self.up(x)) * scale

    model = nn.Sequential(FeedForward(None))
    assert gt.patch_model(model) == []
    assert gt.model_report(model).left == {
        "0": "its forward does not have exactly one positional parameter"
    }


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_finds_the_names_that_forward_reads():
    # The first is also the name of a variable in gradkit's forward.
    base = gelu

    class Local(Mlp):
        def forward(self, x):
            return self.down(base(self.gate(x)) * self.up(x))

    class Global(Mlp):
        def forward(self, x):
            return self.down(silu(self.gate(x)) * self.up(x))

    for stock, description in (Global(None), "silu gate"), (Local(None), "gelu gate"):
        patched = assert_served(stock, description)
        assert_close(torch.jit.script(patched)(X), stock(X), rtol=0, atol=0)
        assert_same(stock, patched)


def nearly_gelu(a):
    return 0.5 * a * (1 + torch.tanh(math.sqrt(2 / math.pi) * (a + 0.0447 * a**3)))


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (Mlp(lambda a, b: nearly_gelu(a) * b), "calls tanh in another way than GELU does"),
        (Mlp(lambda a, b: a.sigmoid() * b), "scales or extends"),
        (Mlp(lambda a, b: 1.001 * silu(a) * b), "scales or extends"),
        (Mlp(lambda a, b: silu(a) * silu(b)), "scales or extends"),
        (Mlp(lambda a, b: silu(a) * b + b), "scales or extends"),
        (Mlp(lambda a, b: a * (a + 1).sigmoid() * b), "takes a sigmoid that is not SiLU's"),
        (Mlp(lambda a, b: silu(a.clamp(max=1)) * b), "clamps in another way"),
        (Mlp(lambda a, b: silu(a) * b.clamp(-1, 1)), "clamps in another way"),
        (Mlp(lambda a, b: silu(a.clamp(-1, 1)) * b.clamp(-1, 1)), "clamps in another way"),
        (Mlp(lambda a, b: silu(a).clamp(max=1) * b.clamp(-1, 1)), "clamps a value that it has"),
        (Mlp(lambda a, b: silu(a.float()) * b), "uses `float`, which is no part of a gate"),
        (Mlp(lambda a, b: silu(a) * b if a.dtype == torch.float32 else b), "depends on a dtype"),
        (Mlp(lambda a, b: silu(a) * b / a.shape[0]), "uses `shape`"),
        (Functional(None), "computes with up.weight"),
        (Mlp(lambda a, b: silu(a)), "has an activation, but no second factor"),
        (Activated(ACT2FN["gelu_10"]), "has no SiLU or GELU gate"),
        (Packed(lambda x: x.chunk(2, -1)[::-1]), "does not gate two projections"),
        (Packed(lambda x: x.chunk(2, 0)), "splits a tensor in another way than chunk(2, -1)"),
    ],
)
def test_near_misses_are_left_alone(module, reason):
    assert gt.patch_model(module) == []
    assert gt.model_report(module).left[""].startswith(f"its forward {reason}")


def test_an_activations_setting_is_followed():
    stock = Activated(nn.GELU("tanh"))
    patched = assert_served(stock, "gelu_tanh gate")
    stock.formula.approximate = patched.formula.approximate = "none"
    assert_close(patched(X), stock(X), rtol=0, atol=0)
    assert gt.model_report(patched).left == {"": "formula.approximate has changed"}


@pytest.mark.parametrize(
    "convert",
    [
        lambda module: pickle.loads(pickle.dumps(module)),
        torch.fx.symbolic_trace,
        lambda module: torch.compile(module, fullgraph=True, backend="aot_eager"),
    ],
)
def test_gemmas_gate_survives(convert):
    stock = Activated(ACT2FN["gelu_pytorch_tanh"])
    converted = convert(assert_served(stock, "gelu_tanh gate"))
    result = converted(X)
    assert_close(result, stock(X))
    with OperatorLog() as log:
        result.sum().backward()
    assert "gradkit::gated_mul_grad" in log.names


def test_t5_still_casts_for_a_wider_last_layer():
    config = T5Config(d_model=3, d_ff=4, feed_forward_proj="gated-gelu")
    stock = T5DenseGatedActDense(config).eval()
    patched = assert_served(stock, "gelu_tanh gate")
    for module in (stock, patched):
        module.float().wo.double()
    assert gt.model_report(patched).served
    assert_close(patched(X.float()), stock(X.float()), rtol=1e-5, atol=1e-6)
