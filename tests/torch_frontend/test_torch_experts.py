"""gradkit's implementation of Transformers' experts, against Transformers' own."""

import copy
import io
import itertools

import pytest
import torch
import transformers
from tiny_models import TOKENS, loss_and_gradients, stock_and_patched, tiny_model, worst_difference
from torch import nn
from torch.testing import assert_close
from torch_cases import OperatorLog, randn
from transformers.integrations import moe

import gradkit.torch as gt
from gradkit.torch import _routing
from support import run_python

EXPERTS, WIDTH, INNER = 5, 8, 16
# Expert 0 and the last one get no token.
CHOSEN = torch.tensor([[1, 3], [3, 2], [2, 1], [3, 1], [1, 2], [3, 2]])


class Block(nn.Module):
    """Its `forward` defines what every option means, one slot at a time."""

    def __init__(self, config, has_gate=True, has_bias=False, is_transposed=False):
        super().__init__()
        self.num_experts, self.act_fn = EXPERTS, nn.SiLU()
        self.first = "gate_up_proj" if has_gate else "up_proj"
        shapes = {self.first: ((1 + has_gate) * INNER, WIDTH), "down_proj": (WIDTH, INNER)}
        for seed, (name, shape) in enumerate(shapes.items()):
            weight = randn(EXPERTS, *(shape[::-1] if is_transposed else shape), seed=seed) / 3
            setattr(self, name, nn.Parameter(weight))
            if has_bias:
                setattr(self, f"{name}_bias", nn.Parameter(randn(EXPERTS, shape[0], seed=5)))

    def project(self, name, expert, x):
        weight = getattr(self, name)[expert]
        y = x @ (weight if self.is_transposed else weight.T)
        return y + getattr(self, f"{name}_bias")[expert] if self.has_bias else y

    def forward(self, hidden_states, top_k_index, top_k_weights):
        here = top_k_index < EXPERTS
        total = 0
        for expert in range(EXPERTS):
            rows = self.project(self.first, expert, hidden_states)
            rows = self._apply_gate(rows) if self.has_gate else self.act_fn(rows)
            rows = self.project("down_proj", expert, rows)
            if getattr(self, "has_post_expert_norm", False):
                rows = self._apply_post_expert_norm(rows, torch.full((len(rows),), expert))
            total = total + rows * (top_k_weights * (here & (top_k_index == expert))).sum(1, True)
        return total


def block(members=None, interface=moe.ALL_EXPERTS_FUNCTIONS, config=None, **options):
    decorate = moe.use_experts_implementation(experts_interface=interface, **options)
    kind = decorate(type("Experts", (Block,), members or {}))
    return kind(config or transformers.PreTrainedConfig(experts_implementation="eager"), **options)


def inputs(chosen=CHOSEN, dtype=torch.float64):
    tokens = randn(len(chosen), WIDTH, dtype=dtype, seed=2, grad=True)
    return tokens, chosen, randn(*chosen.shape, dtype=dtype, seed=3, grad=True)


def step(module, tokens, chosen, weights):
    result = module(tokens, chosen, weights)
    grad = randn(*result.shape, dtype=result.dtype, seed=4)
    return result, *torch.autograd.grad(result, (tokens, weights, *module.parameters()), grad)


def assert_served_alike(stock, *arguments):
    stock, patched = stock_and_patched(stock)
    with OperatorLog() as log:
        found = step(patched, *arguments)
    assert "gradkit::experts_spread" in log.names
    assert_close(found, step(stock, *arguments))
    return patched, log.names


@pytest.mark.parametrize("values", list(itertools.product([False, True], repeat=3)), ids=str)
def test_every_layout_of_weights_with_empty_experts(values):
    options = dict(zip(("has_gate", "has_bias", "is_transposed"), values, strict=True))
    patched, names = assert_served_alike(block(**options), *inputs())
    assert ("gradkit::swiglu_grad" in names) == options["has_gate"]
    assert names.count("gradkit::grouped_bias_add_grad") == 2 * options["has_bias"]
    assert all(gradient.is_contiguous() for gradient in step(patched, *inputs()))


def test_slots_of_another_rank_add_nothing_and_get_no_gradient():
    chosen = torch.where(CHOSEN == 3, EXPERTS, CHOSEN)
    chosen[0] = EXPERTS
    assert_served_alike(block(has_bias=True), *inputs(chosen))
    assert_served_alike(block(has_bias=True), *inputs(torch.full_like(chosen, EXPERTS)))


def test_no_tokens():
    assert_served_alike(block(has_bias=True), *inputs(CHOSEN[:0]))


def test_a_norm_after_each_expert():
    module = block({"_apply_post_expert_norm": lambda _, rows, ids: rows.tanh() * ids[:, None]})
    module.has_post_expert_norm = True
    assert_served_alike(module, *inputs())


def test_an_unknown_gate_runs_the_models_own_code():
    module = block({"_apply_gate": lambda _, x: x[..., :INNER].relu() * x[..., INNER:]})
    patched, _ = assert_served_alike(module, *inputs())
    assert gt.model_report(patched).served == {
        "": "experts, with their own gate: it indexes a tensor"
    }


def test_a_later_change_to_the_gate_is_followed():
    stock, patched = stock_and_patched(block())
    stock.act_fn = patched.act_fn = nn.Tanh()
    assert_close(step(patched, *inputs()), step(stock, *inputs()))
    assert "act_fn.forward has changed" in gt.model_report(patched).served[""]


def test_second_derivatives():
    def curvature(module):
        tokens, chosen, weights = inputs()
        leaves = (tokens, weights, *module.parameters())
        loss = module(tokens, chosen, weights).square().sum()
        gradients = torch.autograd.grad(loss, leaves, create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in gradients), leaves)

    assert_close(*map(curvature, stock_and_patched(block(has_bias=True))))


def test_transforms_and_exports_get_the_implementation_from_before():
    stock, patched = stock_and_patched(block())
    tokens, chosen, weights = inputs()
    jacobians = [torch.func.jacfwd(module)(tokens, chosen, weights) for module in (patched, stock)]
    assert_close(*jacobians, rtol=0, atol=0)
    assert "gradkit" not in str(torch.export.export(patched, inputs()).graph)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_over_slots_are_float32_and_use_float32_weights(dtype):
    routing = _routing.route(torch.arange(64).view(1, 64) % 4, 4)
    rows, weights = torch.ones(64, 16, dtype=dtype), torch.full((1, 64), 2.0**-6)
    # Neither these two weights nor the running sum fits 16 bits.
    weights[0, 0], weights[0, -1] = 500.03125, -500
    assert routing.combine(rows, weights).eq(1).all()

    tokens, weight = rows[:1].requires_grad_(), torch.eye(16, dtype=dtype).expand(4, 16, 16)
    grad = torch.full_like(rows, 0.5)
    grad[routing.places[0, 0]] = 2048
    (found,) = torch.autograd.grad(routing.project_tokens(tokens, weight), tokens, grad)
    assert found.eq(2080).all()


def test_the_same_bits_on_every_run_and_in_any_chunks(monkeypatch):
    chosen = torch.randint(EXPERTS, (700, 3), generator=torch.Generator().manual_seed(0))
    _, patched = stock_and_patched(block(has_bias=True).float())
    first = step(patched, *inputs(chosen, torch.float32))
    monkeypatch.setattr(_routing, "_CHUNK_BYTES", 1000)
    assert_close(step(patched, *inputs(chosen, torch.float32)), first, rtol=0, atol=0)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_gpus_grouped_matmul_on_the_cpu(is_transposed, monkeypatch):
    monkeypatch.setattr(_routing, "_has_grouped_kernel", lambda _: True)
    calls, kernel = [], _routing.grouped_mm
    monkeypatch.setattr(_routing, "grouped_mm", lambda *args: calls.append(1) or kernel(*args))
    chosen = torch.where(CHOSEN == 3, EXPERTS, CHOSEN)
    assert_served_alike(block(is_transposed=is_transposed).float(), *inputs(chosen, torch.float32))
    assert len(calls) == 6


def with_integer_weights():
    module = block()
    module.down_proj = nn.Parameter(module.down_proj.to(torch.int8), requires_grad=False)
    return module


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (with_integer_weights, "its weights are quantised"),
        (lambda: block(interface=moe.ExpertsInterface()), "it has implementations of its own"),
        (
            lambda: block(config=transformers.PreTrainedConfig(experts_implementation="sonicmoe")),
            "the implementation 'sonicmoe' was chosen",
        ),
    ],
)
def test_what_cannot_be_served_is_left_alone_with_all_that_share_its_config(build, reason):
    first = build()
    model, before = (
        nn.ModuleList([first, block(config=first.config)]),
        first.config._experts_implementation,
    )
    assert gt.patch_model(model) == []
    assert first.config._experts_implementation == before
    left = gt.model_report(model).left
    assert (list(left), left["0"][: len(reason)]) == (["0", "1"], reason)


def test_the_choice_can_be_undone_and_made_again():
    _, patched = stock_and_patched(tiny_model("mixtral", layers=1))
    patched.set_experts_implementation("eager")
    assert not gt.model_report(patched).served
    assert gt.patch_model(patched) == ["model.layers.0.mlp.experts"]
    assert gt.model_report(copy.deepcopy(patched)).served


@pytest.fixture(scope="module")
def gpt_oss():
    return stock_and_patched(tiny_model("gpt_oss", layers=1))


def test_under_autocast(gpt_oss):
    with torch.autocast("cpu"):
        assert worst_difference(*map(loss_and_gradients, gpt_oss)) < 0.02


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_with_gradient_checkpointing(gpt_oss, use_reentrant):
    checkpointed = copy.deepcopy(gpt_oss[1])
    checkpointed.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert worst_difference(loss_and_gradients(checkpointed), loss_and_gradients(gpt_oss[1])) == 0


def test_generate(gpt_oss):
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    expected, found = (model.generate(TOKENS, do_sample=False, **options) for model in gpt_oss)
    assert_close((found.sequences, found.logits), (expected.sequences, expected.logits))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiles_whole_for_any_number_of_tokens(gpt_oss, backend):
    stock, patched = (model.model.layers[0].mlp.experts for model in gpt_oss)
    compiled = torch.compile(patched, fullgraph=True, dynamic=True, backend=backend)
    for count in (6, 4):
        tokens = randn(count, 32, dtype=torch.float32, grad=True)
        arguments = tokens, CHOSEN[:count], inputs(CHOSEN[:count], torch.float32)[2]
        assert_close(step(compiled, *arguments), step(stock, *arguments))
    loss = compiled(*arguments).sum()
    with OperatorLog() as log:
        loss.backward()
    assert {"gradkit::gated_grad", "gradkit::experts_spread"} <= set(log.names)


def test_a_checkpoint_knows_nothing_of_gradkit(gpt_oss, tmp_path):
    stock, patched = gpt_oss
    patched.save_pretrained(tmp_path)
    assert not [path for path in tmp_path.iterdir() if b"gradkit" in path.read_bytes()]
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert not gt.model_report(loaded).served
    assert_close(loaded.state_dict(), stock.state_dict(), rtol=0, atol=0)


def test_a_pickle_registers_the_implementation(gpt_oss, monkeypatch):
    saved = io.BytesIO()
    torch.save(gpt_oss[1], saved)
    monkeypatch.delitem(moe.ExpertsInterface._global_mapping, "gradkit")
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert gt.model_report(loaded) == gt.model_report(gpt_oss[1])
    assert worst_difference(loss_and_gradients(loaded), loss_and_gradients(gpt_oss[1])) == 0


def test_bfloat16_gpt_oss_gets_its_bias_gradients_right():
    narrow = tiny_model("gpt_oss", layers=1, num_experts_per_tok=4).bfloat16()
    # Among few words, rounding sends none to another expert.
    tokens = torch.randint(3, 11, (512, 16), generator=torch.Generator().manual_seed(0))
    exact = loss_and_gradients(copy.deepcopy(narrow).float(), tokens)

    gt.patch_model(narrow)
    found = loss_and_gradients(narrow, tokens)
    for bias in ("gate_up_proj_bias", "down_proj_bias"):
        name = f"model.layers.0.mlp.experts.{bias}"
        assert (found[name] - exact[name]).norm() < 0.01 * exact[name].norm()


def test_so_does_its_block_on_any_tokens_if_both_types_choose_the_same_experts(gpt_oss):
    narrow = copy.deepcopy(gpt_oss[1].model.layers[0].mlp.experts).bfloat16()
    wide = copy.deepcopy(gpt_oss[0].model.layers[0].mlp.experts).bfloat16().float()
    weights, chosen = randn(8192, 8, dtype=torch.bfloat16).softmax(1).topk(4)
    tokens, grad = (randn(8192, 32, dtype=torch.bfloat16, seed=seed) for seed in (1, 2))

    def gradients(module, dtype):
        result = module(tokens.to(dtype), chosen, weights.to(dtype))
        biases = module.gate_up_proj_bias, module.down_proj_bias
        return torch.autograd.grad(result, biases, grad.to(dtype))

    pairs = zip(gradients(narrow, torch.bfloat16), gradients(wide, torch.float32), strict=True)
    assert all((found - exact).norm() < 0.01 * exact.norm() for found, exact in pairs)


def test_transformers_is_not_imported():
    code = """
        import sys, torch, gradkit.torch as gt
        model = torch.nn.Linear(1, 1)
        print(gt.patch_model(model), gt.model_report(model).left, "transformers" in sys.modules)
    """
    assert run_python(code).strip() == "[] {} False"
