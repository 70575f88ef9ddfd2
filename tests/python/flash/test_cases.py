"""Values that can be worked out on paper. With K = 0 and V = the position, the output is the mean
visible position."""

import math

import pytest
import torch

from flash.plain import FP8, assert_meets_the_rule, attend, ints, offsets, same_bits, tables
from sinkwell.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def column(values):
    return torch.as_tensor(values, dtype=torch.float32).reshape(1, -1, 1, 1)


def probe(queries, values, **options):
    v = column(values)
    out = flash_attn_func(torch.ones(1, queries, 1, 1), torch.zeros_like(v), v, **options)
    return out.flatten().tolist()


@pytest.mark.parametrize(("left", "mean"), [(3, 7.5), (4, 7), (0, 9), (2**70, 4.5), (None, 4.5)])
def test_the_left_side_of_a_window_does_not_count_the_query(left, mean):
    assert probe(10, range(10), window_size=(left, 0))[9] == pytest.approx(mean)


def test_a_window_may_be_tensors_and_causal_closes_its_right_side():
    sides = torch.tensor([1, 3])
    for window in (sides, tuple(sides), [1, 3]):
        assert probe(10, range(10), window_size=window)[4] == pytest.approx(5)
        assert probe(10, range(10), window_size=window, causal=True)[4] == pytest.approx(3.5)


def test_a_chunk_bounds_both_sides():
    assert probe(6, range(6), attention_chunk=4) == pytest.approx([1.5] * 4 + [4.5] * 2)


def test_softcap_does_not_uncover_masked_keys():
    assert probe(2, [1, 1000], softcap=1.0, causal=True)[0] == 1


def test_alibi_holds_in_decode():
    k_cache, v_cache = torch.full((2, 1, 8, 1, 1), math.nan)
    for position in range(3):
        out = flash_attn_with_kvcache(
            column([1]),
            k_cache,
            v_cache,
            column([0]),
            column([position]),
            cache_seqlens=position,
            alibi_slopes=torch.tensor([math.log(2)]),
        )
    assert out.item() == pytest.approx(10 / 7)


def test_rows_that_see_nothing_are_zero():
    v_cache = torch.full((3, 6, 1, 1), math.nan)
    v_cache[1, :5] = column(range(5))[0]
    out, lse = flash_attn_with_kvcache(
        torch.ones(3, 1, 1, 1),
        v_cache * 0,
        v_cache,
        cache_seqlens=ints([0, 5, 0]),
        k_descale=torch.tensor([[math.nan], [1], [math.nan]]),
        return_softmax_lse=True,
    )
    assert out.flatten().tolist() == pytest.approx([0, 2, 0])
    assert lse.flatten().tolist() == pytest.approx([-math.inf, math.log(5), -math.inf])
    assert probe(5, range(2), causal=True) == pytest.approx([0, 0, 0, 0, 0.5])


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_axes(batch, queries, keys):
    q, k = torch.ones(batch, queries, 2, 8), torch.ones(batch, keys, 1, 8)
    out, lse = flash_attn_func(q, k, k, return_softmax_lse=True)
    assert torch.equal(out, torch.zeros_like(q))
    assert torch.equal(lse, torch.full((batch, 2, queries), -math.inf))


def test_the_sink_logit_counts_once():
    ones, window = [1] * 4096, {"window_size": (2, 0)}
    assert probe(1, ones, sinks=torch.zeros(1), **window) == pytest.approx([0.75])
    assert probe(1, ones, sinks=torch.tensor([math.log(4096)])) == pytest.approx([0.5])
    three = torch.tensor([math.log(3)])
    assert probe(1, ones, s_aux=three, softmax_scale=7, softcap=0.1, **window) == pytest.approx(
        [0.5]
    )


def test_nan_in_a_later_or_evicted_token_reaches_no_other_row():
    means = probe(8, [math.nan, 1, 2, 3, 4, 5, 6, math.nan], window_size=(1, 0))
    assert means[2:7] == pytest.approx([1.5, 2.5, 3.5, 4.5, 5.5])


@pytest.mark.parametrize("chunk", [1, 3, 4, 5, 9])
def test_heads_stay_apart_across_page_edges(chunk):
    k_cache, v_cache = torch.full((2, 6, 3, 4, 5), math.nan).transpose(2, 3)
    v = torch.arange(3.0)[:, None].expand(1, chunk, 3, 5)
    for length in range(0, 24 - chunk, chunk):
        out = flash_attn_with_kvcache(
            torch.randn(1, chunk, 3, 5),
            k_cache,
            v_cache,
            torch.randn(1, chunk, 3, 5),
            v,
            cache_seqlens=length,
            page_table=ints([[4, 0, 5, 2, 1, 3]]),
            causal=True,
        )
        torch.testing.assert_close(out, v)


@pytest.mark.parametrize(("heads", "kv_heads"), [(28, 4), (71, 1)])
@pytest.mark.parametrize(
    ("dim", "value_dim"), [(1, 1), (72, 72), (80, 80), (100, 100), (192, 128), (576, 512)]
)
def test_a_signal_in_the_last_channel(heads, kv_heads, dim, value_dim):
    q, k, v = (
        torch.nn.functional.pad(torch.randn(1, 9, count, 1), (size - 1, 0))
        for count, size in ((heads, dim), (kv_heads, dim), (kv_heads, value_dim))
    )
    out = flash_attn_func(q, k, v, softmax_scale=1.0)
    wanted = attend(q[0], k[0], v[0], softmax_scale=1.0)[0]
    torch.testing.assert_close(out[0].double(), wanted, rtol=0, atol=1e-5)


def test_an_outlier_channel_in_every_key_changes_nothing():
    q, k, v = torch.randn(3, 1, 200, 2, 64)
    shifted = k.clone()
    shifted[..., 5] += 100
    out = flash_attn_func(q, shifted, v)
    torch.testing.assert_close(out[0].double(), attend(q[0], k[0], v[0])[0], rtol=0, atol=1e-4)


def test_sequences_may_share_a_row_that_none_or_one_appends_to():
    v_cache = column([0, 1, 2, 3, math.nan])
    new = torch.full((1, 1, 1), 9.0)
    out = flash_attn_with_kvcache(
        torch.ones(2, 1, 1, 1),
        v_cache * 0,
        v_cache,
        new * 0,
        new,
        cu_seqlens_k_new=ints([0, 0, 1]),
        cache_seqlens=ints([2, 4]),
        cache_batch_idx=ints([0, 0]),
    )
    assert out.flatten().tolist() == pytest.approx([0.5, 3])


@pytest.mark.parametrize("axis", range(5))
def test_keys_and_values_may_share_one_tensor_along_any_axis(axis):
    shape = [3, 4, 2, 8]
    k_cache, v_cache = torch.zeros(*shape[:axis], 2, *shape[axis:]).unbind(axis)
    q, k, v = torch.randn(1, 6, 6, 8).split(2, dim=2)
    table = ints([[2, 0]])
    out = flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=0, page_table=table)
    assert torch.equal(k_cache[2], k[0, :4])
    assert torch.equal(v_cache[0, :2], v[0, 4:])
    assert same_bits(out, flash_attn_func(q, k, v))


def test_no_lengths_means_the_whole_cache_or_table():
    v_cache = torch.arange(8.0).reshape(4, 2, 1, 1)
    q = torch.ones(1, 1, 1, 1)
    assert flash_attn_with_kvcache(q, v_cache * 0, v_cache).item() == 0.5
    assert flash_attn_with_kvcache(q, v_cache * 0, v_cache, page_table=ints([[3, 1]])) == 4.5


def test_an_fp8_append_saturates():
    k_cache, v_cache = torch.zeros(2, 1, 2, 1, 1, dtype=torch.float8_e4m3fn)
    out = flash_attn_with_kvcache(
        column([1]), k_cache, v_cache, column([0]), column([1e6]), cache_seqlens=0, v_descale=2
    )
    assert out.item() == 2 * 448


def test_rotary_is_float32_for_float32_tables():
    k_cache, v_cache = torch.zeros(2, 1, 4, 1, 2)
    x = torch.tensor([1.0, 0]).reshape(1, 1, 1, 2)
    flash_attn_with_kvcache(x, k_cache, v_cache, x, x, cache_seqlens=3, **tables(4, 1))
    assert k_cache[0, 3, 0].tolist() == pytest.approx([math.cos(3), math.sin(3)], abs=1e-7)
    assert x.flatten().tolist() == [1, 0]


@pytest.mark.parametrize("dtype", FP8)
def test_rotary_tables_may_be_fp8_as_in_fa3(dtype):
    k_cache, v_cache = torch.zeros(2, 1, 4, 1, 2, dtype=dtype)
    x = torch.tensor([2.0, 0]).reshape(1, 1, 1, 2).to(dtype)
    flash_attn_with_kvcache(x, k_cache, v_cache, x, x, cache_seqlens=1, **tables(4, 1, dtype))
    # cos 1 and sin 1 are 0.540 and 0.841.
    assert k_cache[0, 1, 0].tolist() == ([1.125, 1.625] if dtype == FP8[0] else [1, 1.75])


def test_a_flat_out_for_a_dense_query_as_sgl_kernel_xpu_takes_it():
    v_cache, out = torch.arange(8.0).reshape(2, 4, 1, 1), torch.empty(4, 1, 1)
    q = torch.zeros(2, 2, 1, 1)
    result, lse = flash_attn_with_kvcache(
        q, v_cache, v_cache, qv=q, out=out, causal=True, return_softmax_lse=True
    )
    assert result is out
    assert out.flatten().tolist() == pytest.approx([1, 1.5, 5, 5.5])
    torch.testing.assert_close(lse, torch.tensor([[3.0, 4, 3, 4]]).log())


def test_the_keywords_of_fa4():
    assert probe(1, [1], learnable_sink=None, return_lse=False, aux_scalars=None) == [1]
    one = column([1])
    for function in (flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache):
        out, lse = function(one * 0, one, one, learnable_sink=torch.zeros(1), return_lse=True)
        assert (out.item(), lse.item()) == pytest.approx((0.5, math.log(2)))


@pytest.mark.parametrize("rope_dim", [64, 0])
def test_absorbed_mla_as_sglang_calls_it(rope_dim):
    latent = torch.randn(40, 1, 1, 512 + rope_dim).bfloat16()
    query = torch.randn(3, 16, 512 + rope_dim).bfloat16()
    table = torch.randperm(40).int().reshape(2, 20)
    out, lse, *_ = flash_attn_with_kvcache(
        q=query[..., 512:] if rope_dim else None,
        k_cache=latent[..., 512:] if rope_dim else None,
        v_cache=latent[..., :512],
        qv=query[..., :512],
        only_qv=not rope_dim,
        page_table=table,
        cache_seqlens=ints([20, 9]),
        cu_seqlens_q=offsets([2, 1]),
        cu_seqlens_k_new=offsets([20, 9]),
        max_seqlen_q=2,
        causal=True,
        return_softmax_lse=True,
        num_splits=0,
        ver=3,
        score_mod=None,
    )
    keys = [latent[table[0].long(), 0], latent[table[1, :9].long(), 0]]
    assert_meets_the_rule(
        list(zip(out.split([2, 1]), lse.T.split([2, 1]), strict=True)),
        [
            (q, k, k[..., :512], {"causal": True})
            for q, k in zip(query.split([2, 1]), keys, strict=True)
        ],
        torch.bfloat16,
    )


def test_padded_paged_varlen_as_vllm_calls_it():
    k, v = torch.randn(2, 4, 16, 2, 8)
    q, out = torch.randn(5, 4, 8), torch.full((5, 4, 8), 7.0)
    one = torch.ones(()).expand(1, 2)
    flash_attn_varlen_func(
        q=q,
        k=k,
        v=v,
        out=out,
        cu_seqlens_q=ints([0, 3]),
        max_seqlen_q=3,
        seqused_k=ints([20]),
        max_seqlen_k=20,
        causal=True,
        window_size=None,
        block_table=ints([[2, 0, -1]]),
        softcap=0,
        scheduler_metadata=None,
        fa_version=3,
        q_descale=one,
        k_descale=one,
        v_descale=one,
        cp_world_size=1,
        output_scale=None,
        dynamic_causal=None,
        aux_tensor_leading_dims=None,
    )
    keys, values = (x[[2, 0]].flatten(0, 1)[:20] for x in (k, v))
    torch.testing.assert_close(out[:3], attend(q[:3], keys, values, causal=True)[0].float())
    assert (out[3:] == 7).all()


def test_hints_have_no_effect():
    q, k, v = torch.randn(3, 1, 70, 2, 8)
    hinted = flash_attn_func(q, k, v, num_splits=7, pack_gqa=True, sm_margin=4, deterministic=True)
    assert same_bits(hinted, flash_attn_func(q, k, v))
