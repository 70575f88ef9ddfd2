"""`select`. Where keys are 0 and a value is its position, an output is the mean of those seen."""

import numpy as np
import pytest
import torch

import sinkwell as sw
from driver import attend, random_qkv
from sinkwell import borrowed


def probe(tokens, heads=1):
    values = np.arange(tokens, dtype=np.float32)[:, None, None].repeat(heads, 1)
    return values * 0, values * 0, values


def in_cache(q, k, v, rule, **options):
    return attend(q, k, v, sw.Layer(*k.shape[1:], storage="f32", **rule), **options)


def in_callers_memory(q, k, v, rule, **options):
    entries = [borrowed.Entry(len(q), len(k))]
    return borrowed.attention(
        entries=entries, query=q, key_pages=k[None], value_pages=v[None], **rule, **options
    )


@pytest.fixture(params=[in_cache, in_callers_memory])
def way(request):
    return request.param


def means(way, ids, tokens=10, rule=(), **options):
    """Every token lists the same ids for each head."""
    select = np.array(ids)[None].repeat(tokens, 0)
    return way(*probe(tokens, len(ids)), dict(rule), select=select, **options)[..., 0].T.tolist()


def test_a_query_sees_the_listed_keys_that_the_rule_allows(way):
    assert means(way, [[7, 2, -1, 2, 3]]) == [[0, 0, 2, 2.5, 2.5, 2.5, 2.5, 4, 4, 4]]
    windowed = means(way, [[1, 3, 9]], rule={"window": 2, "sink_tokens": 2})
    assert windowed == [[0, 1, 1, 2, 2, 1, 1, 1, 1, 5]]


def test_each_head_lists_its_own_blocks(way):
    first, second = means(way, [[0], [2]], select_block=4)
    assert (first[-1], second[-2:]) == (1.5, [8, 8.5])


def test_a_query_that_lists_nothing_gives_zero_and_the_lse_of_its_sink(way):
    select = np.zeros((3, 1, 0), np.int32)
    out, lse = way(*probe(3), {}, select=select, sinks=[0.5], return_lse=True)
    assert not out.any()
    np.testing.assert_allclose(lse, 0.5)


def test_what_is_not_listed_is_unfelt(way):
    q, k, v = random_qkv(200)
    select = np.arange(0, 200, 3)[None, None].repeat(200, 0)
    clean = way(q, k, v, {}, select=select)
    k[1::3] = v[2::3] = np.nan
    np.testing.assert_array_equal(way(q, k, v, {}, select=select), clean)


def test_the_bits_depend_on_the_set_of_keys_alone(way):
    q, k, v = random_qkv(96)
    blocks = np.array([5, 0, 2, 2])
    keys = (16 * blocks[:, None] + np.arange(16)).ravel()[::-1]
    by_block = way(q, k, v, {}, select=np.broadcast_to(blocks, (96, 1, 4)), select_block=16)
    by_key = way(q, k, v, {}, select=torch.tensor(keys.copy(), dtype=torch.int32).expand(96, 2, 64))
    np.testing.assert_array_equal(by_block, by_key)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"select": np.full((4, 1, 1), 4)}, r"select\[0, 0\] has 4, but .* 4 keys make 4 blocks"),
        ({"select": np.full((4, 1, 1), 2), "select_block": 3}, "make 2 blocks of 3"),
        ({"select": np.full((4, 1, 1), -2)}, "has -2.* Pad with -1"),
        ({"select": np.zeros((4, 1, 1))}, "must be integers"),
        ({"select": np.zeros((4, 1, 1), np.uint64)}, "must be integers"),
        ({"select": np.zeros((4, 1), int)}, "must be integers"),
        ({"select": np.zeros((3, 1, 1), int)}, r"has shape \[3, 1, 1\], but must be \[4, 1 or 1"),
        ({"select": np.zeros((4, 2, 1), int)}, r"has shape \[4, 2, 1\]"),
        ({"select": np.broadcast_to(0, (4, 1, 2**20 + 1))}, "up to 1048576"),
        ({"select": np.broadcast_to(0, (2**30, 1, 2**20))}, "more than"),
        ({"select": np.zeros((4, 1, 1), int), "select_block": 0}, "select_block is 0"),
        ({"select_block": 16}, "select_block is given without select"),
    ],
)
def test_a_bad_selection_is_refused_before_any_write(way, options, words):
    out = np.full((4, 1, 1), 7, np.float32)
    with pytest.raises(sw.ArgumentError, match=words):
        way(*probe(4), {}, out=out, **options)
    assert (out == 7).all()


def test_ids_count_within_each_sequence_and_a_refusal_leaves_the_step_open():
    cache = sw.Cache([sw.Layer(1, 1, storage="f32")])
    q, k, v = probe(5)
    with cache.step({cache.new_sequence(): 2, cache.new_sequence(): 3}) as step:

        def call(ids):
            select = np.array(ids)[:, None, None]
            return sw.attention(step=step, layer=0, query=q, key=k, value=v, select=select)

        with pytest.raises(sw.ArgumentError, match=r"select\[1, 0\] has 2"):
            call([0, 2, 0, 0, 0])
        assert call([0, 1, 0, 0, 2]).ravel().tolist() == [0, 1, 2, 2, 4]


def test_in_a_span_a_later_key_can_be_listed():
    cache = sw.Cache([sw.Layer(1, 1, storage="f32")])
    q, k, v = probe(6)
    sequence = cache.new_sequence()
    with cache.step({sequence: 6}, spans={sequence: [(1, 4)]}) as step:
        select = np.full((6, 1, 1), 3)
        out = sw.attention(step=step, layer=0, query=q, key=k, value=v, select=select)
    assert out.ravel().tolist() == [0, 3, 3, 3, 3, 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_over_scattered_pages_only_those_of_listed_keys_need_exist(dtype):
    keys, values = torch.randn(2, 200, 8, 2, 40).to(dtype)
    query, ids = torch.randn(1, 6, 40), torch.randperm(1600)[:1100].view(1, 1, -1)
    table = torch.cat([torch.randperm(200), torch.full([5], -1)])

    def call(select, **entry):
        entries = [borrowed.Entry(1, 1640, page_table=table, **entry)]
        return borrowed.attention(
            entries=entries, query=query, key_pages=keys, value_pages=values, select=select
        )

    k, v = (
        x.double()[table].flatten(0, 1)[ids[0, 0]].repeat_interleave(3, 1) for x in (keys, values)
    )
    weights = (torch.einsum("hd,khd->hk", query[0].double(), k) / 40**0.5).softmax(1)
    expected = torch.einsum("hk,khd->hd", weights, v)
    bound = 6e-3 if dtype == torch.bfloat16 else 1e-5
    assert (call(ids)[0] - expected).norm() < bound * expected.norm()
    with pytest.raises(sw.ArgumentError, match=r"page_table\[200\] is -1"):
        call(torch.tensor([[[1600]]]))
    with pytest.raises(sw.ArgumentError, match="both select and a mask"):
        call(ids, mask=torch.ones(1, 1, 1640, dtype=torch.bool))
