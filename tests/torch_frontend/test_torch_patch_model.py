"""patch_model() on tiny random Hugging Face models, and on modules that only look like theirs."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.functional import silu
from torch.testing import assert_close
from torch_cases import OperatorLog, randn

import gradkit.torch as gt

TOKENS = torch.randint(32, (2, 9), generator=torch.Generator().manual_seed(0))


def tiny_model(family, **options):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, **tokens, **options)
    torch.manual_seed(0)
    return getattr(transformers, f"{family}ForCausalLM")(config)


def losses_and_weights(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(TOKENS, labels=TOKENS).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses), model.state_dict()


@pytest.mark.parametrize(
    ("family", "kernel"), [("Llama", "silu_mul_grad"), ("Phi3", "swiglu_grad")]
)
def test_a_patched_model_trains_as_the_stock_one_does(family, kernel):
    stock = tiny_model(family)
    patched = copy.deepcopy(stock)
    addresses = {name: value.data_ptr() for name, value in patched.state_dict().items()}
    assert gt.patch_model(patched) == ["model.layers.0.mlp", "model.layers.1.mlp"]
    assert gt.patch_model(patched) == []
    after = [(name, value.data_ptr()) for name, value in patched.state_dict().items()]
    assert after == list(addresses.items())
    assert repr(patched) == repr(stock)

    losses, weights = losses_and_weights(patched, 5)
    assert_close((losses, weights), losses_and_weights(stock, 5))
    assert losses[-1] < losses[0] - 0.3
    with OperatorLog() as log:
        losses_and_weights(patched, 1)
    assert log.names.count(f"gradkit::{kernel}") == 2
    assert "aten::silu" not in log.names


def test_another_activation_is_left_alone():
    assert gt.patch_model(tiny_model("Llama", hidden_act="relu")) == []


class Mlp(nn.Module):
    def __init__(self, activation=None):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(3, 4), nn.Linear(3, 4)
        self.down_proj = nn.Linear(4, 3)
        self.act_fn = activation or nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Swapped(Mlp):
    def forward(self, hidden):
        return self.down_proj(self.gate_proj(hidden) * silu(self.up_proj(hidden)))


class Scaled(Mlp):
    def forward(self, x):
        return super().forward(x) * 0.5


class ClampedInPlace(Mlp):
    def forward(self, x):
        gate = self.gate_proj(x)
        gate.clamp_(max=7)
        return self.down_proj(self.act_fn(gate) * self.up_proj(x))


class NoisyInTraining(Mlp):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x) if self.training else x)


class Remembering(Mlp):
    def forward(self, x):
        self.last = super().forward(x)
        return self.last


class Logging(Mlp):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        return super().forward(x)


class Branching(Mlp):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else x


def with_a_hook_on_the_activation():
    module = Mlp()
    module.act_fn.register_forward_hook(lambda *_: None)
    return module


def with_a_wrapped_forward():
    module = Mlp()
    module.forward = module.forward
    return module


@pytest.mark.parametrize(
    "build",
    [
        Scaled,
        ClampedInPlace,
        NoisyInTraining,
        Remembering,
        Logging,
        Branching,
        with_a_hook_on_the_activation,
        with_a_wrapped_forward,
        lambda: Mlp(nn.Mish()),
    ],
)
def test_lookalikes_are_left_alone(build):
    module = build().eval()
    kind, attributes = type(module), dict(vars(module))
    assert gt.patch_model(module) == []
    assert (type(module), vars(module)) == (kind, attributes)
    assert not getattr(module, "seen", None)


def test_the_formula_decides_and_not_the_names():
    module, x = Swapped(), randn(2, 3, dtype=torch.float32)
    expected = module(x)
    assert gt.patch_model(module) == [""]
    assert_close(module(hidden=x), expected)


@pytest.mark.parametrize(
    "convert",
    [
        copy.deepcopy,
        lambda module: pickle.loads(pickle.dumps(module)),
        torch.fx.symbolic_trace,
        lambda module: torch.compile(module, fullgraph=True, backend="aot_eager"),
    ],
)
def test_a_patched_module_can_be_copied_pickled_and_compiled(convert):
    module, x = Mlp(), randn(2, 3, dtype=torch.float32)
    expected = module(x)
    gt.patch_model(module)
    result = convert(module)(x)
    assert_close(result, expected)
    with OperatorLog() as log:
        result.sum().backward()
    assert "gradkit::silu_mul_grad" in log.names


def test_a_gate_that_broadcasts_still_works():
    module, x = Mlp(), randn(2, 3, dtype=torch.float32)
    module.gate_proj = nn.Linear(3, 1)
    expected = module(x)
    gt.patch_model(module)
    assert_close(module(x), expected)


def test_a_patched_module_still_takes_nested_tensors():
    module, x = Mlp(), randn(5, 3, dtype=torch.float32)
    expected = module(x)
    gt.patch_model(module)
    nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 2, 5]))
    assert_close(module(nested).values(), expected)


def test_the_argument_must_be_a_module():
    with pytest.raises(TypeError, match="patch_model: model is of type dict"):
        gt.patch_model({})
