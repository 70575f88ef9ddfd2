"""Turns a call into one call of `sinkwell.borrowed`, which does all the writing and arithmetic."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import borrowed
from .._errors import ArgumentError
from ._call import Call
from ._lengths import INTEGERS, Spans, check_at_most, read_factors, read_integers, read_spans
from ._placement import place
from ._rotary import Rotary
from ._shapes import FP8, check_tensors, lse_shape, output_dtype, output_shape

_UNBOUNDED = 2**40  # no position reaches this


def forward(call: Call) -> tuple[Tensor, Tensor]:
    check_tensors(call)
    queries = _read_queries(call)
    batch, heads, kv_heads = len(queries.counts), call.q.shape[-2], call.k_cache.shape[-2]
    added = None
    if call.k is not None:
        added = read_spans("k", call.k, "cu_seqlens_k_new", call.cu_seqlens_k_new, batch)
    placement = place(call, batch, added)
    left, right = _read_window(call)
    chunk = call.attention_chunk if (call.attention_chunk or 0) > 0 else None
    q_descale = read_factors("q_descale", call.q_descale, batch, kv_heads)
    k_descale = read_factors("k_descale", call.k_descale, batch, kv_heads)
    v_descale = read_factors("v_descale", call.v_descale, batch, kv_heads)
    slopes = read_factors("alibi_slopes", call.alibi_slopes, batch, heads)

    query = _widened(_rows(call.q))
    value_query = None if call.qv is None else _widened(_rows(call.qv))
    key_scales = k_descale
    if q_descale is not None:
        # For q it joins the keys' factor. For qv it cannot join the values': that is the output's.
        key_scales = q_descale if k_descale is None else q_descale * k_descale
        if value_query is not None:
            value_query = _descaled(value_query, queries, q_descale)

    rotary = None
    if call.rotary_cos is not None or call.rotary_sin is not None:
        rotary = Rotary(call, placement.lengths)
        ordered = left >= 0 or right >= 0 or chunk is not None
        query = rotary.rotate(query, queries, advancing=ordered)
    new: list[borrowed.NewTokens] = []
    if added is not None and placement.slots is not None:
        new = _new_tokens(call, added, placement.slots, rotary, k_descale, v_descale)

    entries = []
    for i in range(batch):
        idle = not (queries.counts[i] and placement.keys[i])  # padding, whose factors may be junk
        entry = borrowed.Entry(
            queries.counts[i],
            placement.keys[i],
            first_query=queries.starts[i],
            first_key=placement.first_keys[i],
            page_table=placement.page_tables[i],
            key_scales=None if key_scales is None or idle else key_scales[i],
            value_scales=None if v_descale is None or idle else v_descale[i],
            alibi_slopes=None if slopes is None or idle else slopes[i],
        )
        entries.append(entry)
    out = None if call.out is None else _out_rows(call, call.out)
    result = borrowed.attention(
        entries=entries,
        query=query,
        key_pages=_pages(call.k_cache),
        value_pages=_pages(call.v_cache),
        new=new,
        window=left + 1 if 0 <= left < _UNBOUNDED else None,
        ahead=right if 0 <= right < _UNBOUNDED else None,
        chunk=chunk,
        value_query=value_query,
        scale=call.softmax_scale,
        softcap=None if call.softcap is None or call.softcap <= 0 else call.softcap,
        sinks=call.sinks,
        out=out,
        return_lse=call.return_lse,
    )
    return _results(call, *(result if call.return_lse else (result, None)))


def _read_queries(call: Call) -> Spans:
    spans = read_spans("q", call.q, "cu_seqlens_q", call.cu_seqlens_q)
    if call.seqused_q is None:
        return spans
    used = read_integers("seqused_q", call.seqused_q, len(spans.counts))
    check_at_most("seqused_q", used, spans.counts, "that sequence has {} rows of q")
    return Spans(spans.starts, used)


def _read_window(call: Call) -> tuple[int, int]:
    left, right = -1, -1
    if (window := call.window_size) is not None:
        if window.shape != (2,) or window.dtype not in INTEGERS:
            raise ArgumentError(
                f"window_size is {window.tolist()}, but must be two integers, (left, right)."
            )
        left, right = window.tolist()
    return left, 0 if call.causal else right


def _rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 3 else tensor.flatten(0, 1)


def _pages(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 4 else tensor.unsqueeze(0)


def _widened(query: Tensor) -> Tensor:
    return query.bfloat16() if query.dtype in FP8 else query


def _descaled(query: Tensor, spans: Spans, descale: NDArray[Any]) -> Tensor:
    factors = np.ones((len(query), descale.shape[1]), np.float32)
    factors[spans.rows()] = descale[spans.owners()]
    factors = factors.repeat(query.shape[1] // descale.shape[1], axis=1)
    return query * torch.from_numpy(factors).unsqueeze(-1)


def _new_tokens(
    call: Call,
    spans: Spans,
    slots: NDArray[np.int64],
    rotary: Rotary | None,
    k_descale: NDArray[Any] | None,
    v_descale: NDArray[Any] | None,
) -> list[borrowed.NewTokens]:
    assert call.k is not None
    assert call.v is not None
    key, value = _rows(call.k), _rows(call.v)
    if rotary is not None:
        key = rotary.rotate(key, spans)
    first = spans.starts[0] if spans.starts else 0
    if len(slots) < len(key):
        key, value = key[first : first + len(slots)], value[first : first + len(slots)]
    # Tokens of the cache's own dtype are already in its units.
    if call.k.dtype == call.k_cache.dtype or (k_descale is None and v_descale is None):
        return [borrowed.NewTokens(key, value, slots)]
    return [
        borrowed.NewTokens(
            key[rows],
            value[rows],
            slots[rows],
            key_scales=None if k_descale is None else k_descale[i],
            value_scales=None if v_descale is None else v_descale[i],
        )
        for i, (start, count) in enumerate(zip(*spans, strict=True))
        for rows in [slice(start - first, start - first + count)]
        if count
    ]


def _out_rows(call: Call, out: Tensor) -> Tensor:
    """A view of `out` if its strides allow one, or else a copy that `_results` writes back."""
    if out.numel() and any(n > 1 and s == 0 for n, s in zip(out.shape, out.stride(), strict=True)):
        raise ArgumentError("out is an expanded view, whose rows share memory. Pass out.clone().")
    rows = _rows(out)
    if rows.data_ptr() != out.data_ptr():  # then borrowed cannot see where `out` lies
        start, end = _extent(out)
        for name, cache in (("k_cache", call.k_cache), ("v_cache", call.v_cache)):
            if cache.numel() and start < _extent(cache)[1] and _extent(cache)[0] < end:
                raise ArgumentError(f"out overlaps {name}. Give it memory of its own.")
    return rows


def _extent(tensor: Tensor) -> tuple[int, int]:
    last = sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _results(call: Call, rows: Tensor, lse: Tensor | None) -> tuple[Tensor, Tensor]:
    dtype = output_dtype(call)
    if call.out is None:
        out = rows.to(dtype).view(output_shape(call))
    else:
        if rows.data_ptr() != call.out.data_ptr():
            call.out.copy_(rows.view(call.out.shape))
        out = rows.new_empty(0, dtype=dtype)
    if lse is None:
        return out, rows.new_empty(0, dtype=torch.float32)
    by_head = lse.new_empty(lse_shape(call))
    return out, by_head.copy_(lse.view(call.q.shape[:-1]).transpose(-1, -2))
