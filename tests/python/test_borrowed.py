"""Attention over the caller's own memory, from NumPy and from PyTorch."""

import math

import numpy as np
import pytest
import torch

import sinkwell as sw
from sinkwell import borrowed
from sinkwell.borrowed import Entry, NewTokens

KINDS = pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)


def exact(q, k, v, bias=0.0):
    """(out, lse) in float64. `bias` is [queries, heads, keys], and the only limit on a row."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(np.float64) for x in (k, v))
    weights = np.exp(np.einsum("ihd,jhd->ihj", q, k) / math.sqrt(q.shape[2]) + bias)
    total = weights.sum(-1)
    with np.errstate(divide="ignore"):
        lse = np.log(total)
    return np.einsum("ihj,jhd->ihd", weights, v) / np.where(total, total, 1)[..., None], lse


def assert_close(results, wanted):
    for result, expected in zip(results, wanted, strict=True):
        np.testing.assert_allclose(np.asarray(result), expected, rtol=0, atol=1e-5)


def probe(entry, keys=21, **options):
    """With K = 0 and V = the slot, each row is the mean visible slot."""
    values = np.arange(keys, dtype=np.float32).reshape(1, keys, 1, 1)
    query = np.ones((entry.queries, 1, 1), np.float32)
    out = borrowed.attention(
        entries=[entry], query=query, key_pages=values * 0, value_pages=values, **options
    )
    return out.ravel().tolist()


def test_the_rule():
    means = probe(Entry(21, 21), window=4, sink_tokens=2)
    assert (means[10], means[20]) == pytest.approx((35 / 6, 12.5))
    assert probe(Entry(1, 21, query_offset=9), window=4) == pytest.approx([7.5])
    assert probe(Entry(1, 21, query_offset=9), window=4, ahead=2) == pytest.approx([8.5])
    assert probe(Entry(1, 21, query_offset=9), chunk=8, ahead=None) == pytest.approx([11.5])
    assert probe(Entry(3, 4, first_key=10, query_offset=-1)) == pytest.approx([0, 10, 10.5])


def test_a_bidirectional_span_in_a_window_that_limits_the_past():
    p, j = np.ogrid[:12, :12]
    mask = (j <= p) | ((p >= 2) & (p <= 9) & (j >= 2) & (j <= 9))
    means = probe(Entry(12, 12, mask=mask[:, None]), window=4, ahead=None)
    assert (means[2], means[8]) == pytest.approx((4.5, 7))


@KINDS
@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("shape", [(9, 4, 300), (9, 1, 300), (1, 4, 300), (1, 1, 300), (9, 4, 1)])
def test_masks_and_what_they_hide(kind, additive, shape, normal):
    q, k, v = normal(9, 4, 20), normal(300, 2, 20), normal(300, 2, 12)
    seen = normal(*shape) > 0
    seen[..., 60:200] = False
    bias = np.where(seen, normal(*shape) * additive, -np.inf).astype(np.float32)
    wanted = exact(q, k, v, bias)
    never = ~np.broadcast_to(seen, (9, 4, 300)).any((0, 1))
    k[never] = v[never] = np.nan
    results = borrowed.attention(
        entries=[Entry(9, 300, mask=kind(bias if additive else seen))],
        query=kind(q),
        key_pages=kind(k[None]),
        value_pages=kind(v[None]),
        ahead=None,
        return_lse=True,
    )
    assert {type(result) for result in results} == {type(kind(q))}
    assert_close(results, wanted)


def test_a_mask_is_added_after_the_softcap_and_must_also_pass_the_rule():
    mask = np.array([[[0, math.log(3), 50]]], np.float32)
    assert probe(Entry(1, 3, query_offset=1, mask=mask), softcap=0.1) == pytest.approx([0.75])


@KINDS
def test_dense_paged_and_slotted_keys_give_the_same_bits(kind, normal):
    q, k, v = normal(5, 4, 16), normal(70, 2, 16), normal(70, 2, 16)
    shuffled = np.random.default_rng(1).permutation
    table, scattered = shuffled(12), shuffled(84)[:70]
    paged = (table[:, None] * 7 + np.arange(7)).ravel()[3:73]
    results = []
    for slots, entry in [
        (np.arange(9, 79), Entry(5, 70, first_key=9)),
        (paged, Entry(5, 70, first_key=3, page_table=kind(table))),
        (scattered, Entry(5, 70, slots=kind(scattered))),
    ]:
        key_pages = np.full((12, 7, 2, 16), np.nan, np.float32)
        value_pages = np.full((16, 2, 12, 7), np.nan, np.float32).transpose(2, 3, 1, 0)
        out = borrowed.attention(
            entries=[entry],
            query=kind(q),
            key_pages=kind(key_pages),
            value_pages=kind(value_pages),
            new=[NewTokens(kind(k), kind(v), kind(slots))],
            ahead=None,
        )
        assert np.array_equal(value_pages[slots // 7, slots % 7], v)
        assert np.isnan(key_pages).sum() == 14 * 2 * 16
        results.append(np.asarray(out))
    assert_close(results[:1], exact(q, k, v)[:1])
    assert all(np.array_equal(result, results[0]) for result in results)


def test_values_may_be_a_view_of_the_keys(normal):
    q, k = normal(2, 8, 48), normal(1, 30, 1, 48)
    out = borrowed.attention(
        entries=[Entry(2, 30)], query=q, key_pages=k, value_pages=k[..., :32], ahead=None
    )
    assert_close([out], exact(q, k[0], k[0, ..., :32])[:1])


def test_rows_of_no_entry():
    ones = np.ones((1, 4, 1, 1), np.float32)
    call = {"entries": [Entry(1, 1, first_query=1)], "query": ones[0, :3]}
    call |= {"key_pages": ones * 0, "value_pages": ones}
    out, lse = borrowed.attention(**call, return_lse=True)
    assert (out.ravel().tolist(), lse.ravel().tolist()) == ([0, 1, 0], [-np.inf, 0, -np.inf])
    given = np.full((3, 1, 1), 7, np.float32)
    assert borrowed.attention(**call, out=given) is given
    assert given.ravel().tolist() == [7, 1, 7]


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_store_divides_and_rounds_as_pytorch_does_and_attention_multiplies(dtype, normal):
    k, v = torch.from_numpy(normal(2, 500, 2, 16) * np.exp(normal(2, 500, 1, 1)))
    scales = {"key_scales": [0.5, 4.0], "value_scales": 2.0}
    key_pages, value_pages = torch.zeros(2, 1, 500, 2, 16, dtype=dtype)
    pages = {"key_pages": key_pages, "value_pages": value_pages}
    borrowed.store(**pages, new=[NewTokens(k, v, range(500), **scales)])
    per_head = torch.tensor([[0.5], [4.0]])
    assert torch.equal(key_pages[0].float(), (k / per_head).to(dtype).float())
    assert torch.equal(value_pages[0].float(), (v / 2).to(dtype).float())

    q = torch.zeros(1, 2, 16)
    q[..., 3] = 0.5
    out = borrowed.attention(entries=[Entry(1, 500, **scales)], query=q, **pages)
    real = key_pages[0].float() * per_head, value_pages[0].float() * 2
    wanted = exact(q.numpy(), *(x.numpy() for x in real))[0]
    assert np.linalg.norm(out.numpy() - wanted) <= 6e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("dtype", "most"), [(torch.float8_e4m3fn, 448), (torch.float8_e5m2, 57344)]
)
def test_fp8_saturates(dtype, most):
    key_pages, value_pages = torch.zeros(2, 1, 1, 1, 2, dtype=dtype)
    huge = torch.tensor([[[1e9, -1e9]]])
    borrowed.store(key_pages=key_pages, value_pages=value_pages, new=[NewTokens(huge, huge, [0])])
    assert value_pages.float().flatten().tolist() == [most, -most]


@KINDS
def test_merged_parts_equal_the_whole_with_the_sink_logit_once(kind, normal):
    q, k, v = normal(3, 4, 16), normal(90, 2, 16), normal(90, 2, 16)
    sinks = normal(4)
    call = {"query": kind(q), "key_pages": kind(k[None]), "value_pages": kind(v[None])}
    parts = [
        borrowed.attention(
            entries=[Entry(3, keys, first_key=first)],
            **call,
            sinks=sinks if first == 20 else None,
            ahead=None,
            return_lse=True,
        )
        for first, keys in [(0, 20), (20, 70), (90, 0)]
    ]
    parts[2][0][:] = math.nan
    out, lse = exact(q, k, v)
    with_sinks = np.logaddexp(lse, sinks)
    wanted = out * np.exp(lse - with_sinks)[..., None], with_sinks
    assert_close(borrowed.merge(parts), wanted)
    in_place = borrowed.merge(parts, out=parts[1][0])
    assert in_place[0] is parts[1][0]
    assert_close(in_place, wanted)


def test_merge_of_far_apart_and_empty_rows():
    def part(values, lses):
        return np.array(values, np.float32).reshape(3, 1, 1), np.array(lses, np.float32)[:, None]

    out, lse = borrowed.merge(
        [part([1, 2, 3], [1000, np.inf, -np.inf]), part([4, 5, 6], [-1000, 1, -np.inf])]
    )
    assert (out.ravel().tolist(), lse.ravel().tolist()) == ([1, 5, 0], [1000, 1, -np.inf])


def test_bad_merges():
    out, lse = np.ones((2, 1, 4), np.float32), np.ones((2, 1), np.float32)
    for parts in ([], [(out, lse[:1])], [(out, lse), (out[:1], lse[:1])], [out]):
        with pytest.raises(sw.ArgumentError):
            borrowed.merge(parts)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def new(slots):
    return [NewTokens(ones(len(slots), 2, 8), ones(len(slots), 2, 8), slots)]


BAD = {
    "keys beyond the pages": {"entries": [Entry(2, 13)]},
    "first key beyond the pages": {"entries": [Entry(2, 2, first_key=11)]},
    "keys beyond the table": {"entries": [Entry(2, 5, page_table=[0])]},
    "keys beyond the slots": {"entries": [Entry(2, 3, slots=[0, 1])]},
    "page -1": {"entries": [Entry(2, 5, page_table=[0, -1])]},
    "page beyond": {"entries": [Entry(2, 5, page_table=[0, 3])]},
    "page that wraps in 32 bits": {"entries": [Entry(2, 5, page_table=[0, 2**32])]},
    "slot beyond": {"entries": [Entry(2, 2, slots=[0, 12])]},
    "table and slots": {"entries": [Entry(2, 1, slots=[0], page_table=[0])]},
    "negative keys": {"entries": [Entry(2, -1)]},
    "fractional keys": {"entries": [Entry(2, 1.5)]},
    "too many queries": {"entries": [Entry(3, 4)]},
    "entries that share rows": {"entries": [Entry(2, 4), Entry(1, 4, first_query=1)]},
    "mask shape": {"entries": [Entry(2, 4, mask=ones(2, 1, 3, dtype=bool))]},
    "mask of integers": {"entries": [Entry(2, 4, mask=ones(2, 1, 4, dtype=np.int32))]},
    "scales": {"entries": [Entry(2, 4, key_scales=[1, 1, 1])]},
    "slopes": {"entries": [Entry(2, 4, alibi_slopes=[1, 1])]},
    "new slot beyond": {"new": new([0, 12])},
    "new slot -2": {"new": new([0, -2])},
    "two new slots twice": {"new": new([3, 3, 4, 4])},
    "two new slots twice, apart": {"new": new([3, 4]) + new([3, 4])},
    "new of another size": {"new": [*new([0]), NewTokens(ones(1, 2, 7), ones(1, 2, 8), [1])]},
    "query heads": {"query": ones(2, 3, 8)},
    "query size": {"query": ones(2, 4, 7)},
    "query dtype": {"query": ones(2, 4, 8, dtype=np.float64)},
    "value query": {"value_query": ones(2, 4, 7)},
    "out": {"out": ones(2, 4, 7)},
    "window": {"window": 0},
    "ahead": {"ahead": -1},
    "sinks": {"sinks": [0.0]},
    "scale": {"scale": math.nan},
}


@pytest.mark.parametrize("fault", [*BAD, "read-only", "overlap", "out in the pages"])
def test_bad_input_is_refused_before_any_write(fault):
    memory = np.zeros((2, 3, 4, 2, 8), np.float32)
    call = {"entries": [Entry(2, 4)], "query": ones(2, 4, 8), "new": new([2, 3])}
    call |= {"key_pages": memory[0], "value_pages": memory[1]}
    if fault == "read-only":
        call["value_pages"].flags.writeable = False
    elif fault == "overlap":
        call["value_pages"] = np.lib.stride_tricks.as_strided(memory[1], strides=(0, 64, 32, 4))
    elif fault == "out in the pages":
        call["out"] = memory[0, 0].reshape(2, 4, 8)
    with pytest.raises(sw.ArgumentError):
        borrowed.attention(**call | BAD.get(fault, {}))
    assert not memory.any()


def test_read_only_pages_can_be_read():
    pages = ones(1, 4, 1, 8)
    pages.flags.writeable = False
    call = {"entries": [Entry(1, 4)], "query": ones(1, 1, 8)}
    assert (borrowed.attention(**call, key_pages=pages, value_pages=pages) == 1).all()


def test_backward_is_refused():
    pages, query = torch.ones(1, 4, 1, 8), torch.ones(1, 1, 8, requires_grad=True)
    out = borrowed.attention(entries=[Entry(1, 4)], query=query, key_pages=pages, value_pages=pages)
    with pytest.raises(sw.StateError, match="no backward pass"):
        out.sum().backward()
