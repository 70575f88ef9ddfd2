"""A twin of a transformers model whose layers attend through rings."""

import copy
from functools import partial
from itertools import chain
from typing import Any

import torch
from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

from transformers import AttentionInterface, PreTrainedModel

from .._attention_sink import parse_attention_sink
from .._core import Ring as RingLayout
from .._errors import ArgumentError, DeviceError
from .._layer import Layer, Storage
from ..transformers._model.function import Function
from ..transformers._model.layout import decoder_of, plan_layers
from ..transformers._model.parts import context_length, text_config
from ..transformers._model.placement import placement_of
from ..transformers._model.rope import changing_rope_type, rotaries_of
from ..transformers._probe.learning import profile_of
from ..transformers._rotary import no_rotation
from ..transformers._text.choice import is_split
from ._eager import run_guarded
from ._op import describe

# No mask function has this name, so transformers makes no masks for it.
NAME = "sinkwell_ring"
DEFAULT_MAX_FORWARD = 128
DEFAULT_MAX_LENGTH = 2048
# ExecuTorch counts a tensor's elements in 32 bits.
MOST_BYTES = 2**31 - 1


class RingModel(torch.nn.Module):
    """Maps input_ids [1, tokens] and cache_position [tokens] to logits [1, tokens, vocabulary]."""

    # What the model computed when PyTorch last ran it.
    _function: Function | None = None

    def __init__(
        self, model: Any, layers: list[Layer], max_forward: int, max_length: int | None
    ) -> None:
        super().__init__()
        self.model = _twin(model, rotates=any(layer.rope for layer in layers))
        self.max_forward = max_forward
        self.max_length = max_length
        self._stores = [layer.shares is None for layer in layers]
        self._memories = [
            f"ring_{index if layer.shares is None else layer.shares}"
            for index, layer in enumerate(layers)
        ]
        # Every layer has the same limits, so that the first refuses whatever any of them would.
        self._descriptions = [describe(layer, max_forward, max_length) for layer in layers]
        for index, layer in enumerate(layers):
            if layer.shares is None:
                memory = _memory(RingLayout(layer, max_forward, max_length))
                self.register_buffer(self._memories[index], memory, persistent=False)

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        cache_position: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
    ) -> Any:
        if cache_position is None:
            raise ArgumentError("cache_position is missing. Give each token's position.")
        call = partial(self._logits, input_ids, cache_position, inputs_embeds)
        return call() if torch.compiler.is_compiling() else run_guarded(self, cache_position, call)

    def _logits(
        self,
        input_ids: torch.Tensor | None,
        cache_position: torch.Tensor,
        inputs_embeds: torch.Tensor | None,
    ) -> Any:
        return self.model(
            input_ids=input_ids,
            inputs_embeds=inputs_embeds,
            position_ids=cache_position.unsqueeze(0),
            use_cache=False,
            return_dict=True,
            sinkwell_rings=(self, cache_position),
        ).logits


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    sinkwell_rings: tuple[RingModel, torch.Tensor] | None = None,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Tensors are [1, heads, tokens, dim]. The window is the ring's, not a keyword's."""
    if sinkwell_rings is None:
        raise ArgumentError(
            f"This model cannot be exported: it does not hand its keywords down to its "
            f"{type(module).__name__}. Use sinkwell.transformers to run it."
        )
    rings, positions = sinkwell_rings
    layer = module.layer_idx
    out = torch.ops.sinkwell.ring_attention(
        query.transpose(1, 2),
        key.transpose(1, 2) if rings._stores[layer] else None,
        value.transpose(1, 2) if rings._stores[layer] else None,
        None if s_aux is None else s_aux.float(),
        positions,
        getattr(rings, rings._memories[layer]),
        scaling,
        softcap,
        *rings._descriptions[layer],
    )
    return out, None


AttentionInterface.register(NAME, _attend)


def _memory(layout: RingLayout) -> torch.Tensor:
    if layout.bytes > MOST_BYTES:
        raise ArgumentError(
            f"A layer's cache would take {layout.bytes:,} bytes, but a tensor of ExecuTorch holds "
            f"{MOST_BYTES:,}. Lower the window, max_length or max_forward."
        )
    return torch.zeros(layout.bytes, dtype=torch.uint8)


def _twin(model: Any, rotates: bool) -> Any:
    """Its modules and config are copies, and its weights are the model's own."""
    weights = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    twin = copy.deepcopy(model, weights).eval()
    config = text_config(twin.config)
    config._attn_implementation = NAME
    # The other ways to run experts have shapes that depend on the data.
    config._experts_implementation = "batched_mm"
    for rotary in rotaries_of(twin) if rotates else ():
        rotary.register_forward_hook(_leave_rotation_to_the_ring)
    return twin


def _leave_rotation_to_the_ring(module: object, args: object, angles: Any) -> Any:
    return no_rotation(angles)


def _without_peft(model: Any) -> Any:
    """Plain LoRA is all in the layers. Other methods also need PEFT's own forward."""
    if (config := getattr(model, "active_peft_config", None)) is None:
        return model
    if config.peft_type != "LORA" or getattr(config, "alora_invocation_tokens", None):
        raise ArgumentError(
            "Of PEFT's methods, only plain LoRA can be exported as it is. Give the result of "
            "the model's merge_and_unload()."
        )
    return model.get_base_model()


def _check_model(model: Any) -> None:
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise ArgumentError(
            f"model is a {type(model).__name__}, but must come from AutoModelForCausalLM."
        )
    config = text_config(model.config)
    if config._attn_implementation == NAME:
        raise ArgumentError(
            "This model's cache has been replaced already. Start from the original."
        )
    if is_split(decoder_of(model)):
        raise ArgumentError("This is one rank's part of a split model. Load the model whole.")
    if placement_of(model).has_gpu:
        raise DeviceError("The model is on a GPU, but a program runs on the CPU. Move it there.")
    if not getattr(config, "is_causal", True):
        raise ArgumentError("A model whose config has is_causal=False has no use for a cache.")


def _checked_layers(model: Any, layers: list[Layer | None]) -> list[Layer]:
    plain = [layer for layer in layers if layer and not (layer.values_in_keys or layer.chunk)]
    name = model.config.model_type
    profile = profile_of(model)
    if len(plain) < len(layers) or profile.spells_out or not profile.packs:
        raise ArgumentError(
            f"A model of type {name!r} cannot be exported: it does not have "
            "only plain full and sliding attention layers. Use sinkwell.transformers to run it."
        )
    if kind := changing_rope_type(*rotaries_of(model)):
        raise ArgumentError(
            f"This {name} cannot be exported: RoPE of type {kind!r} depends on the text's length."
        )
    return plain


def _checked_length(model: Any, layers: list[Layer], max_length: int | None) -> int | None:
    if max_length is None:
        if all(layer.window for layer in layers):
            return profile_of(model).learned_positions
        return min(DEFAULT_MAX_LENGTH, context_length(model.config) or DEFAULT_MAX_LENGTH)
    RingLayout(layers[0], 1, max_length)  # refuses what is not a length
    profile_of(model).check_length(max_length, "Lower max_length")
    return int(max_length)


def replace_cache(
    model: torch.nn.Module,
    *,
    attention_sink: tuple[int, int] | str | None = None,
    max_forward: int = DEFAULT_MAX_FORWARD,
    max_length: int | None = None,
    storage: Storage | None = None,
    streaming: bool | None = None,
) -> Any:
    """A module for `torch.export` that maps (input_ids, cache_position) to logits.

    It shares the model's weights, has a ring for each layer, and also runs as it is.

    Args:
        model: A causal language model of transformers, which stays as it was. Or transformers'
            `TorchExportableModuleForDecoderOnlyLM` around one, which is changed and returned.
        attention_sink: Sink tokens and window, as (4, 1020) or "4,1020". Without it, sliding
            layers get a ring of their own window, and the others a full cache.
        max_forward: The most tokens of one call.
        max_length: The most tokens of a sequence. Unless given, no limit if every layer has a
            window, and otherwise 2,048 or the model's context length, whichever is less.
        storage: A storage type of `Layer`, or a (key, value) pair. The model's dtype unless given.
        streaming: Measure distances inside the cache, so that text can run past the model's
            context length. On when there is an `attention_sink`, unless False.
    """
    wrapper = model if isinstance(model, TorchExportableModuleForDecoderOnlyLM) else None
    inner = _without_peft(model if wrapper is None else wrapper.model.model)
    _check_model(inner)
    if attention_sink is None and streaming:
        raise ArgumentError("streaming needs an attention_sink. Give one too.")
    if (
        attention_sink is not None
        and streaming is not False
        and (why := profile_of(inner).why_not_streaming)
    ):
        raise ArgumentError(f"{why}, so it cannot stream. Pass streaming=False.")
    sinks, window = (None, None) if attention_sink is None else parse_attention_sink(attention_sink)
    planned = plan_layers(
        decoder_of(inner),
        profile_of(inner),
        sink_tokens=sinks,
        window=window,
        storage=storage,
        streaming=streaming,
    )
    layers = _checked_layers(inner, planned)
    max_length = _checked_length(inner, layers, max_length)
    RingLayout(layers[0], max_forward, max_length)  # refuses what is not a chunk length
    rings = RingModel(inner, layers, min(int(max_forward), max_length or max_forward), max_length)
    if wrapper is None:
        return rings
    wrapper.model = rings  # type: ignore[assignment]
    return wrapper
