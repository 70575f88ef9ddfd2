"""Reads from a config alone what each layer stores and sees, when there are no weights to watch.

That is for sizing a cache, and for dividing a model among ranks. A config does not say how its
model reads it: Llama pays no heed to a `sliding_window`, and some models cache more heads than they
declare. So only the types listed here are read.
"""

from dataclasses import replace
from typing import Any

from ..._errors import ArgumentError
from ..._layer import Layer, Storage
from .parts import text_config

# Every layer sees the whole text.
FULL = (
    *("cohere", "gemma", "glm4", "glm4_moe", "gpt2", "gpt_neox", "granite", "llama"),
    *("olmo", "olmo2", "olmoe", "opt", "phi", "qwen3_vl_text", "stablelm"),
)
# Every layer follows `sliding_window`, if there is one.
SLIDING = ("ministral3", "mistral", "mixtral", "phi3", "qwen3_moe", "starcoder2")
# Each layer follows its entry in `layer_types`.
MIXED = (
    *("cohere2", "exaone4", "falcon_h1", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text"),
    *("gpt_oss", "granitemoehybrid", "jamba", "lfm2", "llama4_text", "ministral", "nemotron_h"),
    *("olmo3", "qwen2", "qwen2_5_vl_text", "qwen2_moe", "qwen2_vl_text", "qwen3"),
    *("qwen3_5_moe_text", "qwen3_5_text", "qwen3_next", "smollm3"),
)
# Every layer sees the whole text, and stores one latent that serves as key and value.
LATENT = ("deepseek_v2", "deepseek_v3", "glm4_moe_lite")
READABLE_TYPES = tuple(sorted(FULL + SLIDING + MIXED + LATENT))

# Entries of `layer_types`. A hybrid layer has a recurrent state beside full attention.
SEES_ALL = ("full_attention", "hybrid")
STORES_NO_KEYS = ("linear_attention", "conv", "moe", "mlp")


def _readable(config: Any) -> Any:
    text = text_config(config)
    if text.model_type not in READABLE_TYPES:
        raise ArgumentError(
            f"The layers of a model of type {text.model_type!r} are not known. "
            f"These are: {', '.join(READABLE_TYPES)}."
        )
    if config.is_encoder_decoder or getattr(text, "add_cross_attention", False):
        raise ArgumentError("is_encoder_decoder and add_cross_attention are not handled.")
    if getattr(text, "use_bidirectional_attention", None) in (True, "all"):
        raise ArgumentError("A model with use_bidirectional_attention has no use for a cache.")
    return text


def own_layers(config: Any, storage: Storage = "bf16") -> list[Layer | None]:
    """The model's layers as it was trained, with None for those that are not attention."""
    config = _readable(config)
    kinds = _kinds(config)
    layers = [
        _layer(kind, each, storage)
        for kind, each in zip(kinds, config.per_layer_config, strict=True)
    ]
    # Each of the last layers reads the keys of the last layer of its kind that stores any.
    owners = len(layers) - getattr(config, "num_kv_shared_layers", 0)
    owner_of = {kind: index for index, kind in enumerate(kinds[: max(owners, 0)])}
    for index, (kind, layer) in enumerate(zip(kinds, layers, strict=True)):
        if layer and index >= owners:
            if kind not in owner_of:
                raise ArgumentError(f"num_kv_shared_layers leaves no {kind} layer that stores.")
            layers[index] = replace(layer, shares=owner_of[kind])
    return layers


def _kinds(config: Any) -> list[str]:
    if config.model_type in MIXED:
        return list(config.layer_types)
    slides = config.model_type in SLIDING and config.sliding_window is not None
    return ["sliding_attention" if slides else "full_attention"] * int(config.num_hidden_layers)


def _layer(kind: str, config: Any, storage: Storage) -> Layer | None:
    if kind in STORES_NO_KEYS:
        return None
    full = _full_layer(config, storage)
    if kind in SEES_ALL:
        return full
    if kind == "sliding_attention":
        return replace(full, window=_needed(config, "sliding_window", kind))
    if kind == "chunked_attention":
        return replace(full, chunk=_needed(config, "attention_chunk_size", kind))
    raise ArgumentError(f"layer_types has {kind!r}, a kind of layer that is not handled.")


def _full_layer(config: Any, storage: Storage) -> Layer:
    if config.model_type in LATENT:
        rank = config.kv_lora_rank
        head_dim = rank + config.qk_rope_head_dim
        return Layer(1, head_dim, value_dim=rank, values_in_keys=True, storage=storage)
    heads = config.num_attention_heads
    return Layer(
        kv_heads=getattr(config, "num_key_value_heads", None) or heads,
        head_dim=getattr(config, "head_dim", None) or config.hidden_size // heads,
        storage=storage,
    )


def _needed(config: Any, name: str, kind: str) -> int:
    if (value := getattr(config, name, None)) is None:
        raise ArgumentError(f"layer_types has {kind!r}, but the config gives no {name}.")
    return int(value)
