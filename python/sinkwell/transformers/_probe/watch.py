"""Shows a decoder one token at several positions, and notes what reaches each layer's attention.

Each position has a row of its own, where attention gives the token's own value. So the rows differ
only in what the model does with positions.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from transformers import AttentionInterface, DynamicCache

from ..._errors import ArgumentError
from .._chunks.attention import CHOICES, folds_latent
from .._chunks.masks import NOTED, Mask, mask_named_by, masks_so_far, noting_masks
from .._chunks.views import IndexerLayer, layer_views, put_states, take_states
from .._context import ChunkCache, OpenChunk, current_chunk, within
from .._model.parts import cache_argument, text_config, text_stack
from .._model.placement import placement_of
from .._text.rows import can_go_back
from .twin import Twin

# The tensors that attention honours, and those that a model only hands down.
KNOWN_TENSORS = ("s_aux", *CHOICES, "position_ids", "cache_position", "input_ids", "token_type_ids")
# More layers than any model has in its cache for each one in its config.
MOST_CALLS_PER_LAYER = 16
# A wider latent is stored expanded.
LARGEST_HEAD = 1024


@dataclass
class Sighting:
    """Tensors are [positions, heads, 1, dim]. A latent layer's have their rotated part first."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: Mask | None
    is_latent: bool = False
    shares: int | None = None


@dataclass
class Watch:
    layers: dict[int, Sighting] = field(default_factory=dict)
    recurrent: tuple[int, ...] = ()
    goes_back: bool = True
    has_indexer: bool = False
    changes_keys: bool = False

    def __call__(
        self, module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
    ) -> tuple[torch.Tensor, None]:
        chunk = current_chunk()
        pending, chunk.pending = chunk.pending, None
        for name, option in options.items():
            if isinstance(option, torch.Tensor) and name not in KNOWN_TENSORS:
                raise ArgumentError(f"Its attention takes a tensor {name}, which is not handled.")
        mask = (
            masks_so_far()[0]
            if chunk.spells_out and masks_so_far()
            else mask_named_by(attention_mask)
        )
        is_chosen = any(options.get(name) is not None for name in CHOICES)
        self.has_indexer |= is_chosen
        if mask is None and attention_mask is not None and not is_chosen:
            raise ArgumentError("It makes a mask of its own, or adds a bias to one.")
        seen = Sighting(query, key, value, mask)
        if pending is None:
            owners = (index for index, each in self.layers.items() if _is_same(each.key, key))
            index, seen.shares = getattr(module, "layer_idx", None), next(owners, None)
            if seen.shares is None or index is None:
                raise ArgumentError("It attends to keys that it does not keep in its cache.")
        else:
            index, latent, rotated = pending
            fits = latent.shape[1] == 1 and latent.shape[3] + rotated.shape[3] <= LARGEST_HEAD
            if latent is not key and fits and folds_latent(module):
                query = query.roll(rotated.shape[3], 3)
                seen = Sighting(query, torch.cat([rotated, latent], 3), latent, mask, True)
            else:
                self.changes_keys |= latent is not key or rotated is not value
        if index in self.layers or key.shape[2] != 1:
            raise ArgumentError(f"Its layer {index} attends twice, or to more keys than tokens.")
        self.layers[index] = seen
        return value.repeat_interleave(query.shape[1] // value.shape[1], 1).transpose(1, 2), None


def _is_same(stored: torch.Tensor, read: torch.Tensor) -> bool:
    is_moved = stored.device != read.device and stored.shape == read.shape
    return torch.equal(stored.to(read.device), read) if is_moved else stored is read


def stock_layers(decoder: Any) -> list[Any]:
    """Those that transformers would make, which tell what a layer keeps beside keys and values."""
    layers = DynamicCache(config=text_config(decoder.config)).layers
    for index, layer in enumerate(layers):
        name = type(layer).__name__
        if type(layer) is not IndexerLayer and ("Compressed" in name or "Indexed" in name):
            raise ArgumentError(f"Its layer {index} keeps compressed keys in a {name}.")
    return list(layers)


def _telling_token(stack: Any, device: torch.device) -> int:
    """One whose embedding is not zero, since zeros show no rotation."""
    ids = torch.arange(1, 8, device=device) * (text_config(stack.config).vocab_size // 16)
    return int(ids[stack.get_input_embeddings()(ids[None])[0].float().norm(dim=-1).argmax()])


def watch(twin: Twin, positions: list[int], *, length: int = 0, rotates: bool = True) -> Watch:
    """The cache claims to hold `length` tokens. Unless the model `rotates`, its angles are 0."""
    stack, seen = text_stack(twin.decoder), Watch()
    config, stock = text_config(stack.config), stock_layers(stack)
    placement = placement_of(stack)
    recurrent = {
        index: placement.layers[index]
        for index, layer in enumerate(stock)
        if isinstance(layer, (LinearAttentionCacheLayerMixin, IndexerLayer))
    }
    views = layer_views(MOST_CALLS_PER_LAYER * config.num_hidden_layers, lambda: length)
    put_states(views, recurrent, getattr(config, "number_of_conv_states", 1), [{}])
    places = torch.tensor(positions, device=placement.entry)[:, None]
    arguments = {
        "input_ids": torch.full_like(places, _telling_token(stack, placement.entry)),
        "position_ids": places,
        cache_argument(stack): ChunkCache(layers=views),
    }
    spells_out = not type(stack)._can_set_attn_implementation()
    no_step: Any = None
    chunk = OpenChunk(no_step, not rotates, max(positions), spells_out=spells_out, watch=seen)
    forward = partial(
        twin.forward if stack is twin.decoder else stack,
        **arguments,
        use_cache=True,
        return_dict=True,
    )
    noting_masks(stack.config, partial(within, chunk, forward))
    if chunk.pending is not None:
        raise ArgumentError("It attends with code of its own, which cannot be followed.")
    names = take_states(views, recurrent, 1)[0]
    seen.recurrent = tuple(sorted({int(name.partition(".")[0]) for name in names}))
    seen.goes_back = can_go_back(names)
    return seen


AttentionInterface.register(NOTED, lambda *args, **options: current_chunk().watch(*args, **options))
