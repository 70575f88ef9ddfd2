"""What a SinkwellCache does while torch.compile follows a call.

Nothing here may read what changes as the text grows, or the graph would be compiled anew.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..._forward_only import forward_only
from .._calls.guest import BatchGuest
from .._chunks.inputs import PASSED_ON, PER_TOKEN, wants_every_column
from .._chunks.traced import TracedStep
from .._chunks.views import layer_views
from .._context import ChunkCache, let_configs_ask, within_traced
from .._model.weights import is_adapted
from .._operators import while_tracing
from .._takeover import uncompiled
from .._text.choice import is_split
from . import operators
from .arguments import COUNTS, UNPREPARED, packed, tokens_of


class CompiledGuest(BatchGuest):
    def _take_handle(self) -> None:
        let_configs_ask()
        self._handle = operators.Handle(self)

    def _meet(self, model: Any) -> None:
        binding = self._binding
        if binding is None or (model is not binding.model and model is not binding.decoder):
            self._meet_anew(model)

    @uncompiled
    def _meet_anew(self, model: Any) -> None:
        super()._meet(model)

    def _prepare(self, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        """It compares the input with the cached text, so a graph leaves it to its operator."""
        kept = arguments.get("logits_to_keep")
        # A tensor picks columns of all, and is the head's alone.
        others = {name: value for name, value in arguments.items() if name != "logits_to_keep"}
        if not (torch.compiler.is_dynamo_compiling() and self._can_carry(model, others)):
            return super()._prepare(model, arguments)
        return arguments | {UNPREPARED: kept} if isinstance(kept, int) and kept > 0 else arguments

    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        return super()._run(decoder, forward, operators.prepared(self, arguments))

    def _can_carry(self, module: Any, arguments: dict[str, Any]) -> bool:
        # accelerate's hooks move tensors and weights, which no graph can hold.
        is_plain = self._binding is not None and not hasattr(module, "_hf_hook")
        return is_plain and packed(arguments) is not None

    def _can_trace(self, decoder: Any, arguments: dict[str, Any]) -> bool:
        return (
            self._can_carry(decoder, arguments)
            and self._bound("forward").decoder is decoder
            and tokens_of(arguments) is not None
            and not wants_every_column(arguments, decoder.config)
            and not _has_switched_adapters(decoder)
        )

    def _trace(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        tokens: Any = tokens_of(arguments)
        is_decode = (
            tokens.shape[1] == 1
            and self._batch.packs
            and not self._bound("forward").runner.profile.spells_out
            and getattr(arguments.get("position_ids"), "ndim", 0) < 3
            and self._batch.drafts is None
            and self._traits.rope_border is None
            and not is_split(decoder)
        )
        with torch.no_grad():
            if is_decode:
                states = self._decode(decoder, forward, arguments, tokens)
            else:
                states = self._read(decoder, arguments, tokens)
        if torch.is_grad_enabled():
            trained = [weight for weight in decoder.parameters() if weight.requires_grad]
            states = forward_only(states, [tokens, *trained[:1]])
        runner = self._bound("forward").runner
        output = runner.profile.output_class(
            last_hidden_state=states, **{runner.cache_argument: self}
        )
        as_dict = arguments.get("return_dict", decoder.config.return_dict)
        return output.to_tuple() if as_dict is False else output

    def _decode(
        self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any], tokens: Any
    ) -> torch.Tensor:
        runner, layers = self._bound("forward").runner, self._batch.pool.layers
        handle, device = self._handle.tensor, decoder.device
        carried: Any = packed(arguments)
        ticket, positions, is_token = operators.begin(handle, *carried, tokens.shape[0], device)
        given = {name: value for name, value in arguments.items() if value is not None}
        own = {name: given[name].to(device) for name in PER_TOKEN if name in given}
        own |= {name: given[name] for name in PASSED_ON if name in given}
        # A model that packs takes its positions from `position_ids`, and not from these lengths.
        own[runner.cache_argument] = ChunkCache(layers=layer_views(len(layers), lambda: 0))
        step: Any = TracedStep(ticket, layers)
        output = within_traced(
            runner.config,
            runner.open_chunk(step, 0),
            lambda: forward(**own, position_ids=positions, use_cache=True, return_dict=True),
        )
        states: torch.Tensor = output.last_hidden_state.where(is_token[..., None], 0)
        operators.commit(handle, ticket, states)
        return states

    def _read(self, decoder: Any, arguments: dict[str, Any], tokens: Any) -> torch.Tensor:
        rows, columns = tokens.shape[:2]
        for name in COUNTS:
            if (arguments.get(name) or 0) > 0:
                columns = min(columns, arguments[name])
        config, device = self._bound("forward").runner.config, decoder.device
        # OPT projects its states back to the size of its embeddings.
        shape = [rows, columns, getattr(config, "word_embed_proj_dim", config.hidden_size)]
        is_cast = torch.is_autocast_enabled(device.type)
        autocast = torch.get_autocast_dtype(device.type) if is_cast else None
        carried: Any = packed(arguments)
        states: torch.Tensor = operators.read(
            self._handle.tensor, *carried, shape, decoder.dtype, device, autocast
        )
        return states


def _has_switched_adapters(decoder: Any) -> bool:
    """Whether the traced code itself has. Operators would not see it, since that happens last."""
    before = _untraced_adapters(decoder)
    return bool(before) and before != _adapters(decoder)


def _adapters(decoder: Any) -> tuple[object, ...]:
    layers = [layer for layer in decoder.modules() if is_adapted(type(layer))]
    return tuple((each.disable_adapters, *each.active_adapters, *_scales(each)) for each in layers)


def _scales(layer: Any) -> list[object]:
    scales = getattr(layer, "scaling", None)
    return list(scales.values()) if isinstance(scales, dict) else []


@while_tracing
def _untraced_adapters(decoder: Any) -> tuple[object, ...]:
    return _adapters(decoder)
