"""Reads a model's attention layers, and applies the user's window to them."""

from dataclasses import replace
from typing import Any

import torch

from transformers import PreTrainedModel

from .._errors import ArgumentError, DeviceError
from .._layer import Layer, Rope, Storage, StorageName

# Each is tested against its own eager attention, with and without streaming positions.
MODEL_TYPES = ("gpt2", "llama", "mistral", "qwen2", "qwen3")
STORAGE_OF: dict[torch.dtype, StorageName] = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
}
# Kinds of RoPE whose frequencies do not change with the length of the text.
FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")
DEFAULT_SINK_TOKENS = 4


def check_config(config: Any) -> None:
    if config.model_type not in MODEL_TYPES:
        raise ArgumentError(
            f"SinkwellCache: models of type {config.model_type!r} are not handled. "
            f"These are: {', '.join(MODEL_TYPES)}."
        )
    if getattr(config, "add_cross_attention", False):
        raise ArgumentError("SinkwellCache: add_cross_attention is not handled. Turn it off.")


def decoder_of(model: object) -> Any:
    """The stack of layers, without the head."""
    if not isinstance(model, PreTrainedModel):
        raise ArgumentError(
            f"SinkwellCache: model is a {type(model).__name__}, "
            "but must be a loaded transformers model."
        )
    check_config(model.config)
    if model.device.type != "cpu":
        raise DeviceError(f"SinkwellCache: the model is on {model.device}. Move it to the cpu.")
    if model.dtype not in STORAGE_OF:
        raise ArgumentError(
            f"SinkwellCache: the model is {model.dtype}, but must be float32, float16 or bfloat16."
        )
    return model.base_model


def learned_positions(decoder: Any) -> int | None:
    """How many positions the model has embeddings for, or None if it rotates."""
    return None if hasattr(decoder, "rotary_emb") else decoder.config.max_position_embeddings


def why_not_streaming(decoder: Any) -> str | None:
    if learned_positions(decoder) is not None:
        return f"{decoder.config.model_type} has learned positions"
    if decoder.rotary_emb.rope_type not in FIXED_ROPE_TYPES:
        return f"RoPE of type {decoder.rotary_emb.rope_type!r} depends on the text's length"
    return None


def own_windows(config: Any) -> list[int | None]:
    # As the models themselves do: Llama and GPT-2 pay no heed to a sliding_window in the config.
    if config.model_type in ("qwen2", "qwen3"):
        sliding = [kind == "sliding_attention" for kind in config.layer_types]
    else:
        sliding = [config.model_type == "mistral"] * config.num_hidden_layers
    return [config.sliding_window if slides else None for slides in sliding]


def own_layers(decoder: Any, storage: Storage | None) -> list[Layer]:
    config = decoder.config
    heads = config.num_attention_heads
    full = Layer(
        kv_heads=getattr(config, "num_key_value_heads", None) or heads,
        head_dim=getattr(config, "head_dim", None) or config.hidden_size // heads,
        storage=STORAGE_OF[decoder.dtype] if storage is None else storage,
    )
    return [replace(full, window=window) for window in own_windows(config)]


def own_rope(decoder: Any) -> Rope:
    if reason := why_not_streaming(decoder):
        raise ArgumentError(
            f"SinkwellCache: {reason}, so it cannot use streaming positions. "
            "Turn streaming off, or give no window."
        )
    rotary = decoder.rotary_emb
    return Rope(frequencies=rotary.inv_freq, magnitude=rotary.attention_scaling)


def plan_layers(
    decoder: Any,
    *,
    sink_tokens: int | None,
    window: int | None,
    storage: Storage | None,
    streaming: bool | None,
) -> list[Layer]:
    """With streaming positions every layer gets a `Rope`, and the model must not rotate."""
    layers = own_layers(decoder, storage)
    if window is None:
        for name, value in (("sink_tokens", sink_tokens), ("streaming", streaming)):
            if value:
                raise ArgumentError(f"SinkwellCache: {name} needs a window. Give one too.")
        return layers

    streaming = True if streaming is None else streaming
    imposed = replace(
        layers[0],
        window=window,
        sink_tokens=DEFAULT_SINK_TOKENS if sink_tokens is None else sink_tokens,
        streaming=streaming,
        rope=own_rope(decoder) if streaming else None,
    )
    # A layer that was trained on a narrower window keeps it.
    planned = [
        replace(layer, rope=imposed.rope) if layer.window and layer.window < window else imposed
        for layer in layers
    ]
    if imposed not in planned:
        raise ArgumentError(
            f"SinkwellCache: window is {window}, but every layer of this model has a narrower "
            f"window of its own. Give at most {max(layer.window or 0 for layer in layers)}, "
            "or no window."
        )
    return planned
