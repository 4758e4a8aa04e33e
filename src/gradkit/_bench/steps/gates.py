"""Steps of a gate alone, and of a block of Transformers' routed experts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from gradkit._bench.data import normal
from gradkit._bench.rows import UnavailableError
from gradkit._bench.steps.step import Arrays, Peer, Run, Step, compiled_step, torch_step
from gradkit._gate import Activation, gate_attributes


@dataclass(frozen=True)
class Gating(Step):
    """`gated` of x (rows, 2 * half)."""

    rows: int
    half: int
    activation: Activation = field(default="silu", kw_only=True)
    alpha: float = field(default=1.0, kw_only=True)
    limit: float | None = field(default=None, kw_only=True)
    offset: float = field(default=0.0, kw_only=True)
    interleaved: bool = field(default=False, kw_only=True)

    def inputs(self) -> Arrays:
        x = normal(1, (self.rows, 2 * self.half), self.dtype)
        x *= 4  # So that some values pass the limit.
        return x, normal(0, (self.rows, self.half), self.dtype)

    def formula(self, x: Any) -> Any:
        from gradkit.torch._model_gate import in_pytorch

        gate, up = (x[..., ::2], x[..., 1::2]) if self.interleaved else x.chunk(2, -1)
        kind = gate_attributes("gated", self.activation, self.alpha, self.limit, self.offset)
        return in_pytorch(gate, up, kind)

    def ours(self, inputs: Arrays) -> Run:
        import gradkit.torch

        names = ("activation", "alpha", "limit", "offset", "interleaved")
        gated = partial(gradkit.torch.gated, **{name: getattr(self, name) for name in names})
        return torch_step(gated, inputs[:1], inputs[1])

    def peers(self, inputs: Arrays) -> list[Peer]:
        arguments = self.formula, inputs[:1], inputs[1]
        return [
            Peer("PyTorch", "eager", partial(torch_step, *arguments)),
            Peer("torch.compile", "compiled", partial(compiled_step, *arguments)),
        ]

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        x, grad = (array.astype(np.float64) for array in inputs)
        return torch_step(self.formula, (x,), grad)()

    def scaled(self, factor: float) -> Self:
        return replace(self, rows=max(1, round(self.rows * factor)))

    def describe(self) -> str:
        return f"x {self.rows}x{2 * self.half}"


@dataclass(frozen=True)
class Experts(Step):
    """The experts of one layer, with the gradients of tokens, routing weights and parameters."""

    family: Literal["gpt_oss", "qwen3_moe"]
    tokens: int
    width: int
    inner: int
    experts: int
    top_k: int

    def inputs(self) -> Arrays:
        """Tokens, routing weights, the result's gradient, and each token's experts."""
        scores = normal(3, (self.tokens, self.experts), "float32")
        chosen = np.argsort(-scores, axis=1)[:, : self.top_k]
        weights = np.exp(np.take_along_axis(scores, chosen, 1))
        tokens, grad = (normal(seed, (self.tokens, self.width), self.dtype) for seed in (1, 0))
        return tokens, (weights / weights.sum(1, keepdims=True)).astype(tokens.dtype), grad, chosen

    def ours(self, inputs: Arrays) -> Run:
        return self._step(inputs, True)

    def peers(self, inputs: Arrays) -> list[Peer]:
        """Transformers' default. Its "eager" builds a whole gradient for each expert."""
        return [Peer("Transformers", "eager", partial(self._step, inputs, False))]

    def expected(self, inputs: Arrays) -> Sequence[Any]:
        """Expert by expert, with the model's own gate."""
        import torch

        from gradkit.torch._transformers_private import own_gate

        module, chosen = self._module(False), torch.from_numpy(inputs[3])
        parameters = {name: value.detach().numpy() for name, value in module.named_parameters()}

        def forward(tokens: Any, weights: Any, *values: Any) -> Any:
            parts = {name: value.unbind() for name, value in zip(parameters, values, strict=True)}

            def project(name: str, expert: int, rows: Any) -> Any:
                weight = parts[name][expert]
                rows = rows @ (weight if module.is_transposed else weight.T)
                return rows + parts[f"{name}_bias"][expert] if module.has_bias else rows

            slots = [torch.where(chosen == expert) for expert in range(self.experts)]
            order, ranks = (torch.cat(indices) for indices in zip(*slots, strict=True))
            groups = tokens[order].split([len(indices) for indices, _ in slots])
            rows = [
                project("down_proj", expert, own_gate(module, project("gate_up_proj", expert, x)))
                for expert, x in enumerate(groups)
            ]
            weighted = torch.cat(rows) * weights[order, ranks, None]
            return torch.zeros_like(tokens).index_add(0, order, weighted)

        leaves = tuple(x.astype(np.float64) for x in (*inputs[:2], *parameters.values()))
        return torch_step(forward, leaves, inputs[2].astype(np.float64))()

    def saved_bytes(self, patched: bool) -> int:
        import torch

        module, sizes = self._module(patched), {}
        tokens, weights, _, chosen = map(torch.from_numpy, self.inputs())

        def note(tensor: Any) -> Any:
            storage = tensor.untyped_storage()
            sizes[storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            module(tokens.requires_grad_(), chosen, weights.requires_grad_())
        parameters = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}
        return sum(size for address, size in sizes.items() if address not in parameters)

    def scaled(self, factor: float) -> Self:
        width, inner = (8 * max(1, round(n * factor**0.25 / 8)) for n in (self.width, self.inner))
        return replace(
            self, tokens=max(1, round(self.tokens * factor**0.5)), width=width, inner=inner
        )

    def describe(self) -> str:
        sizes = f"H={self.width}, I={self.inner}"
        return f"{self.tokens} tokens, {sizes}, {self.experts} experts, top {self.top_k}"

    def _module(self, patched: bool) -> Any:
        import torch

        import gradkit.torch
        from gradkit._bench import packages

        packages.require("transformers")
        from transformers import GptOssConfig, Qwen3MoeConfig
        from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
        from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

        kinds: dict[str, tuple[Any, Any, str, str]] = {
            "gpt_oss": (GptOssExperts, GptOssConfig, "intermediate_size", "num_local_experts"),
            "qwen3_moe": (Qwen3MoeExperts, Qwen3MoeConfig, "moe_intermediate_size", "num_experts"),
        }
        experts, config, inner, count = kinds[self.family]
        sizes = {"hidden_size": self.width, inner: self.inner, count: self.experts}
        module = experts(config(**sizes, experts_implementation="grouped_mm"))
        for seed, parameter in enumerate(module.parameters(), 4):
            values = torch.from_numpy(normal(seed, tuple(parameter.shape), self.dtype))
            parameter.data = values.mul_(self.width**-0.5)
        if patched and not gradkit.torch.patch_model(module):
            reason = gradkit.torch.model_report(module).left[""]
            raise UnavailableError(reason)
        return module

    def _step(self, inputs: Arrays, patched: bool) -> Run:
        import torch

        from gradkit._bench.torch_peers import to_torch

        tokens, weights, grad, chosen = map(to_torch, inputs)
        module = self._module(patched).to(tokens.device)
        leaves = tokens.requires_grad_(), weights.requires_grad_(), *module.parameters()

        def run() -> Sequence[Any]:
            value = module(tokens, chosen, weights)
            return value.detach(), *torch.autograd.grad(value, leaves, grad)

        return run
