"""patch_model() on tiny models of today's families. sweep_families.py does all the others."""

import pytest
from tiny_models import loss_and_gradients, stock_and_patched, tiny_model, worst_difference
from torch_cases import OperatorLog

import gradkit.torch as gt

SILU_EXPERTS, SILU_MLP = "experts, silu gate", "MLP, silu gate"
# The options, what is served, and the gates' backward kernels.
FAMILIES = {
    "gpt_oss": (
        {"initializer_range": 0.6},  # So that some values pass the limit.
        {"experts, silu gate, alpha 1.702, limit 7, offset 1, interleaved"},
        {"gated_grad"},
    ),
    "qwen3_moe": ({}, {SILU_EXPERTS}, {"swiglu_grad"}),
    "mixtral": ({}, {SILU_EXPERTS}, {"swiglu_grad"}),
    "deepseek_v3": ({}, {SILU_EXPERTS, SILU_MLP}, {"swiglu_grad", "silu_mul_grad"}),
    "gemma3_text": ({}, {"MLP, gelu_tanh gate"}, {"gated_mul_grad"}),
    "t5": (
        {"feed_forward_proj": "gated-gelu"},
        {"MLP, gelu_tanh gate"},
        {"gated_mul_grad"},
    ),
    "modernbert": ({"mlp_dropout": 0.2}, {"MLP, gelu gate"}, {"gated_grad"}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_every_gradient_are_the_stock_models(family):
    options, served, kernels = FAMILIES[family]
    stock, patched = stock_and_patched(tiny_model(family, **options))
    report = gt.model_report(patched)
    assert (set(report.served.values()), report.left) == (served, {})
    assert gt.model_report(stock).left == dict.fromkeys(report.served, "patch_model would serve it")
    assert gt.patch_model(patched) == []
    assert (repr(patched), list(patched.state_dict())) == (repr(stock), list(stock.state_dict()))
    with OperatorLog() as log:
        found = loss_and_gradients(patched)
    assert worst_difference(found, loss_and_gradients(stock)) < 5e-5
    gates = [name for name in log.names if name.removeprefix("gradkit::") in kernels]
    assert (len(gates), len(set(gates))) == (len(report.served), len(kernels))


def test_the_report_groups_layers_and_gives_reasons():
    model = tiny_model("llama", layers=3)
    gt.patch_model(model)
    model.model.layers[2].mlp.act_fn.register_forward_hook(lambda *_: None)
    assert str(gt.model_report(model)).splitlines() == [
        "served: 2",
        "  model.layers.*.mlp (2): MLP, silu gate",
        "left alone: 1",
        "  model.layers.*.mlp (1): act_fn has a hook",
    ]
    left = gt.model_report(tiny_model("llama", layers=1, hidden_act="relu")).left
    assert left == {"model.layers.0.mlp": "its forward has no SiLU or GELU gate"}
    with pytest.raises(TypeError, match="model_report: model is of type dict"):
        gt.model_report({})
