"""The numbers of the small models."""

from typing import Any

VOCABULARY = 97
LAYERS = 4
WINDOW = 9
LAYER_COUNTS = ("num_hidden_layers", "decoder_layers", "n_layer", "n_layers", "num_layers")


def _each(value: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


# In place of any default above 0.
SIZES = {
    **dict.fromkeys(LAYER_COUNTS, LAYERS),
    **_each(VOCABULARY, "vocab_size vocab_size_per_layer_input decoder_vocab_size"),
    **_each(VOCABULARY, "unpadded_vocab_size pronunciation_vocab_size shape_vocab_size"),
    **_each(64, "hidden_size d_model n_embd embedding_size emb_dim word_embed_proj_dim"),
    **_each(64, "out_hidden_size lru_width input_embedding_size output_embedding_size"),
    **_each(64, "embedding_dim adapter_in_dim adapter_input_size adapter_out_dim"),
    **_each(256, "max_position_embeddings n_positions max_target_positions max_seq_len"),
    **_each(4, "num_attention_heads decoder_attention_heads encoder_attention_heads n_head"),
    **_each(4, "n_heads num_heads attention_heads swa_num_attention_heads"),
    **_each(2, "num_key_value_heads swa_num_key_value_heads"),
    **_each(16, "head_dim swa_head_dim kv_channels qk_nope_head_dim v_head_dim d_kv d_head"),
    **_each(8, "qk_rope_head_dim q_lora_rank rotary_dim hidden_size_per_layer_input"),
    **_each(24, "kv_lora_rank"),
    **_each(32, "global_head_dim dff d_ff d_inner"),
    **_each(WINDOW, "sliding_window sliding_window_size attention_window_size window_size"),
    **_each(20, "attention_chunk_size floor_scale"),
    **_each(4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_each(2, "num_experts_per_tok num_experts_per_token moe_k moe_topk zero_expert_num"),
    **_each(1, "n_group topk_group n_groups num_expert_group first_k_dense_replace"),
    **_each(2, "max_window_layers num_kv_shared_layers"),
    **_each(8, "linear_key_head_dim linear_value_head_dim linear_head_dim laurel_rank hc_lowrank"),
    **_each(2, "linear_num_key_heads linear_num_value_heads linear_num_heads"),
    **_each(4, "mamba_d_state ssm_state_size state_size mamba_dt_rank time_step_rank"),
    **_each(8, "mamba_n_heads mamba_num_heads"),
    **_each(16, "mamba_d_head mamba_head_dim mamba_chunk_size chunk_size"),
    **_each(128, "mamba_d_ssm"),
    # More than a trial's tokens, and fewer than the sweep's.
    **_each(48, "index_topk indexer_budget keep_window_size"),
    **_each(16, "index_head_dim indexer_head_dim"),
    # With few heads many keys would score 0, and which of those are picked depends on the chunks.
    **_each(24, "index_n_heads indexer_n_heads"),
    **_each(2, "index_num_heads"),
    **_each(1, "encoder_layers depth conf_num_hidden_layers num_blocks num_encoder_layers"),
    **_each(64, "ngram_vocab_size_base ple_embed_dim encoder_hash_byte_group_vocab"),
}
# For each config that has the setting, whatever its default.
CHOICES = {"is_decoder": True, "use_sliding_window": True, "pad_token_id": 0}
# Heads that expand a latent are not grouped.
LATENT = {"num_key_value_heads": 4, "head_dim": 8}
_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
_INDEXER = {"indexer_n_heads": 24, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_THREE_AXES = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
SPECIAL: dict[str, dict[str, Any]] = {
    **_each({"head_dim": 16}, "hunyuan_v1_dense hunyuan_v1_moe ministral"),
    "bamba": {"attn_layer_indices": [1, 3]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _THREE_AXES}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 2, "clip_qkv": 8.0}},
    **_each(_EXPERTS, "deepseek_v2 dots1"),
    **_each(_INDEXER | {"indexer_budget": 48, "indexer_compress_ratio": 4}, "qwen4_exp_text"),
    "zamba": {"attention_hidden_size": 128, "attention_head_dim": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "nemotron": {"num_key_value_heads": 2},
    "reformer": {"axial_pos_embds_dim": (32, 32), "axial_pos_shape": (16, 16)},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}
# They need another model's keys, another package, or several streams of sound.
NOT_TRIED = (
    "gemma3n",
    "gemma4_assistant",
    "gemma4_unified_assistant",
    "musicgen",
    "musicgen_melody",
)
