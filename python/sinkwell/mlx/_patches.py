"""All that the adapter wraps in MLX and mlx-lm, which have no hooks. `_takeover.py` applies it.

That happens when the first cache is made. Nothing is switched back and forth, and each wrapper
passes calls with other caches straight on.
"""

from .._patching import Target

# Each model imports mlx-lm's own attention by name, but they all look this one up for each call.
ATTENTION = Target(
    "mlx.core:fast.scaled_dot_product_attention",
    "q, k, v, *, scale, window_size, mask, sinks, force_fused, stream",
)

# Llama's stands for that of every class of a whole model. Those that are defined later are found
# through Python's hook for new subclasses, which Module only inherits.
FORWARD = Target("mlx_lm.models.llama:Model.__call__", "self, inputs, cache, input_embeddings")
NEW_SUBCLASS = Target("mlx.nn:Module.__init_subclass__")

# It trims layer by layer, so an interrupt would part them. `generate` has imported it by name.
TRIM = Target("mlx_lm.models.cache:trim_prompt_cache", "cache, num_tokens")
TRIM_IN_GENERATE = Target("mlx_lm.generate:trim_prompt_cache", "cache, num_tokens")

# These take a trimmable cache to be so by any amount, and cannot be told otherwise.
INSERT_PROMPT = Target(
    "mlx_lm.models.cache:LRUPromptCache.insert_cache",
    "self, model, tokens, prompt_cache, *, cache_type",
)
FETCH_PROMPT = Target(
    "mlx_lm.models.cache:LRUPromptCache.fetch_nearest_cache", "self, model, tokens"
)
