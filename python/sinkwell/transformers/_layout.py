"""Which models the cache runs, and how the user's window applies to their layers."""

from dataclasses import replace
from typing import Any

import torch

from transformers import PreTrainedModel

from .._errors import ArgumentError, DeviceError
from .._layer import Layer, Rope, Storage, StorageName
from ._config import own_layers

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


def own_rope(decoder: Any) -> Rope:
    if reason := why_not_streaming(decoder):
        raise ArgumentError(
            f"SinkwellCache: {reason}, so it cannot use streaming positions. "
            "Turn streaming off, or give no window."
        )
    rotary = decoder.rotary_emb
    return Rope(frequencies=rotary.inv_freq, magnitude=rotary.attention_scaling)


def widest_window(layers: list[Layer | None]) -> int | None:
    """The widest window that changes any of these layers, or None if they have no limit."""
    windows = [layer.window for layer in layers if layer and not layer.chunk]
    return None if None in windows else max(filter(None, windows), default=0)


def impose_window(
    layers: list[Layer | None], window: int, sink_tokens: int | None, rope: Rope | None = None
) -> list[Layer | None]:
    """With a `rope`, every layer rotates by it, and the window has streaming positions."""
    if (widest := widest_window(layers)) is not None and window > widest:
        raise ArgumentError(
            f"The window is {window}, but every layer of this model has a narrower "
            f"window of its own. Give at most {widest}, or no window."
        )
    sink_tokens = DEFAULT_SINK_TOKENS if sink_tokens is None else sink_tokens

    def imposed(layer: Layer) -> Layer:
        # A layer that was trained on a narrower window, or on chunks, keeps its rule.
        if layer.chunk or (layer.window and layer.window < window):
            return replace(layer, rope=rope)
        return replace(
            layer, window=window, sink_tokens=sink_tokens, rope=rope, streaming=rope is not None
        )

    return [layer and imposed(layer) for layer in layers]


def plan_layers(
    decoder: Any,
    *,
    sink_tokens: int | None,
    window: int | None,
    storage: Storage | None,
    streaming: bool | None,
) -> list[Layer | None]:
    """With streaming positions every layer gets a `Rope`, and the model must not rotate."""
    layers = own_layers(decoder.config, STORAGE_OF[decoder.dtype] if storage is None else storage)
    if window is None:
        for name, value in (("sink_tokens", sink_tokens), ("streaming", streaming)):
            if value:
                raise ArgumentError(f"SinkwellCache: {name} needs a window. Give one too.")
        return layers
    rope = own_rope(decoder) if streaming is None or streaming else None
    return impose_window(layers, window, sink_tokens, rope)
