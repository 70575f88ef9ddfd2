"""Which models the cache runs, and how the user's window applies to their layers."""

from dataclasses import replace
from typing import Any

import torch

from transformers import PreTrainedModel

from ..._errors import ArgumentError
from ..._layer import Layer, Rope, Storage, StorageName
from .parts import without_head
from .profile import Profile

STORAGE_OF: dict[torch.dtype, StorageName] = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
}
DTYPE_OF = {name: dtype for dtype, name in STORAGE_OF.items()}
DEFAULT_SINK_TOKENS = 4


def unwrapped(model: Any) -> Any:
    """The transformers model inside a wrapper, such as PEFT's or torch.compile's."""
    if not isinstance(model, torch.nn.Module):
        return model
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise ArgumentError(
            "SinkwellCache: prompt learning, such as prefix tuning, is not handled. "
            "Adapters that change the weights are, such as LoRA."
        )
    return next((each for each in model.modules() if isinstance(each, PreTrainedModel)), model)


def decoder_of(model: object) -> Any:
    """The stack of layers, without the head."""
    if not isinstance(model, PreTrainedModel):
        raise ArgumentError(
            f"SinkwellCache: model is a {type(model).__name__}, "
            "but must be a loaded transformers model."
        )
    if model.dtype not in STORAGE_OF:
        raise ArgumentError(
            f"SinkwellCache: the model is {model.dtype}, but must be float32, float16 or bfloat16."
        )
    decoder = without_head(model)
    if decoder is model and decoder.can_generate():
        raise ArgumentError(
            f"SinkwellCache: a {type(model).__name__} has no decoder apart from its head. "
            "Load its text model, with AutoModelForCausalLM."
        )
    return decoder


def kept_window(layer: Layer) -> int | None:
    """The window behind which the layer drops its keys."""
    return None if layer.recall else layer.window


def widest_window(layers: list[Layer | None]) -> int | None:
    """The widest window that changes any of these layers, or None if they have no limit."""
    windows = [layer.window for layer in layers if layer and not layer.chunk]
    return None if None in windows else max(filter(None, windows), default=0)


def impose_window(
    layers: list[Layer | None], window: int, sink_tokens: int | None, recall: int | None = None
) -> list[Layer | None]:
    """A layer that has a `rope` gets streaming positions along with the window."""
    if (widest := widest_window(layers)) is not None and window > widest:
        raise ArgumentError(
            f"The window is {window}, but every layer of this model has a narrower "
            f"window of its own. Give at most {widest}, or no window."
        )
    sink_tokens = DEFAULT_SINK_TOKENS if sink_tokens is None else sink_tokens

    def imposed(layer: Layer) -> Layer:
        # A layer that was trained on a narrower window, or on chunks, keeps its rule.
        if layer.chunk or (layer.window and layer.window < window):
            return layer
        streaming = layer.rope is not None
        return replace(
            layer, window=window, sink_tokens=sink_tokens, streaming=streaming, recall=recall
        )

    return [layer and imposed(layer) for layer in layers]


def plan_layers(
    decoder: Any,
    profile: Profile,
    *,
    sink_tokens: int | None,
    window: int | None,
    storage: Storage | None,
    streaming: bool | None,
    recall: int | None = None,
) -> list[Layer | None]:
    """With streaming positions each layer gets its own `Rope`, and the model must not rotate."""
    storage = STORAGE_OF[decoder.dtype] if storage is None else storage
    layers = [layer and replace(layer, storage=storage) for layer in profile.layers]
    if window is None:
        for name, value in (
            ("sink_tokens", sink_tokens),
            ("streaming", streaming),
            ("recall", recall),
        ):
            if value:
                raise ArgumentError(f"SinkwellCache: {name} needs a window. Give one too.")
        return layers
    if profile.has_indexer:
        raise ArgumentError(
            f"SinkwellCache: {profile.why_not_streaming}, so it cannot be given a window."
        )
    Layer(
        1, 1, window=window, streaming=streaming is None or streaming, recall=recall
    )  # for its refusals
    if streaming is None or streaming:
        if reason := profile.why_not_streaming:
            raise ArgumentError(
                f"SinkwellCache: {reason}, so it cannot use streaming positions. "
                "Turn streaming off, or give no window."
            )
        layers = list(map(rotating, layers, profile.ropes))
    return impose_window(layers, window, sink_tokens, recall)


def rotating(layer: Layer | None, rope: Rope | None) -> Layer | None:
    return layer and replace(layer, rope=rope)
