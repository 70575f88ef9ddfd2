"""Small random models of mlx-lm, and short ways to put tokens through its caches."""

import importlib

import mlx.core as mx
import numpy as np
from mlx_lm.models.base import create_attention_mask, scaled_dot_product_attention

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


def small_model(model_type="llama", seed=0, **settings):
    module = importlib.import_module(f"mlx_lm.models.{model_type}")
    mx.random.seed(seed)
    return module.Model(module.ModelArgs.from_dict({"model_type": model_type} | SIZES | settings))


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
