"""All that the adapter wraps in transformers, because it has no hook there, and when.

Each wrapper passes on the calls that are not sinkwell's. The rest goes through the host's own
means: its registries of attention and masks, PyTorch's hooks on modules, and a filter on a logger.
One thing belongs to a single model and leaves with its last cache: the stand-in for its decoder's
`forward`, in `_takeover.py`.
"""

from .._patching import Target

# With the first cache, so that a call can choose an attention that no other sees. In _context.py.
ATTENTION_NAME = Target("transformers:PreTrainedConfig._attn_implementation", "self")

# With the first cache. `generate` cuts off as many tokens as a cache has seen, before the cache can
# compare them, and keeps its mask on the GPU. These and the next two are in _calls/notices.py.
PREPARE_CACHE = Target(
    "transformers:GenerationMixin._prepare_cache_for_generation",
    "self, generation_config, model_kwargs, generation_mode, batch_size, max_cache_length",
)
PREFILL = Target(
    "transformers:GenerationMixin._prefill",
    "self, input_ids, generation_config, model_kwargs, is_first_iteration",
)

# With the first cache from a pickle, which has no model until one is called with it.
CALL = Target("transformers:PreTrainedModel.__call__", "self, *args, **kwargs")

# With the first cache for a Phi-3, which would drop it. A model's own class is wrapped, since it
# may have brought its code along.
PHI3_INPUTS = Target(
    "transformers:Phi3ForCausalLM.prepare_inputs_for_generation",
    "self, input_ids, cache, attention_mask, inputs_embeds, position_ids, use_cache, "
    "logits_to_keep, **kwargs",
)

# With the first cache for a model whose images have positions on several axes, on its own class.
POSITION_AXES = Target(
    "transformers:Qwen2VLForConditionalGeneration._prepare_position_ids_for_generation",
    "self, inputs_tensor, model_kwargs",
)

_BATCHING = "transformers.generation.continuous_batching"

# At import, and the only one. Continuous batching refuses any attention that it does not know,
# before it runs anything that sinkwell has registered. In _calls/continuous.py, as the next two.
CHECK_ATTENTION = Target(
    f"{_BATCHING}.continuous_api:ContinuousBatchingManager.switch_to_cb_friendly_attn",
    "self, model, auto_switch_to_flash",
)

# With the first model that is batched on sinkwell's attention.
PROBE_SHAPES = Target(f"{_BATCHING}.continuous_api:hook_cached_tensor_meta", "model, num_tokens")
UPDATE_PAGES = Target(
    f"{_BATCHING}.cache:PagedAttentionCache.update",
    "self, key_states, value_states, layer_idx, kwargs",
)
