"""Rows that only fill a batch, as hosts add them for CUDA graphs, leave the others as they are."""

import math

import pytest
import torch

import sinkwell as sw
from flash.plain import FP8, ints, offsets, same_bits, tables
from sinkwell.flash_attn import flash_attn_varlen_func, flash_attn_with_kvcache

TABLE = [[1, 2], [3, 4]]
LENGTHS = [3, 5]


def decode(caches, tokens, lengths, table, **options):
    q, k, v = tokens[:, : len(lengths)]
    options |= {"cache_seqlens": ints(lengths), "page_table": ints(table), "causal": True}
    return flash_attn_with_kvcache(q, *caches, k, v, return_softmax_lse=True, **options)


@pytest.mark.parametrize("stale", [[-1, -1], [1, 2], [99, 0]])
@pytest.mark.parametrize(("new", "length"), [(1, -1), (2, -1), (2, -2)])
def test_a_negative_length_stores_nothing_and_gives_zero(new, length, stale):
    caches, tokens = torch.randn(2, 5, 4, 2, 8).to(FP8[0]), torch.randn(3, 3, new, 2, 8)
    alone, rotary = caches.clone(), tables(8, 4)
    wanted = decode(alone, tokens[:, [0, 2]], LENGTHS, TABLE, k_descale=2.0, **rotary)
    tokens[:, 1] = math.nan
    out, lse = decode(
        caches,
        tokens,
        [3, length, 5],
        [TABLE[0], stale, TABLE[1]],
        k_descale=torch.tensor([2, math.nan, 2]).expand(2, 3).T,
        cache_leftpad=ints([0, 7, 0]),
        rotary_seqlens=ints([3, -1, 5]),
        **rotary,
    )
    assert all(map(same_bits, (out[[0, 2]], lse[[0, 2]], caches), (*wanted, alone)))
    assert not out[1].any()
    assert lse[1].isneginf().all()


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("first", [0, 3])
def test_of_the_empty_rows_that_append_to_one_page_only_the_first_does(first, threads):
    """With a `first` of 0, the padding points at the page of a real sequence that is new."""
    sw.set_threads(threads)
    caches, tokens = torch.randn(2, 5, 4, 2, 64), torch.randn(3, 300, 1, 2, 64)
    lengths, table = [first, 5] + [0] * 298, TABLE + [[0 if first else 1, 0]] * 298
    alone, kept = caches.clone(), 3 if first else 2
    wanted = decode(alone, tokens, lengths[:kept], table[:kept])[0]
    out = decode(caches, tokens, lengths, table)[0]
    assert same_bits(out[:kept], wanted)
    assert same_bits(caches, alone)
    assert not out[kept:].any()


def test_padding_in_a_dense_cache_with_ragged_new_tokens():
    k_cache, v_cache = torch.zeros(2, 2, 4, 1, 1)
    v = torch.arange(9.0).reshape(9, 1, 1)
    out = flash_attn_with_kvcache(
        torch.ones(6, 1, 1, 1),
        k_cache,
        v_cache,
        v * 0,
        v,
        cu_seqlens_k_new=ints([1, 1, 3, 4, 6, 7, 8]),
        cache_seqlens=ints([0, 0, -1, 0, 0, 0]),
        cache_batch_idx=ints([-1, 1, -1, 1, 0, 0]),
    )
    assert v_cache.flatten().tolist() == [6, 0, 0, 0, 1, 2, 0, 0]
    assert out.flatten().tolist() == [0, 1.5, 0, 0, 6, 0]


def test_rows_without_queries_or_keys_may_have_any_length_and_pages():
    v = torch.arange(8.0).reshape(2, 4, 1, 1)
    out = flash_attn_varlen_func(
        torch.ones(3, 1, 1),
        v * 0,
        v,
        offsets([1, 1, 1, 0, 0]),
        seqused_k=ints([3, -1, 0, 2, 1000]),
        block_table=ints([[1], [0], [-1], [-1], [0]]),
    )
    assert out.flatten().tolist() == [5, 0, 0]
