"""The three functions. Hosts order the later arguments differently, so those are keywords."""

from typing import Any

from torch import Tensor

from .._errors import ArgumentError
from ._call import Call, Fields
from ._operators import run
from ._options import check_others, either, refuse_dropout

_WITHOUT_CACHE = "k_cache=k v_cache=v cache_seqlens=seqused_k"
_TABLE = ("page_table", "block_table")
_SINKS = ("sinks", "s_aux", "learnable_sink")


def flash_attn_with_kvcache(
    q: Tensor | None,
    k_cache: Tensor | None,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    *,
    qv: Tensor | None = None,
    only_qv: bool = False,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    rotary_seqlens: Tensor | None = None,
    rotary_interleaved: bool = True,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    block_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    q_descale: Tensor | float | None = None,
    k_descale: Tensor | float | None = None,
    v_descale: Tensor | float | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Any = (-1, -1),
    attention_chunk: int | None = 0,
    softcap: float | None = 0.0,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    s_aux: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    return_lse: bool = False,
    **hints: Any,
) -> Any:
    """Append any `k` and `v` to the cache in place, then attend over it.

    Query i of a sequence stands at position i + keys - queries.

    Args:
        q: [batch, queries, heads, head_dim], or [tokens, heads, head_dim] with `cu_seqlens_q`.
        k_cache: [rows, capacity, kv_heads, head_dim], or [pages, page_size, kv_heads, head_dim]
            with a page table. Of q's dtype, or fp8.
        v_cache: The same, with value_dim.
        k: [batch, new, kv_heads, head_dim], or [tokens, ...] with `cu_seqlens_k_new`.
        v: The same, with value_dim.
        qv: Shaped like the output. Its product with a value joins the score.
        only_qv: The score is that product alone, and `q` and `k_cache` may be None.
        rotary_cos: [positions, rotated_dims / 2], as is `rotary_sin`. They rotate `q` and `k`.
        rotary_seqlens: The position of each first new key. `cache_seqlens` unless given.
        rotary_interleaved: Pair neighbouring channels, rather than the two halves.
        cache_seqlens: Where each sequence ends before the append, left padding included. It is not
            advanced. None takes the whole cache. -1 marks a row of padding, which stores nothing
            and gives 0.
        cache_batch_idx: Each sequence's row of the cache, or of the page table.
        cache_leftpad: Where each sequence starts.
        page_table: [rows, pages per row]. `block_table` is another name for it.
        q_descale: The real q is the given q times this: [batch, kv_heads], or one number. So for
            `k_descale` and `v_descale`, which apply to the cache.
        softmax_scale: Unless given, head_dim ** -0.5, or (head_dim + value_dim) ** -0.5 with `qv`.
        causal: Sets the right side of the window to 0.
        window_size: The query at p sees p - left to p + right. -1 sets no limit.
        attention_chunk: A query sees only its own chunk of this length.
        softcap: Scaled scores become softcap * tanh(score / softcap).
        alibi_slopes: [heads] or [batch, heads].
        sinks: One logit for each head that joins the softmax denominator. Also called `s_aux`
            and `learnable_sink`.
        out: Where to write the output. It may be [batch * queries, heads, value_dim], and the lse
            is then [heads, batch * queries].
        return_lse: Another name for `return_softmax_lse`.
        hints: Tuning hints such as `num_splits`, which have no effect.

    Returns:
        The output. With `return_softmax_lse`, a pair of that and the float32 lse:
        [batch, heads, queries], or [heads, tokens] with `cu_seqlens_q`.
    """
    function = "flash_attn_with_kvcache"
    check_others(function, hints)
    page_table, table_name = either(function, _TABLE, page_table, block_table)
    sinks, sinks_name = either(function, _SINKS, sinks, s_aux, learnable_sink)
    return_lse = bool(return_softmax_lse or return_lse)
    fields = (
        function,
        table_name + sinks_name,
        q,
        k_cache,
        v_cache,
        k,
        v,
        qv,
        out,
        cu_seqlens_q,
        None,  # cu_seqlens_k
        None if k is None else cu_seqlens_k_new,  # Without k, SGLang fills it with other lengths.
        None,  # seqused_q
        cache_seqlens,
        cache_batch_idx,
        cache_leftpad,
        page_table,
        rotary_cos,
        rotary_sin,
        rotary_seqlens,
        q_descale,
        k_descale,
        v_descale,
        alibi_slopes,
        sinks,
        window_size,
        softmax_scale,
        softcap,
        attention_chunk,
        bool(causal),
        bool(rotary_interleaved),
        True,  # spare_rows
        return_lse,
    )
    results = run(_values_as_keys(fields) if only_qv else fields)
    return results if return_lse else results[0]


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    page_table: Tensor | None = None,
    block_table: Tensor | None = None,
    qv: Tensor | None = None,
    q_v: Tensor | None = None,
    only_qv: bool = False,
    q_descale: Tensor | float | None = None,
    k_descale: Tensor | float | None = None,
    v_descale: Tensor | float | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Any = (-1, -1),
    attention_chunk: int | None = 0,
    softcap: float | None = 0.0,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    s_aux: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    **hints: Any,
) -> Any:
    """Attend over sequences of different lengths.

    Arguments not described here are as in `flash_attn_with_kvcache`.

    Args:
        q: [tokens, heads, head_dim], or [batch, queries, heads, head_dim] without `cu_seqlens_q`.
        k: [tokens, kv_heads, head_dim], or [batch, keys, ...] without `cu_seqlens_k`, or
            [pages, page_size, ...] with a page table.
        v: The same, with value_dim.
        cu_seqlens_q: The batch + 1 offsets at which sequences start and end. So for `cu_seqlens_k`.
        max_seqlen_q: A hint with no effect, as is `max_seqlen_k`.
        seqused_q: How many of each sequence's queries count. The other rows of the output are 0, or
            are left as they are in `out`.
        seqused_k: How many of each sequence's keys count.
        q_v: Another name for `qv`.
        dropout_p: Must be 0.
        return_attn_probs: Return (output, lse, an empty tensor), as FA2 does without dropout.
    """
    function = "flash_attn_varlen_func"
    check_others(function, hints)
    refuse_dropout(function, dropout_p)
    page_table, table_name = either(function, _TABLE, page_table, block_table)
    sinks, sinks_name = either(function, _SINKS, sinks, s_aux, learnable_sink)
    qv, qv_name = either(function, ("qv", "q_v"), qv, q_v)
    return_lse = bool(return_softmax_lse or return_lse or return_attn_probs)
    fields = (
        function,
        _WITHOUT_CACHE + table_name + sinks_name + qv_name,
        q,
        k,
        v,
        None,  # k
        None,  # v
        qv,
        out,
        cu_seqlens_q,
        cu_seqlens_k,
        None,  # cu_seqlens_k_new
        seqused_q,
        seqused_k,
        None,  # cache_batch_idx
        None,  # cache_leftpad
        page_table,
        None,  # rotary_cos
        None,  # rotary_sin
        None,  # rotary_seqlens
        q_descale,
        k_descale,
        v_descale,
        alibi_slopes,
        sinks,
        window_size,
        softmax_scale,
        softcap,
        attention_chunk,
        bool(causal),
        True,  # rotary_interleaved
        page_table is not None,  # spare_rows
        return_lse,
    )
    results = run(_values_as_keys(fields) if only_qv else fields)
    return _with_lse(*results, return_attn_probs) if return_lse else results[0]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    qv: Tensor | None = None,
    q_descale: Tensor | float | None = None,
    k_descale: Tensor | float | None = None,
    v_descale: Tensor | float | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Any = (-1, -1),
    attention_chunk: int | None = 0,
    softcap: float | None = 0.0,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    s_aux: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    out: Tensor | None = None,
    return_softmax_lse: bool = False,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    **hints: Any,
) -> Any:
    """Attend over a batch of sequences of one length.

    Arguments not described here are as in `flash_attn_varlen_func`.

    Args:
        q: [batch, queries, heads, head_dim].
        k: [batch, keys, kv_heads, head_dim].
        v: [batch, keys, kv_heads, value_dim].
    """
    function = "flash_attn_func"
    check_others(function, hints)
    refuse_dropout(function, dropout_p)
    sinks, sinks_name = either(function, _SINKS, sinks, s_aux, learnable_sink)
    call = Call(
        function,
        _WITHOUT_CACHE + sinks_name,
        q,
        k,
        v,
        qv=qv,
        out=out,
        alibi_slopes=alibi_slopes,
        sinks=sinks,
        causal=bool(causal),
        return_lse=bool(return_softmax_lse or return_lse or return_attn_probs),
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
        window_size=window_size,
        softmax_scale=softmax_scale,
        softcap=softcap,
        attention_chunk=attention_chunk,
    )
    results = run(call)
    return _with_lse(*results, return_attn_probs) if call.return_lse else results[0]


def _values_as_keys(fields: Fields) -> Call:
    """`only_qv`: ordinary attention in which qv is the query and each value is its own key."""
    call = Call(*fields)
    if call.qv is None or call.k is not None or call.v is not None:
        raise ArgumentError(
            f"{call.function}: only_qv needs qv, and cannot append. Store the values first."
        )
    return call._replace(
        names=call.names + " q=qv",
        q=call.qv,
        qv=None,
        k_cache=call.v_cache,
        k_descale=call.v_descale,
    )


def _with_lse(out: Tensor, lse: Tensor, return_attn_probs: bool) -> tuple[Tensor, ...]:
    return (out, lse, out.new_empty(0)) if return_attn_probs else (out, lse)
