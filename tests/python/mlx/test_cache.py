"""The probe: with K = 0 and V = the token's position, the output is the mean visible position."""

import copy
import pickle

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.models import cache as stock
from mlx_lm.models.base import scaled_dot_product_attention

import sinkwell as sw
from mlx_models import attend, probe, random_qkv
from reference import attend_row
from sinkwell.mlx import (
    KVCache,
    RotatingKVCache,
    load_prompt_cache,
    make_prompt_cache,
    save_prompt_cache,
)


@pytest.mark.parametrize("chunk", [1, 3, 4, 5, 9, 21])
def test_a_chunk_sees_the_kept_tokens_and_the_window(chunk):
    cache = RotatingKVCache(max_size=6, keep=2)
    means = np.concatenate([probe(cache, min(chunk, 21 - i)) for i in range(0, 21, chunk)])
    assert means[[10, 20]] == pytest.approx([35 / 6, 12.5])
    assert (cache.offset, cache.size(), cache.empty()) == (21, 6, False)


@pytest.mark.parametrize("storage", [None, "int4"])
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_chunks_and_single_tokens_give_the_same_bits(dtype, storage):
    qkv = random_qkv(150, dtype=dtype)
    whole, single = (RotatingKVCache(20, 3, storage=storage) for _ in range(2))
    expected = attend(whole, *qkv)
    assert expected.dtype == dtype
    assert mx.array_equal(attend(single, *qkv, chunk=1), expected)


def test_a_batch_with_sinks_and_its_own_value_size_matches_float64():
    q, k, v = random_qkv(30, batch=2)
    v, sinks = v[..., :24], mx.array([0.0, 1.0, -1.0, 2.0])
    out = attend(RotatingKVCache(9, 2), q, k, v, chunk=7, sinks=sinks)
    layer = sw.Layer(2, 32, window=7, sink_tokens=2)
    for row in range(2):
        rows = [np.array(x[row].swapaxes(0, 1)) for x in (q, k, v)]
        expected, _ = attend_row(layer, *rows, 29, scale=0.2, sinks=np.array(sinks))
        np.testing.assert_allclose(out[row, :, 29], expected, atol=1e-5)


def test_it_is_trimmed_after_it_has_wrapped():
    cache = RotatingKVCache(8, rewind=4)
    probe(cache, 24)
    assert stock.trim_prompt_cache([cache], 3) == 3
    assert probe(cache, 1) == pytest.approx([17.5])


def test_a_trim_beyond_the_reserve_is_refused_and_never_shortened():
    cache = RotatingKVCache(8)
    probe(cache, 200)
    for count in (190, -1):
        with pytest.raises(sw.ArgumentError, match=r"only 64|0 or more"):
            stock.trim_prompt_cache([cache], count)
    assert probe(cache, 1) == pytest.approx([196.5])


def test_the_servers_cache_of_prompts_forks_and_trims():
    prompts, cache = stock.LRUPromptCache(), RotatingKVCache(8, 2)
    probe(cache, 100)
    prompts.insert_cache("model", list(range(100)), [cache])
    assert 0 < prompts.nbytes == cache.nbytes
    (found,), rest = prompts.fetch_nearest_cache("model", [*range(90), 0, 0])
    assert (found.offset, rest, cache.offset) == (90, [0, 0], 100)
    assert probe(found, 1) == pytest.approx([(1 + sum(range(85, 91))) / 8])
    assert probe(cache, 1) == pytest.approx([(1 + sum(range(95, 101))) / 8])


def test_memory_is_level():
    cache, sizes = RotatingKVCache(100, 4), []
    for _ in range(40):
        probe(cache, 64)
        sizes.append(cache.nbytes)
    assert max(sizes) == sizes[10]


@pytest.mark.parametrize(("bits", "error"), [(8, 0.02), (4, 0.16)])
def test_quantising_a_wrapped_cache_equals_having_been_quantised(bits, error):
    qkv = random_qkv(300)
    early, late = [x[:, :, :290] for x in qkv], [x[:, :, 280:] for x in qkv]
    floats, born = RotatingKVCache(100, 4), RotatingKVCache(100, 4, storage=f"int{bits}")
    attend(floats, *early), attend(born, *early)
    quantised = floats.to_quantized(bits=bits)
    assert quantised.to_quantized(bits=bits) is quantised
    assert quantised.nbytes < floats.nbytes / 3
    exact, found, expected = (
        attend(each, *late) for each in (floats, quantised, born) if each.trim(10)
    )
    assert mx.array_equal(found, expected)
    assert 0 < mx.linalg.norm(found - exact) / mx.linalg.norm(exact) < error


@pytest.mark.parametrize("dim", [32, 40, 96])
@pytest.mark.parametrize(
    ("storage", "error"), [("bf16", 0.004), ("int8", 0.01), ("fp8", 0.04), ("int4", 0.12)]
)
def test_the_state_holds_the_keys_and_values_that_went_in(storage, error, dim):
    cache, qkv = KVCache(storage=storage), random_qkv(70, dim=dim)
    attend(cache, *qkv)
    for found, given in zip(cache.state[:2], qkv[1:], strict=True):
        assert mx.linalg.norm(found - given) / mx.linalg.norm(given) < error


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (lambda cache: None, "no mask"),
        (lambda cache: mx.ones((3, 3), mx.bool_), "a mask of its own"),
        (lambda cache: cache.make_mask(3, window_size=7), "a window of 7"),
    ],
)
def test_a_mask_that_it_cannot_honour_is_refused(mask, words):
    cache, (q, k, v) = RotatingKVCache(8), random_qkv(3)
    given = mask(cache)
    with pytest.raises(sw.ArgumentError, match=words):
        scaled_dot_product_attention(q, *cache.update_and_fetch(k, v), cache, 1.0, given)
    assert cache.offset == 0


def test_the_keys_that_it_hands_out_are_only_for_attention():
    keys, _ = RotatingKVCache(8).update_and_fetch(*random_qkv(3)[1:])
    with pytest.raises(sw.ArgumentError, match="works on its keys outside"):
        keys.swapaxes(-1, -2)


@pytest.mark.parametrize("make", [KVCache, lambda: RotatingKVCache(20)])
def test_keys_that_never_reach_attention_are_stored_all_the_same(make):
    cache, (_, k, v) = make(), random_qkv(9)
    cache.update_and_fetch(k[:, :, :4], v[:, :, :4])
    cache.update_and_fetch(k[:, :, 4:], v[:, :, 4:])
    twin = copy.deepcopy(cache)
    assert stock.trim_prompt_cache([cache], 2) == 2
    assert mx.array_equal(twin.keys, k)
    assert mx.array_equal(cache.values, v[:, :, :7])


def test_lowering_the_offset_trims_and_a_wrapped_cache_can_be_emptied():
    cache = RotatingKVCache(8, rewind=4)
    probe(cache, 200)
    cache.offset -= 3
    assert probe(cache, 1) == pytest.approx([193.5])
    assert stock.trim_prompt_cache([cache], 1000) == 198
    assert probe(cache, 3) == pytest.approx([0, 0.5, 1])


@pytest.mark.parametrize(("name", "value"), [("keys", None), ("values", mx.ones(1)), ("offset", 6)])
def test_an_assignment_that_it_cannot_honour_is_refused(name, value):
    cache = KVCache()
    probe(cache, 5)
    with pytest.raises(sw.ArgumentError, match="Set state"):
        setattr(cache, name, value)
    assert probe(cache, 1) == pytest.approx([2.5])


def test_a_stock_cache_is_converted_by_its_state():
    full, ring = stock.KVCache(), stock.RotatingKVCache(8)
    probe(full, 20), probe(ring, 20)
    assert probe(KVCache.from_state(full.state), 1) == pytest.approx([10])
    assert probe(RotatingKVCache.from_state(ring.state), 1) == pytest.approx([16.5])
    with pytest.raises(sw.FormatError, match="must be that of a KVCache"):
        KVCache.from_state(ring.state)


@pytest.mark.parametrize("storage", [None, "int4"])
def test_a_pickle_goes_on_with_the_same_bits(storage):
    cache = RotatingKVCache(20, 3, storage=storage)
    attend(cache, *random_qkv(150, batch=2, dtype=mx.bfloat16))
    twin, qkv = pickle.loads(pickle.dumps(cache)), random_qkv(9, batch=2, dtype=mx.bfloat16)
    assert twin.trim(5) == cache.trim(5)
    assert mx.array_equal(attend(twin, *qkv), attend(cache, *qkv))


def test_a_backward_pass_is_refused():
    q, k, v = random_qkv(3)
    with pytest.raises(sw.StateError, match="no backward pass"):
        mx.grad(lambda q: attend(KVCache(), q, k, v).sum())(q)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: RotatingKVCache(4, 4), "keep < max_size"),
        (lambda: RotatingKVCache(None), "max_size is None"),
        (lambda: RotatingKVCache(4, storage="int3"), "int3"),
        (lambda: RotatingKVCache(4, rewind=-1), "rewind"),
        (lambda: copy.copy(KVCache()).to_quantized(bits=6), "8 or 4"),
        (lambda: KVCache().trim(1.5), "n is 1.5"),
        (lambda: KVCache().update_and_fetch(None, None), "arrays of MLX"),
        (lambda: KVCache.merge([KVCache(), stock.KVCache()]), "every prompt"),
        (lambda: make_prompt_cache(("model", "tokenizer")), "model is a tuple"),
        (lambda: save_prompt_cache("file", KVCache()), "must be a list"),
        (lambda: save_prompt_cache("file", [KVCache.merge([KVCache()])]), "extract one row"),
        (lambda: save_prompt_cache("file", [KVCache()], "words"), "strings to strings"),
        (lambda: save_prompt_cache([KVCache()], [KVCache()]), "must be a path"),
        (lambda: load_prompt_cache(None), "must be a path"),
    ],
)
def test_bad_options_are_refused_at_once(call, words):
    with pytest.raises(sw.ArgumentError, match=words):
        call()
