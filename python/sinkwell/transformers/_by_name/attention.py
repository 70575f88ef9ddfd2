"""Attention over the keys and values that a model hands over, where they lie."""

from typing import Any

import torch
from torch import Tensor

from ... import borrowed
from ..._errors import ArgumentError
from ..._forward_only import forward_only
from .._operators import define
from .keywords import check_keywords
from .masks import Rule, RuleMask


def attend_by_name(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: object,
    keywords: dict[str, Any],
    *,
    scale: float | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Takes [rows, heads, tokens, dim], and gives [rows, tokens, heads, dim]."""
    check_keywords(module, keywords)
    if not query.ndim == key.ndim == value.ndim == 4:
        raise ArgumentError(
            f"{type(module).__name__} attends with a query of shape {list(query.shape)}, but "
            'sinkwell needs [batch, heads, tokens, dim]. Use attn_implementation="eager".'
        )
    rule, mask = _rule_or_mask(module, mask, query.shape[2], key.shape[2], keywords)
    tensors = [query, key, value, mask, sinks]
    tensors += [keywords.get(name) for name in ("sinks", "position_bias", "indices")]
    tensors += [keywords.get(name) for name in ("cu_seq_lens_q", "cu_seq_lens_k")]
    # The dispatcher costs as much as a short decode, so only a compiler goes through it.
    run: Any = _operator if torch.compiler.is_compiling() else _attend
    detached: list[Any] = [t.detach() if t is not None and t.requires_grad else t for t in tensors]
    return forward_only(run(*detached, *rule, scale, softcap), tensors)


def _rule_or_mask(
    module: torch.nn.Module, mask: object, queries: int, keys: int, keywords: dict[str, Any]
) -> tuple[Rule, Tensor | None]:
    """A mask says it all, as for transformers' eager attention and its sdpa."""
    if isinstance(mask, RuleMask):
        if mask.built is None and mask.shape[2] == queries and mask.shape[3] == keys:
            return mask.rule, None
        return Rule(), mask.numbers()
    if mask is None:
        is_causal = keywords.get("is_causal")
        if not (getattr(module, "is_causal", False) if is_causal is None else is_causal):
            return Rule(), None
        return Rule(keywords.get("sliding_window"), 0, keys - 1 if queries == 1 else 0), None
    if not (isinstance(mask, Tensor) and (mask.dtype == torch.bool or mask.is_floating_point())):
        raise ArgumentError(
            f"attention_mask is {mask.dtype if isinstance(mask, Tensor) else type(mask).__name__}, "
            "but must be a tensor of booleans, or of floats to add to the scores."
        )
    return Rule(), mask


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    head_sinks: Tensor | None,
    query_sinks: Tensor | None,
    bias: Tensor | None,
    indices: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    window: int | None,
    ahead: int | None,
    offset: int,
    runs: list[int] | None,
    scale: float | None,
    softcap: float | None,
) -> Tensor:
    rows, heads, queries, dim = _shape(query, key, value)
    keys = key.shape[2]
    shape = (rows, heads, queries, keys)
    if query.shape[0] != key.shape[0]:
        query, key, value = (each.expand(rows, -1, -1, -1) for each in (query, key, value))
    if mask is not None and mask.is_floating_point():
        # transformers hides a key with the lowest number, to which a model may have added.
        mask = torch.threshold(mask, torch.finfo(mask.dtype).min / 2, -torch.inf)
    mask = None if mask is None else _fitted("attention_mask", mask, shape)
    if bias is not None:
        mask = _joined(mask, _fitted("position_bias", bias, shape))
    if query_starts is not None or key_starts is not None:
        mask = _joined(mask, _in_same_text(query_starts, key_starts, shape))
    runs = [0, keys] * rows if runs is None else runs * (2 * rows // len(runs))
    select = None if indices is None else _listed(indices, mask, runs, shape)
    if select is not None:
        mask = None
    elif indices is not None:
        mask = _joined(mask, _fitted("indices", _selected(indices, keys), shape))
    masks = [None] * rows if mask is None else mask.expand(rows, -1, -1, keys).transpose(1, 2)
    entries = [
        borrowed.Entry(
            queries,
            end - first,
            first_key=row * keys + first,
            query_offset=offset - first,
            mask=None if own is None else own[..., first:end],
        )
        for row, (first, end, own) in enumerate(zip(runs[::2], runs[1::2], masks, strict=True))
    ]
    found = borrowed.attention(
        entries=entries,
        query=query.transpose(1, 2).flatten(0, 1),
        key_pages=key.transpose(1, 2),
        value_pages=value.transpose(1, 2),
        window=window,
        ahead=ahead,
        scale=scale,
        softcap=softcap,
        sinks=head_sinks,
        select=select,
        return_lse=query_sinks is not None,
    )
    out: Tensor = found if query_sinks is None else found[0]
    out = out.view(rows, queries, heads, dim)
    if query_sinks is not None:  # a logit for each query, which takes its share of the weights
        logits = _fitted("sinks", query_sinks, (rows, heads, queries, 1)).transpose(1, 2)
        out *= (found[1].view(rows, queries, heads, 1) - logits).sigmoid()
    return out


def _shape(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, int, int, int]:
    """Rows, heads, queries and the size of a value. Either side may have one row for all."""
    rows = key.shape[0] if query.shape[0] == 1 else query.shape[0]
    return rows, query.shape[1], query.shape[2], value.shape[3]


def _fake(query: Tensor, key: Tensor, value: Tensor, *_: object) -> Tensor:
    rows, heads, queries, dim = _shape(query, key, value)
    return query.new_empty(rows, queries, heads, dim)


_operator = define("transformers_attention", _attend, _fake)


def _fitted(name: str, term: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With four axes, of which those of size 1 are repeated."""
    fitted = term[(None,) * (4 - term.ndim)]
    if fitted.ndim > 4 or any(n not in (1, m) for n, m in zip(fitted.shape, shape, strict=True)):
        raise ArgumentError(
            f"{name} has shape {list(term.shape)}, but must broadcast to {list(shape)}: "
            "[batch, heads, queries, keys]."
        )
    return fitted.float() if fitted.dtype == torch.float64 else fitted


def _joined(one: Tensor | None, other: Tensor) -> Tensor:
    """Each is booleans or floats to add."""
    if one is None:
        return other
    if one.dtype == torch.bool:
        return one & other if other.dtype == torch.bool else other.where(one, -torch.inf)
    return one.where(other, -torch.inf) if other.dtype == torch.bool else one + other


def _listed(
    indices: Tensor, mask: Tensor | None, runs: list[int], shape: tuple[int, int, int, int]
) -> Tensor | None:
    """An indexer's choice as `select`, less what the mask hides. None if the mask does more."""
    rows, _, queries, keys = shape
    if (
        indices.shape[:-1] != (rows, queries)
        or not keys
        or (mask is not None and mask.shape[1] > 1)
    ):
        return None
    first, end = indices.new_tensor(runs).view(rows, 2, 1, 1).unbind(1)
    is_seen = (indices >= first) & (indices < end)
    if mask is not None:
        terms = mask[:, 0].expand(rows, queries, keys).gather(2, indices.long().clamp(0, keys - 1))
        is_seen &= terms if terms.dtype == torch.bool else terms != -torch.inf
        if terms.is_floating_point() and (is_seen & (terms != 0)).any():
            return None
    return (indices - first).where(is_seen, -1).flatten(0, 1)[:, None]


def _selected(indices: Tensor, keys: int) -> Tensor:
    """From an indexer's choice of [rows, queries, n] keys. One out of range is none."""
    places = indices.long().where((indices >= 0) & (indices < keys), keys)
    seen = indices.new_zeros((*indices.shape[:-1], keys + 1), dtype=torch.bool)
    seen = seen.scatter_(-1, places, True)[..., :keys]
    return seen[:, None] if seen.ndim == 3 else seen


def _in_same_text(
    query_starts: Tensor | None, key_starts: Tensor | None, shape: tuple[int, int, int, int]
) -> Tensor:
    """For texts that are packed into one row."""
    if (
        query_starts is None
        or key_starts is None
        or query_starts.shape != key_starts.shape
        or (1, int(query_starts[-1]), int(key_starts[-1])) != (shape[0], *shape[2:])
    ):
        raise ArgumentError(
            f"cu_seq_lens_q and cu_seq_lens_k must divide one row into as many texts, and end at "
            f"its {shape[2]} queries and {shape[3]} keys. The input has {shape[0]} rows."
        )
    of_queries, of_keys = (
        torch.bucketize(torch.arange(count, device=starts.device), starts, right=True)
        for count, starts in ((shape[2], query_starts), (shape[3], key_starts))
    )
    return (of_queries[:, None] == of_keys)[None, None]
