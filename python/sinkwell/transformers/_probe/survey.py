"""Makes a profile of what a decoder is seen to do. The trial has yet to confirm it."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch

from ..._errors import ArgumentError
from ..._layer import Layer
from .._model.parts import context_length, text_config, text_stack
from .._model.profile import Profile
from .._model.rope import changing_rope_type, rotaries_of
from .rotation import agree, ropes_of, same_sightings
from .rules import rule_of
from .twin import Twin
from .watch import Sighting, Watch, stock_layers, watch

# For a config that gives no context length.
SHORTEST_CONTEXT = 64
FAR = 2**20


def survey(twin: Twin) -> Profile:
    decoder = twin.decoder
    context = context_length(decoder.config)
    last = (context or SHORTEST_CONTEXT) - 1
    positions = [min(position, last) for position in (0, 1, 7, 61)] + [last]
    seen = watch(twin, positions)
    layers = _layers(decoder, seen)
    values = next(iter(seen.layers.values())).value
    has_table = not agree(values, values[:1])
    # A model that computes its angles has no last position, and a stream goes far beyond this one.
    obstacle = "has an indexer that picks among all its keys" if seen.has_indexer else None
    obstacle = obstacle or _known_obstacle(decoder)
    far = max(last, FAR) if rotaries_of(decoder) and not (has_table or obstacle) else last
    plain = watch(twin, [*positions[:-1], far], length=far, rotates=False)
    has_table |= not agree(values, next(iter(plain.layers.values())).value)
    ropes = ropes_of(decoder, positions, seen, plain) if same_sightings(plain) else None
    # Such a model takes a position from the length of the cache, which packed rows do not share.
    reads_length = ropes is None and not _are_equal(seen, watch(twin, positions, length=far))
    if has_table:
        obstacle = "has learned positions"
    elif ropes is None and not obstacle:
        obstacle = (
            _unlike_rope(same_sightings(plain) and not reads_length)
            if rotaries_of(decoder)
            else "has no rotary module to stand in for"
        )
    return Profile(
        decoder.config.model_type,
        layers,
        seen.recurrent,
        seen.goes_back,
        seen.has_indexer,
        tuple(map((ropes or {}).get, range(len(layers)))),
        obstacle,
        context if has_table else None,
        packs=not (seen.recurrent or reads_length),
        changes_keys=seen.changes_keys,
        spells_out=not type(text_stack(decoder))._can_set_attn_implementation(),
    )


def _unlike_rope(is_only_rotation: bool) -> str:
    if is_only_rotation:
        return "does more to its queries and keys than RoPE does, such as a norm after it"
    return "scales its queries by their position, or uses positions beside RoPE"


def _are_equal(one: Watch, other: Watch) -> bool:
    pairs = zip(one.layers.values(), other.layers.values(), strict=True)
    return all(torch.equal(a.query, b.query) and torch.equal(a.key, b.key) for a, b in pairs)


def _known_obstacle(decoder: Any) -> str | None:
    if kind := changing_rope_type(*rotaries_of(decoder)):
        return f"has RoPE of type {kind!r}, which depends on the text's length"
    if any(type(module).__name__ == "AdaptedAttention" for module in decoder.modules()):
        return "has PEFT's adaption prompt, which needs the model's own rotation"
    return None


def _layers(decoder: Any, seen: Watch) -> tuple[Layer | None, ...]:
    if not seen.layers:
        raise ArgumentError("It has no attention layers to keep a cache for.")
    config, rules = text_config(decoder.config), cache(rule_of)
    found = {
        index: replace(_shape_of(each), **(rules(each.mask) if each.mask else {}))  # type: ignore[arg-type]
        for index, each in seen.layers.items()
    }
    # A setting that the config's class does not declare is not the model's.
    if hasattr(type(config), "sliding_window"):
        for index, stock in enumerate(stock_layers(decoder)):
            layer, kept = found.get(index), getattr(stock, "sliding_window", None)
            if layer and kept and not (layer.window or layer.chunk):
                raise ArgumentError(
                    f"Its own cache keeps {kept} tokens of layer {index}, but its mask shows them "
                    "all, so its results depend on how a text is fed."
                )
    return tuple(map(found.get, range(max(config.num_hidden_layers, max(found) + 1))))


def _shape_of(seen: Sighting) -> Layer:
    _, heads, _, head_dim = seen.key.shape
    value_dim = seen.value.shape[3]
    return Layer(
        heads,
        head_dim,
        value_dim=None if value_dim == head_dim else value_dim,
        values_in_keys=seen.is_latent,
        storage="f32",
        shares=seen.shares,
    )
