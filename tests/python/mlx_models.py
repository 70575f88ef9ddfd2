"""Small random models of mlx-lm, and short ways to put tokens through its caches."""

import importlib

import mlx.core as mx
import numpy as np
from mlx_lm.models.base import create_attention_mask, scaled_dot_product_attention
from mlx_lm.tuner.utils import linear_to_lora_layers

SIZES = {
    "vocab_size": 97,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 512,
    "rope_theta": 1e4,
    "tie_word_embeddings": False,
}
MIXED = {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 8}
FAMILIES = {
    "llama": MIXED,
    "qwen2": {},
    "qwen3": {},
    "phi3": {},
    "gemma3_text": {"sliding_window": 8, "sliding_window_pattern": 2},
    "gpt_oss": MIXED | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "lfm2": {
        "full_attn_idxs": [1],
        "norm_eps": 1e-5,
        "conv_bias": False,
        "conv_L_cache": 3,
        "block_dim": 64,
        "block_ff_dim": 32,
        "block_multiple_of": 32,
        "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": False,
    },
}


def small_model(model_type="llama", seed=0, **settings):
    module = importlib.import_module(f"mlx_lm.models.{model_type}")
    mx.random.seed(seed)
    return module.Model(module.ModelArgs.from_dict({"model_type": model_type} | SIZES | settings))


def adapt(model, seed):
    """Gives the keys and values a LoRA adapter, or other numbers for the one that they have."""
    if "lora_b" not in model.layers[0].self_attn.k_proj:
        keys = ["self_attn.k_proj", "self_attn.v_proj"]
        linear_to_lora_layers(model, 2, {"rank": 2, "scale": 2.0, "dropout": 0.0, "keys": keys})
    mx.random.seed(seed)
    for _, module in model.named_modules():
        if "lora_b" in module:
            module.lora_a, module.lora_b = (
                mx.random.normal(each.shape) / 8 for each in (module.lora_a, module.lora_b)
            )
    return model


def random_ids(count):
    return mx.array(np.random.default_rng(count).integers(1, 97, count))


def logits(model, cache, ids, chunk):
    parts = [model(ids[None, i : i + chunk], cache=cache)[0] for i in range(0, len(ids), chunk)]
    return np.array(mx.concatenate(parts).astype(mx.float32))


def random_qkv(tokens, batch=1, dim=32, dtype=mx.float32):
    rng = np.random.default_rng(tokens)
    shapes = [(batch, heads, tokens, dim) for heads in (4, 2, 2)]
    return [mx.array(rng.standard_normal(shape, np.float32)).astype(dtype) for shape in shapes]


def attend(cache, q, k, v, chunk=None, **options):
    """As mlx-lm's models do it."""
    outs, chunk = [], chunk or q.shape[2]
    for start in range(0, q.shape[2], chunk):
        queries, *new = (x[:, :, start : start + chunk] for x in (q, k, v))
        mask = create_attention_mask(queries[:, 0], cache)
        keys, values = cache.update_and_fetch(*new)
        outs.append(
            scaled_dot_product_attention(queries, keys, values, cache, 0.2, mask, **options)
        )
    return mx.concatenate(outs, axis=2)


def probe(cache, tokens):
    """The mean position that each of so many new tokens sees."""
    zeros = mx.zeros((1, 1, tokens, 32))
    positions = zeros + mx.arange(cache.offset, cache.offset + tokens)[:, None]
    return np.array(attend(cache, zeros, zeros, positions)[0, 0, :, 0])
