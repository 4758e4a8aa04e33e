"""Any family of Transformers as a tiny model with random weights, and a comparison of two."""

import copy

import torch
import transformers
from transformers.models.auto import modeling_auto

import gradkit.torch as gt

VOCABULARY = 64
TOKENS = torch.randint(3, VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))

# Each size, under every name that configs give it.
_SIZES = {
    VOCABULARY: "mamba_d_ssm vocab_size vocab_size_per_layer_input decoder_vocab_size",
    32: "hidden_size d_model n_embd embed_dim embedding_size emb_dim dim lru_width "
    "out_hidden_size projection_dim",
    48: "intermediate_size d_ff ffn_dim ffn_hidden_size encoder_ffn_dim decoder_ffn_dim n_inner "
    "intermediate_size_mlp dense_intermediate_size mlp_dim",
    24: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size expert_intermediate_size",
    16: "head_dim d_kv kv_channels v_head_dim kv_lora_rank q_lora_rank o_lora_rank index_head_dim "
    "global_head_dim swa_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim "
    "mamba_d_head mamba_head_dim qk_head_dim",
    8: "num_experts num_local_experts n_routed_experts moe_num_experts qk_rope_head_dim "
    "qk_nope_head_dim mamba_d_state ssm_state_size state_size hidden_size_per_layer_input "
    "chunk_size mamba_chunk_size index_topk rotary_dim zero_expert_num",
    4: "mamba_n_heads mamba_num_heads",
    2: "num_attention_heads num_key_value_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads num_experts_per_tok moe_topk moe_k top_k_experts index_n_heads "
    "linear_num_key_heads linear_num_value_heads linear_num_heads o_groups",
    1: "n_shared_experts num_kv_heads n_group topk_group "
    "n_groups mamba_n_groups first_k_dense_replace",
}
_LAYERS = (
    "num_hidden_layers num_layers num_decoder_layers n_layer n_layers encoder_layers "
    "decoder_layers depth"
)
_WIDE = {"hidden_size": 256, "out_hidden_size": 256, "head_dim": 128}
_HEADS = {
    "CAUSAL_LM": transformers.AutoModelForCausalLM,
    "SEQ_TO_SEQ_CAUSAL_LM": transformers.AutoModelForSeq2SeqLM,
    "MASKED_LM": transformers.AutoModelForMaskedLM,
    "IMAGE_TEXT_TO_TEXT": transformers.AutoModelForImageTextToText,
}


def families():
    """Each family that models language, and the class that builds it."""
    found = {}
    for task, builder in _HEADS.items():
        for family in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES"):
            found.setdefault(family, builder)
    return found


def _is_needed(name):
    return "expert" in name or name in ("num_key_value_heads", "head_dim")


def _shrunk(config, layers, wider):
    """The keywords that make a default config tiny."""
    settings = config.to_dict()
    sizes = {name: size for size, names in _SIZES.items() for name in names.split()}
    sizes |= dict.fromkeys(_LAYERS.split(), layers) | wider
    keywords = {}
    for name, value in settings.items():
        if name in config.sub_configs and value is not None:
            keywords[name] = _shrunk(getattr(config, name), layers, wider)
            keywords[name]["model_type"] = value.get("model_type")
        elif name in sizes and (type(value) is int or (value is None and _is_needed(name))):
            keywords[name] = sizes[name]
        elif name.endswith("token_id") and type(value) is int and value >= VOCABULARY:
            keywords[name] = 0
    if config.is_encoder_decoder and settings.get("decoder_start_token_id") is None:
        keywords["decoder_start_token_id"] = 0
    if "qk_rope_head_dim" in keywords:  # Latent attention derives these.
        keywords.pop("head_dim", None)
        keywords.pop("qk_head_dim", None)
    return keywords


def tiny_config(family, layers=2, wide=False, **options):
    """`wide` keeps heads of 128, which the rotary sections of some families add up to."""
    kind = transformers.CONFIG_MAPPING[family]
    return kind(**_shrunk(kind(), layers, _WIDE if wide else {}) | options)


def tiny_model(family, layers=2, **options):
    torch.manual_seed(0)
    return families()[family].from_config(tiny_config(family, layers, **options))


def loss_and_gradients(model, tokens=TOKENS):
    """With the same dropout each time."""
    torch.manual_seed(1)
    model.zero_grad()
    loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"loss": loss.detach(), **gradients}


def worst_difference(found, expected):
    """Relative in each tensor's 2-norm. One that is all rounding counts against the largest."""
    assert found.keys() == expected.keys()
    floor = 1e-4 * max(value.norm() for name, value in expected.items() if name != "loss")
    errors = [
        (found[name] - value).norm() / value.norm().clamp(min=floor)
        for name, value in expected.items()
    ]
    return torch.stack(errors).max().item()


def stock_and_patched(model):
    patched = copy.deepcopy(model)
    gt.patch_model(patched)
    return model, patched
