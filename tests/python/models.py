"""Small random models, and the real one."""

import functools

import torch

from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    GenerationConfig,
)

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_SIZES = {"num_key_value_heads": 2, "intermediate_size": 64, "head_dim": 16}
# Texts of more than 64 tokens turn three times as slowly.
LONG_ROPE = {
    "rope_parameters": {
        **{"rope_type": "longrope", "rope_theta": 1e4, "factor": 4.0},
        **{"short_factor": [1.0] * 8, "long_factor": [3.0] * 8},
        "original_max_position_embeddings": 64,
    }
}


@functools.cache
def tokenizer_of(name=REAL_MODEL):
    """Shared, so not to be changed."""
    return AutoTokenizer.from_pretrained(name)


def small_model(model_type="llama", **settings):
    """With weights large enough that the logits depend strongly on attention."""
    sizes = {
        "vocab_size": 97,
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "initializer_range": 0.2,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": 0,
        **({} if model_type == "gpt2" else LLAMA_SIZES),
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **sizes | settings)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def _layers(*kinds):
    return {"num_hidden_layers": len(kinds), "layer_types": [f"{k}_attention" for k in kinds]}


_MIXED = {"sliding_window": 9, **_layers("sliding", "full")}
_SLIDING_QWEN = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LOCAL_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
# What makes each family's small model show all that sets it apart, within 150 tokens.
FAMILY_SETTINGS = {
    "llama": {},
    "mistral": {"sliding_window": 9},
    "ministral": _MIXED,
    "mixtral": {"sliding_window": 9, **_LOCAL_EXPERTS},
    "phi3": {"sliding_window": 9, "partial_rotary_factor": 0.5},
    "smollm3": {"no_rope_layers": [1, 0]},
    "qwen2": _SLIDING_QWEN,
    "qwen2_moe": _SLIDING_QWEN | _EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3": _SLIDING_QWEN,
    "qwen3_moe": {"use_sliding_window": True, "sliding_window": 9, **_EXPERTS},
    "gpt_oss": _MIXED | _LOCAL_EXPERTS,
    "gemma2": _MIXED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    "gemma3_text": _MIXED | {"query_pre_attn_scalar": 8},
    "gemma3n_text": {
        "sliding_window": 9,
        **_layers("sliding", "full", "sliding", "full"),
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": 97,
        "hidden_size_per_layer_input": 8,
        "laurel_rank": 4,
        "initializer_range": 0.1,
    },
    "deepseek_v3": {
        **dict.fromkeys(("head_dim", "qk_rope_head_dim", "q_lora_rank"), 8),
        "num_key_value_heads": 4,
        "kv_lora_rank": 24,
        "qk_nope_head_dim": 16,
        "v_head_dim": 12,
    },
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama4_text": {
        "attention_chunk_size": 20,
        "no_rope_layers": [1, 0],
        "floor_scale": 10,
        "intermediate_size_mlp": 64,
        **_LOCAL_EXPERTS,
    },
    "qwen3_next": {
        **_layers("linear", "full", "linear"),
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
        "mlp_only_layers": [0, 1, 2],
    },
}


def family_model(model_type, **settings):
    model = small_model(model_type, **FAMILY_SETTINGS[model_type] | settings)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # a recurrent state that fades slowly
            weight.data.fill_(-3)
    return model


def random_ids(columns, rows=1):
    return torch.randint(1, 97, (rows, columns), generator=torch.Generator().manual_seed(columns))


def tokens_read(model):
    """A list that gains the length of each chunk that the model reads from now on."""
    lengths = []
    embedding = model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, ids: lengths.append(ids[0].numel()))
    return lengths


def window_mask(tokens, sink_tokens, window):
    """The rule as an additive mask for stock attention."""
    p, j = torch.arange(tokens)[:, None], torch.arange(tokens)
    visible = (j <= p) & ((j < sink_tokens) | (p - j < window))
    return torch.where(visible, 0.0, -torch.inf)[None, None]


def continuous_texts(model, prompts, tokens):
    """Each prompt's greedy continuation from `generate_batch`, in small pages and batches."""
    results = model.generate_batch(
        prompts,
        GenerationConfig(max_new_tokens=tokens, do_sample=False, eos_token_id=-1),
        ContinuousBatchingConfig(page_size=16, num_blocks=64, max_batch_tokens=32),
    )
    return [result.generated_tokens for result in results.values()]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
