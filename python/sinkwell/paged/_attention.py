"""Prefill and decode. Neither writes: the model stores its new tokens first."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _torch_gpu
from .._errors import ArgumentError
from ..flash_attn._call import Call
from ..flash_attn._operators import run
from ..flash_attn._options import as_integer
from ._cache import KVCache, KVScales, check_tokens, pages, scales
from ._seqlen import Seqlen

SUPPORTS_WINDOWING = True

_NAMES = "q=query cu_seqlens_q=seqlen.cu_seqlen_q cache_seqlens=seqlen page_table=block_tables"
# Reading a mapping on a GPU waits for it, so each is read once.
_read_mappings = WeakIdKeyDictionary()


def attention(
    *,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kv_cache: KVCache,
    kv_scales: KVScales,
    seqlen: Seqlen,
    block_tables: Tensor,
    softmax_scale: float,
    window_size_left: int | None = -1,
    causal: bool = True,
    softcap: float | None = None,
) -> Tensor:
    """Attend each sequence's new tokens over its earlier tokens and themselves.

    Args:
        query: [tokens, heads, head_size], the sequences one after another.
        key: The new tokens' keys, which `kv_cache.store` has already been given. So for `value`.
        kv_cache: The layer's cache.
        kv_scales: The scales that the tokens were stored with.
        seqlen: The sequences' lengths.
        block_tables: [batch, blocks per sequence].
        softmax_scale: The factor on each score.
        window_size_left: How many earlier tokens a query sees. -1 sets no limit.
        causal: False lets a query see later tokens too, unless there is a window, as in TGI.
        softcap: Scaled scores become softcap * tanh(score / softcap).
    """
    check_tokens("attention", kv_cache, key, value)
    _check_query("attention", query, seqlen, key)
    call = _over_cache("attention", query, kv_cache, kv_scales, seqlen, block_tables)
    call = _with_rule(call, softmax_scale, window_size_left, softcap, causal=bool(causal))
    # With no earlier tokens, and no rounding on the way in, `key` and `value` are all that the
    # blocks hold: the same bits, in one piece.
    as_given = key.dtype == kv_cache.dtype and not _torch_gpu.holds(
        query
    )  # a GPU would have to wait
    if as_given and _brings_all_its_keys(seqlen):
        call = call._replace(
            names=_NAMES + " k_cache=key v_cache=value cu_seqlens_k=seqlen.cu_seqlen_q",
            k_cache=key,
            v_cache=value,
            cu_seqlens_k=seqlen.cu_seqlen_q,
            page_table=None,
        )
    return run(call)[0]


def paged_attention(
    query: Tensor,
    kv_cache: KVCache,
    kv_head_mapping: Tensor | None,
    softmax_scale: float,
    block_tables: Tensor,
    seqlen: Seqlen,
    max_s: int,
    *,
    kv_scales: KVScales,
    softcap: float | None = None,
    window_size_left: int | None = -1,
) -> Tensor:
    """Attend each sequence's last token over the cache. The rest is as in `attention`.

    Args:
        kv_head_mapping: Each query head's KV head. It must be the usual equal groups, in order.
        max_s: A hint with no effect.
    """
    _check_query("paged_attention", query, seqlen)
    call = _over_cache("paged_attention", query, kv_cache, kv_scales, seqlen, block_tables)
    call = _with_rule(call, softmax_scale, window_size_left, softcap, causal=True)
    if kv_head_mapping is not None:
        _check_mapping(kv_head_mapping, query.shape[1], call.k_cache.shape[2])
    return run(call)[0]


def _brings_all_its_keys(seqlen: Seqlen) -> bool:
    """From the lengths as they are now: a host may refill them in place."""
    keys = seqlen.input_lengths + seqlen.cache_lengths
    return keys.tolist() == seqlen.cu_seqlen_q.diff().tolist()


def _over_cache(
    function: str,
    query: Tensor,
    kv_cache: KVCache,
    kv_scales: KVScales,
    seqlen: Seqlen,
    block_tables: Tensor,
) -> Call:
    if block_tables is None:
        raise ArgumentError(f"{function}: block_tables is None, but must give each row's blocks.")
    key_scale, value_scale = scales(kv_cache, kv_scales)
    return Call(
        function,
        _NAMES + " k_cache=kv_cache v_cache=kv_cache",
        query,
        *pages(kv_cache),
        cu_seqlens_q=seqlen.cu_seqlen_q,
        cache_seqlens=seqlen.input_lengths + seqlen.cache_lengths,
        page_table=block_tables,
        k_descale=key_scale,
        v_descale=value_scale,
        spare_rows=True,
    )


def _with_rule(
    call: Call, scale: float, left: int | None, softcap: float | None, *, causal: bool
) -> Call:
    left = as_integer(call.function, "window_size_left", left)
    return call._replace(
        softmax_scale=scale,
        window_size=(left, -1),
        softcap=softcap,
        causal=causal or (left is not None and left >= 0),
    )


def _check_query(function: str, query: Tensor, seqlen: Seqlen, key: Tensor | None = None) -> None:
    if not isinstance(query, Tensor) or query.ndim != 3:
        raise ArgumentError(f"{function}: query must be a tensor of [tokens, heads, head_size].")
    if key is not None and len(key) != len(query):
        raise ArgumentError(
            f"{function}: key has {len(key)} tokens, but query has {len(query)}. "
            "Pass only the new tokens."
        )
    # Decreasing offsets get their own message later.
    if not _torch_gpu.holds(query) and (covered := int(seqlen.cu_seqlen_q.max())) < len(query):
        raise ArgumentError(
            f"{function}: seqlen.cu_seqlen_q covers {covered} tokens, but query has {len(query)}. "
            "Give Seqlen the offsets of all the queries."
        )


def _check_mapping(mapping: Tensor, heads: int, kv_heads: int) -> None:
    if not _torch_gpu.holds(mapping):
        given = torch.as_tensor(mapping).tolist()
    elif (given := _read_mappings.get(mapping)) is None:
        given = _read_mappings[mapping] = mapping.tolist()
    expected = [head * kv_heads // heads for head in range(heads)]
    if given != expected:
        raise ArgumentError(
            f"paged_attention: kv_head_mapping is {given}, but only equal groups in order are "
            f"supported: {expected}. Reorder the query's heads."
        )
