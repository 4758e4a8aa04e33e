"""Whatever is done to a model after patch_model(), it does what the unpatched model would."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.functional import relu, silu
from torch.nn.modules import module as all_modules
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch_cases import OperatorLog, randn, value_and_gradients

import gradkit.torch as gt

X = randn(2, 3, dtype=torch.float32)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(3, 4), nn.Linear(3, 4), nn.Linear(4, 3)
        self.act_fn = nn.SiLU()
        self.limit, self.config = None, SimpleNamespace(scale=1)

    def forward(self, x):
        hidden = self.act_fn(self.clamped(self.gate(x))) * self.up(x)
        if self.config.scale != 1:
            hidden = hidden * self.config.scale
        return self.down(hidden * self.gain if hasattr(self, "gain") else hidden)

    def clamped(self, gate):
        return gate if self.limit is None else gate.clamp(max=self.limit)


class Derived(Mlp):
    def forward(self, x):
        return super().forward(x)


class WithAFunction(Mlp):
    def __init__(self):
        super().__init__()
        del self.act_fn
        self.act_fn = silu


def stock_and_patched(build=Mlp):
    torch.manual_seed(0)
    stock = build()
    patched = copy.deepcopy(stock)
    assert gt.patch_model(patched) == [""]
    return stock, patched


def is_fused(module):
    loss = module(X).sum()
    with OperatorLog() as log:
        loss.backward()
    return "gradkit::silu_mul_grad" in log.names


def doubled(values):
    return (2 * values[0],)


CHANGES = {
    "another activation": lambda m, set: set(m, "act_fn", nn.ReLU()),
    "its forward": lambda m, set: set(m.act_fn, "forward", relu),
    "its class's forward": lambda m, set: set(nn.SiLU, "forward", nn.ReLU.forward),
    "the class's forward": lambda m, set: set(Mlp, "forward", lambda self, x: 2 * x),
    "a method": lambda m, set: set(m, "clamped", torch.sin),
    "an attribute": lambda m, set: set(m, "limit", 0.1),
    "a setting": lambda m, set: set(m.config, "scale", 2),
    "all the settings": lambda m, set: set(m, "config", SimpleNamespace(scale=3)),
    "a new attribute": lambda m, set: set(m, "gain", 2.0),
}
HOOKS = {
    "forward_hook": lambda _, inputs, output: 2 * output,
    "forward_pre_hook": lambda _, inputs: doubled(inputs),
    "full_backward_hook": lambda _, gradients, __: doubled(gradients),
    "full_backward_pre_hook": lambda _, gradients: doubled(gradients),
}


def assert_both_changed_alike(stock, patched, before):
    expected = value_and_gradients(stock, [X])
    assert not torch.allclose(expected[1], before[1])
    assert_close(value_and_gradients(patched, [X]), expected, rtol=0, atol=0)


@pytest.mark.parametrize("build", [Mlp, Derived])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect_and_can_be_undone(change, build, monkeypatch):
    def set_for_now(owner, name, value):
        if isinstance(value, nn.Module):
            monkeypatch.setitem(owner._modules, name, value)
        else:
            monkeypatch.setattr(owner, name, value, raising=False)

    stock, patched = stock_and_patched(build)
    before = value_and_gradients(stock, [X])
    for module in (stock, patched):
        CHANGES[change](module, set_for_now)
    assert_both_changed_alike(stock, patched, before)
    monkeypatch.undo()
    assert is_fused(patched)


def test_an_activation_that_is_a_function():
    stock, patched = stock_and_patched(WithAFunction)
    before = value_and_gradients(stock, [X])
    assert is_fused(patched)
    stock.act_fn = patched.act_fn = relu
    assert_both_changed_alike(stock, patched, before)


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_on_the_activation_runs(kind):
    stock, patched = stock_and_patched()
    before = value_and_gradients(stock, [X])
    getattr(stock.act_fn, f"register_{kind}")(HOOKS[kind])
    with getattr(patched.act_fn, f"register_{kind}")(HOOKS[kind]):
        assert_both_changed_alike(stock, patched, before)
        loaded = copy.deepcopy(patched)
        assert_both_changed_alike(stock, loaded, before)
    assert is_fused(patched)


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_a_hook_on_all_modules_sees_the_activation(kind):
    _, patched = stock_and_patched()
    seen = []
    with getattr(all_modules, f"register_module_{kind}")(lambda module, *_: seen.append(module)):
        patched(X)
    assert patched.act_fn in seen
    assert is_fused(patched)


def test_new_layers_and_a_new_silu_stay_fused():
    stock, patched = stock_and_patched()
    stock.up = patched.up = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    patched.act_fn = nn.SiLU()
    assert_close(patched(X), stock(X))
    assert is_fused(patched)


def test_compiled_code_follows_a_change():
    stock, patched = stock_and_patched(Derived)
    compiled = torch.compile(patched, fullgraph=True, backend="aot_eager")
    assert is_fused(compiled)
    stock.config.scale = patched.config.scale = 2
    assert_close(compiled(X), stock(X))
    stock.config.scale = patched.config.scale = 1
    stock.act_fn = patched.act_fn = nn.ReLU()
    assert_close(compiled(X), stock(X))


def test_a_pickle_follows_the_code_that_loads_it(monkeypatch):
    saved = pickle.dumps(stock_and_patched()[1])
    assert is_fused(pickle.loads(saved))
    monkeypatch.setattr(Mlp, "forward", lambda self, x: 2 * x)
    assert_close(pickle.loads(saved)(X), 2 * X)


def test_projections_draw_random_numbers_in_the_same_order():
    class UpFirst(Mlp):
        def forward(self, x):
            return self.down(self.up(x) * self.act_fn(self.gate(x)))

    results = []
    for module in stock_and_patched(UpFirst):
        module.gate = nn.Sequential(nn.Dropout(), module.gate)
        module.up = nn.Sequential(nn.Dropout(), module.up)
        torch.manual_seed(1)
        results.append(module(X.repeat(8, 1)))
    assert_close(*results)
    assert is_fused(module)


@pytest.mark.parametrize("condition", [torch.is_grad_enabled, lambda: not torch.is_grad_enabled()])
def test_a_forward_that_depends_on_grad_mode_is_left_alone(condition):
    class Depending(Mlp):
        def forward(self, x):
            return super().forward(x) if condition() else x

    assert gt.patch_model(Depending()) == []


def test_a_subclass_that_knows_only_pytorchs_operators():
    class Strict(TwoTensor):
        @classmethod
        def __torch_dispatch__(cls, operator, *rest):
            assert operator.namespace != "gradkit"
            return super().__torch_dispatch__(operator, *rest)

    stock, patched = stock_and_patched()
    assert_close(patched(Strict(X, -X)).b, stock(-X))


def test_channels_last_stays_channels_last():
    def build():
        module = Mlp()
        module.gate, module.up, module.down = (nn.Conv2d(4, 4, 1) for _ in range(3))
        return module

    images = randn(2, 4, 3, 3, dtype=torch.float32).to(memory_format=torch.channels_last)
    expected, found = (module(images) for module in stock_and_patched(build))
    assert_close(found, expected, check_stride=True)
