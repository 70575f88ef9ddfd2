"""The functions that transformers calls inside a layer.

The cache's `update` stores nothing: it notes the new keys and values and hands them back. The
attention function then appends them, as they reach it, and attends in one call.
"""

from collections.abc import Callable
from typing import Any

import torch

from transformers import AttentionInterface, AttentionMaskInterface

from ..._errors import ArgumentError, StateError
from .._by_name.attention import attend_by_name
from .._by_name.masks import mask_by_name
from .._context import NAME, current_chunk, seen_chunk
from .spelled_out import stand_ins
from .traced import attention

# The keywords in which an indexer's choice comes. transformers' own flash attention takes it in
# place of a mask.
CHOICES = ("indices", "block_indices")


def note_update(layer: int, key: torch.Tensor, value: torch.Tensor) -> tuple[Any, Any]:
    chunk = current_chunk()
    if chunk.pending is not None:
        raise StateError(
            f"Layer {chunk.pending[0]} updated the cache but did not call sinkwell's attention."
        )
    chunk.pending = (layer, key, value)
    return handed_back(key, value)


def handed_back(key: torch.Tensor, value: torch.Tensor) -> tuple[Any, Any]:
    chunk = current_chunk()
    return stand_ins(key, value, chunk.watch or attend) if chunk.spells_out else (key, value)


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    sinkwell_requests: Callable[..., torch.Tensor] | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Tensors are [rows, heads, tokens, dim]. The window is the cache layer's, not a keyword's."""
    if dropout:
        raise ArgumentError("sinkwell has no attention dropout. Call model.eval().")
    call: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": s_aux}
    if sinkwell_requests is not None:  # continuous batching
        return sinkwell_requests(*map(by_token, (query, key, value)), **call)[None], None
    if (chunk := seen_chunk()) is None:
        return attend_by_name(module, query, key, value, attention_mask, others, **call), None
    if selection := _selection(module, *map(others.get, CHOICES)):
        call |= selection
    elif attention_mask is not None:
        raise StateError("The model makes a mask of its own, which a SinkwellCache cannot follow.")
    if crossing := chunk.crossing:
        chunk.crossing = None
        return crossing(query, **call), None
    pending, chunk.pending = chunk.pending, None
    layer: Any = getattr(module, "layer_idx", None) if pending is None else pending[0]
    call["step"] = chunk.steps.get(layer, chunk.step)
    if layer in chunk.without_spans:
        call["spans"] = False
    if pending is None:
        _require_same(module, key, value, chunk.shared.get(chunk.owners.get(layer, -1)))
        out = attention(layer=layer, query=by_token(query), **call)
    elif layer in chunk.latents:
        latent, rotated = map(by_token, pending[1:])
        out = _attend_to_latent(module, by_token(query), latent, rotated, layer=layer, **call)
    else:
        if not chunk.changes_keys:
            _require_same(module, key, value, pending[1:])
        if layer in chunk.owners.values():
            chunk.shared[layer] = key, value
        out = attention(
            layer=layer, query=by_token(query), key=by_token(key), value=by_token(value), **call
        )
    rows, heads, tokens = query.shape[:3]
    return out.view(rows, tokens, heads, -1), None


def by_token(states: torch.Tensor) -> torch.Tensor:
    """[rows, heads, tokens, dim] as [rows x tokens, heads, dim]."""
    return states.squeeze(2) if states.shape[2] == 1 else states.transpose(1, 2).flatten(0, 1)


def _selection(module: Any, keys: Any, blocks: Any) -> dict[str, Any]:
    """Each is None, or [rows, tokens, n], or [rows, kv_heads, tokens, n]."""
    if (ids := blocks if keys is None else keys) is None:
        return {}
    size = module.config.index_block_size if keys is None else 1
    return {"select": by_token(ids[:, None] if ids.ndim == 3 else ids), "select_block": size}


def folds_latent(module: Any) -> bool:
    """Whether it expands its latent with a plain matrix, which can be folded into the queries."""
    expansion = getattr(module, "kv_b_proj", None)
    return type(expansion) is torch.nn.Linear and expansion.bias is None


def _attend_to_latent(
    module: Any, query: torch.Tensor, latent: torch.Tensor, rotated: torch.Tensor, **call: Any
) -> torch.Tensor:
    """Attention over a latent that is stored once and never expanded, as in DeepSeek V3.

    A head's key is [K c, r] and its value V c, for the latent c and the rotated channels r. Since
    q . K c = K'q . c, and V can be applied after the weights, [c, r] serves all heads as key and
    value. Tensors are [tokens, heads, dim], and the last two have one head.
    """
    expansion: torch.nn.Linear = module.kv_b_proj
    if not folds_latent(module):
        raise ArgumentError(
            f"SinkwellCache: kv_b_proj is a {type(expansion).__name__}, but was a plain matrix "
            "when the text began. Call reset()."
        )
    plain = query.shape[2] - rotated.shape[2]
    weight = expansion.weight.unflatten(0, (query.shape[1], -1))
    to_keys, to_values = weight[:, :plain], weight[:, plain:]
    folded = (query[..., :plain].transpose(0, 1) @ to_keys).transpose(0, 1)
    mixed: torch.Tensor = attention(
        query=torch.cat([folded, query[..., plain:]], 2),
        key=torch.cat([latent, rotated], 2),
        **call,
    )
    return torch.matmul(mixed.transpose(0, 1), to_values.mT).transpose(0, 1)


def _require_same(
    module: torch.nn.Module, key: object, value: object, cached: tuple[object, object] | None
) -> None:
    if cached is None or cached[0] is not key or cached[1] is not value:
        raise StateError(
            f"{type(module).__name__} does not attend over the keys and values that it caches, "
            "which sinkwell does not handle."
        )


def make_mask(**arguments: Any) -> torch.Tensor | None:
    """A chunk has nothing to mask: padding has been taken out, and the cache knows the rule."""
    return mask_by_name(**arguments) if seen_chunk() is None else None


def register() -> None:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)
