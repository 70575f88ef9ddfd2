"""Turns a call into one call of `sinkwell.borrowed`, which does all the writing and arithmetic."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import borrowed
from ._call import Call
from ._lengths import Spans, check_at_most, read_factors, read_integers, read_spans
from ._placement import place
from ._rotary import Rotary
from ._rows import finish, out_rows, pages_of, read_rule, rows_of, widened
from ._shapes import check_tensors


def forward(call: Call) -> tuple[Tensor, Tensor]:
    check_tensors(call)
    queries = _read_queries(call)
    batch, heads, kv_heads = len(queries.counts), call.q.shape[-2], call.k_cache.shape[-2]
    added = None
    if call.k is not None:
        added = read_spans("k", call.k, "cu_seqlens_k_new", call.cu_seqlens_k_new, batch)
    placement = place(call, queries, added)
    rule = read_rule(call)
    q_descale = read_factors("q_descale", call.q_descale, batch, kv_heads)
    k_descale = read_factors("k_descale", call.k_descale, batch, kv_heads)
    v_descale = read_factors("v_descale", call.v_descale, batch, kv_heads)
    slopes = read_factors("alibi_slopes", call.alibi_slopes, batch, heads)

    query = widened(rows_of(call.q))
    value_query = None if call.qv is None else widened(rows_of(call.qv))
    key_scales = k_descale
    if q_descale is not None:
        # For q it joins the keys' factor. For qv it cannot join the values': that is the output's.
        key_scales = q_descale if k_descale is None else q_descale * k_descale
        if value_query is not None:
            value_query = _descaled(value_query, queries, q_descale)

    rotary = None
    if call.rotary_cos is not None or call.rotary_sin is not None:
        rotary = Rotary(call, placement)
        ordered = (rule.window, rule.ahead, rule.chunk) != (None, None, None)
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
    out = None if call.out is None else out_rows(call, call.out)
    result = borrowed.attention(
        entries=entries,
        query=query,
        key_pages=pages_of(call.k_cache),
        value_pages=pages_of(call.v_cache),
        new=new,
        window=rule.window,
        ahead=rule.ahead,
        chunk=rule.chunk,
        value_query=value_query,
        scale=call.softmax_scale,
        softcap=rule.softcap,
        sinks=call.sinks,
        out=out,
        return_lse=call.return_lse,
    )
    return finish(call, *(result if call.return_lse else (result, None)))


def _read_queries(call: Call) -> Spans:
    spans = read_spans("q", call.q, "cu_seqlens_q", call.cu_seqlens_q)
    if call.seqused_q is None:
        return spans
    used = read_integers("seqused_q", call.seqused_q, len(spans.counts))
    check_at_most("seqused_q", used, spans.counts, "that sequence has {} rows of q")
    return Spans(spans.starts, used)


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
    key, value = rows_of(call.k), rows_of(call.v)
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
        if count and slots[rows.start] >= 0  # the descales of padding may be junk
    ]
