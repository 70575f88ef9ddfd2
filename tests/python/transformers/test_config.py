"""The layers read from a config, against what the stock model attends to and caches."""

import pytest
import torch

import sinkwell as sw
from sinkwell.transformers._model.config import READABLE_TYPES, own_layers
from sinkwell.transformers._model.parts import cache_argument
from transformers import CONFIG_MAPPING, AutoModel, DynamicCache

TOKENS = 12
# Every config gets these, so a model that pays no heed to the window shows it.
SIZES = {
    "vocab_size": 32,
    "pad_token_id": 0,
    "hidden_size": 64,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "sliding_window": 5,
}
# A config gets those of these that it knows.
SHRUNK = {
    "num_key_value_heads": 2,
    "head_dim": 32,
    "attention_chunk_size": 4,
    "use_sliding_window": True,
    "max_window_layers": 3,
    "num_kv_shared_layers": 2,
    "kv_lora_rank": 24,
    "q_lora_rank": 8,
    "vocab_size_per_layer_input": 32,
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 2),
    **dict.fromkeys(("num_experts_per_tok", "n_group", "topk_group", "n_groups"), 1),
    **dict.fromkeys(("mamba_n_heads", "mamba_num_heads", "mamba_d_state", "ssm_state_size"), 4),
    **dict.fromkeys(("mamba_chunk_size", "chunk_size", "mamba_d_ssm", "ffn_dim"), 16),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 4),
}
THREE_AXES = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
LATENT = {"num_key_value_heads": 4, "head_dim": 8, "qk_rope_head_dim": 8}
SPECIAL = {
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "glm4_moe_lite"), LATENT),
    "qwen2_vl_text": THREE_AXES,
    "qwen2_5_vl_text": THREE_AXES,
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 4},
    "lfm2": {"full_attn_idxs": [1, 4]},
    "nemotron_h": {"hybrid_override_pattern": "M*E*M-M*"},
}


def small_config(model_type):
    own = CONFIG_MAPPING[model_type]().to_dict()
    known = {name: value for name, value in SHRUNK.items() if name in own}
    known |= {name: 16 for name in own if "intermediate_size" in name}
    return CONFIG_MAPPING[model_type](**SIZES | known | SPECIAL.get(model_type, {}))


@pytest.mark.parametrize("model_type", READABLE_TYPES)
def test_layers_have_the_masks_and_shapes_of_the_stock_model(model_type):
    config, positions = small_config(model_type), torch.arange(TOKENS)
    model = AutoModel.from_config(config, attn_implementation="eager").eval()
    for weight in model.parameters():
        weight.zero_()  # so that every visible key gets the same weight, and none underflows
    cache = DynamicCache(config=config)
    output = model(positions[None], output_attentions=True, **{cache_argument(model): cache})
    layers = own_layers(config)

    masks = [sw.mask(layer, positions, positions).tolist() for layer in layers if layer]
    assert masks == [(weights[0, 0] > 0).tolist() for weights in output.attentions]

    stored = {
        index: (layer.keys.shape[1], layer.keys.shape[3] + layer.values.shape[3])
        for index, layer in enumerate(cache.layers)
        if getattr(layer, "keys", None) is not None
    }
    assert stored == {
        index: (layer.kv_heads, layer.head_dim * (1 if layer.values_in_keys else 2))
        for index, layer in enumerate(layers)
        if layer and layer.shares is None
    }


def test_a_layer_shares_with_the_last_of_its_kind_that_stores():
    # Of Gemma 3n's 35 layers every fifth is full, and the last 15 share.
    layers = own_layers(CONFIG_MAPPING["gemma3n"]())
    assert [layer.shares for layer in layers] == [None] * 20 + [18, 18, 18, 18, 19] * 3
    assert sw.Cache(layers).bytes_in_use == 0


@pytest.mark.parametrize(
    ("model_type", "settings", "words"),
    [
        ("t5", {}, "'t5' are not known"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("qwen2", {"layer_types": ["window_attention"] * 32}, "'window_attention'"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 32}, "no sliding_window"),
        ("gemma3n_text", {"num_kv_shared_layers": 33}, "no full_attention layer that stores"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(model_type, settings, words):
    with pytest.raises(sw.ArgumentError, match=words):
        own_layers(CONFIG_MAPPING[model_type](**settings))
