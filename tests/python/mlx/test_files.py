import copy
import random
from contextlib import suppress
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm.models import cache as stock

import sinkwell as sw
from mlx_models import attend, logits, probe, random_ids, random_qkv, small_model
from sinkwell.mlx import (
    KVCache,
    RotatingKVCache,
    load_prompt_cache,
    make_prompt_cache,
    save_prompt_cache,
)

# Empty, short of `keep`, about the wrap, a ring in mid-turn, and more rows than max_size.
HISTORIES = [[], [1], [5], [7], [8], [1] * 8, [9], [1] * 11, [1] * 14, [30], [30, 1, 1], [90, 3]]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "prompt.safetensors")


def mean_visible(position):
    return np.mean([j for j in range(position + 1) if j < 2 or position - j < 6])


@pytest.mark.parametrize("chunks", HISTORIES)
def test_a_rotating_file_of_mlx_lm_goes_on_here(path, chunks):
    theirs = stock.RotatingKVCache(8, keep=2)
    for chunk in chunks:
        probe(theirs, chunk)
    stock.save_prompt_cache(path, [theirs], {"model": "mine"})
    (ours,), metadata = load_prompt_cache(path, return_metadata=True)
    assert (type(ours), metadata) == (RotatingKVCache, {"model": "mine"})
    assert probe(ours, 9) == pytest.approx([mean_visible(sum(chunks) + i) for i in range(9)])


@pytest.mark.parametrize("save", [save_prompt_cache, stock.save_prompt_cache])
@pytest.mark.parametrize("rewind", [0, 64])
@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 200])
def test_a_rotating_file_from_here_goes_on_in_mlx_lm(path, length, rewind, save):
    ours = RotatingKVCache(8, 2, rewind=rewind)
    if length:
        probe(ours, length)
    save(path, [ours], {"model": "mine"})
    (theirs,), metadata = stock.load_prompt_cache(path, return_metadata=True)
    assert (type(theirs), metadata) == (stock.RotatingKVCache, {"model": "mine"})
    means = [probe(theirs, 1)[0] for _ in range(9)]
    assert means == pytest.approx([mean_visible(length + i) for i in range(9)])


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
def test_a_round_trip_keeps_the_bits_and_the_reserve(path, dtype):
    cache, qkv = RotatingKVCache(70, 4, rewind=9), random_qkv(300, batch=2, dtype=dtype)
    expected = attend(cache, *qkv)[:, :, -9:]
    save_prompt_cache(path, [cache])
    (loaded,) = load_prompt_cache(path)
    with pytest.raises(sw.ArgumentError, match="only 9"):
        loaded.trim(10)
    loaded.trim(9)
    assert mx.array_equal(attend(loaded, *(x[:, :, -9:] for x in qkv)), expected)


def held(cache):
    """The keys and values of a full cache of either library, as floats."""
    sides = cache.state[:2]
    if isinstance(cache, stock.QuantizedKVCache):
        sides = [mx.dequantize(*x, group_size=cache.group_size, bits=cache.bits) for x in sides]
    return mx.stack(list(sides))[..., : cache.offset, :]


# Each crossing costs one rounding, which for normal values is about this much.
@pytest.mark.parametrize(("bits", "error"), [(None, 0), (8, 0.01), (4, 0.12)])
def test_full_caches_go_both_ways_and_stay_quantised(path, bits, error):
    qkv, sources = random_qkv(80, dim=64), [stock.KVCache(), KVCache()]
    for cache in sources:
        attend(cache, *qkv)
    sources = [cache.to_quantized(32, bits) if bits else cache for cache in sources]
    stock.save_prompt_cache(path, sources[:1])
    (ours,) = load_prompt_cache(path)
    save_prompt_cache(path, sources[1:])
    (theirs,) = stock.load_prompt_cache(path)
    assert (type(ours), type(theirs)) == (KVCache, type(sources[0]))
    assert ours.nbytes == sources[1].nbytes
    assert not bits or (theirs.bits, theirs.group_size) == (bits, 32)
    for source, loaded in zip(sources, (ours, theirs), strict=True):
        assert mx.linalg.norm(held(loaded) - held(source)) <= error * mx.linalg.norm(held(source))
        attend(loaded, *random_qkv(1, dim=64))
        assert loaded.offset == 81


def test_a_hybrid_model_goes_on_from_a_file_on_either_side(path):
    model = small_model(layer_types=["full_attention", "sliding_attention"], sliding_window=8)
    ids = random_ids(40)
    expected = logits(model, stock.make_prompt_cache(model), ids, 1)[30:]
    for caches, save, load in [
        (stock.make_prompt_cache(model), stock.save_prompt_cache, load_prompt_cache),
        (make_prompt_cache(model), save_prompt_cache, stock.load_prompt_cache),
    ]:
        logits(model, caches, ids[:30], 13)
        save(path, caches)
        np.testing.assert_allclose(logits(model, load(path), ids[30:], 4), expected, atol=2e-5)


def test_recurrent_state_passes_through(path):
    recurrent, ours = stock.ArraysCache(1), KVCache()
    recurrent[0] = mx.array([1.5])
    probe(ours, 3)
    save_prompt_cache(path.removesuffix(".safetensors"), [stock.CacheList(recurrent, ours)])
    (both,) = load_prompt_cache(path.removesuffix(".safetensors"))
    assert (both[0][0].item(), type(both[1]), both[1].offset) == (1.5, KVCache, 3)


def test_the_layout_of_earlier_releases_is_read(path):
    def rows(*positions):
        values = mx.zeros((1, 1, len(positions), 32)) + mx.array(positions)[:, None]
        return mx.zeros_like(values), values

    ring, full = rows(0, 1, 8, 9, 4, 5, 6, 7), rows(*range(10))
    arrays = {f"{i}.{side}": pair[side] for i, pair in enumerate([ring, full]) for side in (0, 1)}
    for side in (0, 1):
        arrays |= {f"2.{side}.{i}": x for i, x in enumerate(mx.quantize(full[side], 32, 8))}
    header = {"2.0": "RotatingKVCache", "2.1": "KVCache", "2.2": "QuantizedKVCache", "0.1": ""}
    header |= {f"0.0.{i}": str(n) for i, n in enumerate([2, 8, 10, 4])} | {"1.model": "mine"}
    header |= {f"0.2.{i}": str(n) for i, n in enumerate([10, 32, 8])}
    mx.save_safetensors(path, arrays, header)
    caches, metadata = load_prompt_cache(path, True, storage="f32")
    assert [probe(each, 1)[0] for each in caches] == pytest.approx([mean_visible(10), 5, 5])
    assert metadata == {"model": "mine"}


def altered(path, arrays=(), header=()):
    old_arrays, old_header = mx.load(path, return_metadata=True)
    mx.eval(old_arrays)
    mx.save_safetensors(path, old_arrays | dict(arrays), old_header | dict(header))


def cut(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-1])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut, "incomplete metadata"),
        (lambda path: mx.save_safetensors(path, {"weight": mx.ones(2)}), "lists no caches"),
        (lambda path: sw.Cache([sw.Layer(1, 1)]).new_sequence().save(path), "sinkwell's own"),
        (lambda path: altered(path, {"0.2": mx.array(3)}), "do not fit its offset"),
        (lambda path: altered(path, {"0.5": mx.array(1)}), "write index of 1"),
        (lambda path: altered(path, {"0.2": mx.array(2**62, mx.int64)}), "length"),
        (lambda path: altered(path, {"0.3": mx.array(9)}), "keep < max_size"),
        (lambda path: altered(path, {"0.1": mx.ones((1, 1, 3, 32))}), "not both"),
        (lambda path: altered(path, {"99999999999.0": mx.ones(1)}), "out of range"),
        (lambda path: altered(path, header={"1.0": "Unheard"}), "Unheard"),
        (lambda path: stock.save_prompt_cache(path, [stock.ChunkedKVCache(4)]), "ChunkedKVCache"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(path, damage, words):
    theirs = stock.RotatingKVCache(8, keep=2)
    probe(theirs, 20)
    stock.save_prompt_cache(path, [theirs])
    damage(path)
    with pytest.raises(sw.FormatError, match=words):
        load_prompt_cache(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, tmp_path, monkeypatch):
    cache = KVCache()
    probe(cache, 3)
    save_prompt_cache(path, [cache])
    probe(cache, 1)
    with pytest.raises(sw.ArgumentError, match="misread"):
        save_prompt_cache(path, [cache], {"a.b": "c"})

    def full_disk(name, *_):
        (tmp_path / name).write_bytes(b"half")
        raise RuntimeError("[write] Unable to write")

    monkeypatch.setattr(mx, "save_safetensors", full_disk)
    with pytest.raises(OSError, match="Unable to write"):
        save_prompt_cache(path, [cache])
    assert (load_prompt_cache(path)[0].offset, len(list(tmp_path.iterdir()))) == (3, 1)


@pytest.mark.parametrize("seed", range(4))
def test_trims_forks_and_files_in_any_order_leave_the_rule_as_it_is(path, seed):
    dice, cache, length = random.Random(seed), RotatingKVCache(8, 2, rewind=3), 0
    for _ in range(60):
        count, move = dice.choice([1, 1, 2, 3, 7, 70]), dice.randrange(5)
        if move == 0:
            expected = [mean_visible(length + i) for i in range(count)]
            assert probe(cache, count) == pytest.approx(expected)
            length += count
        elif move == 1:
            with suppress(sw.ArgumentError):
                length -= cache.trim(count)
        elif move == 2:
            cache = copy.deepcopy(cache)
        else:
            save_prompt_cache(path, [cache])
            (theirs,) = stock.load_prompt_cache(path)
            assert probe(theirs, 1) == pytest.approx([mean_visible(length)])
            (cache,) = load_prompt_cache(path, rewind=3) if move == 3 else [cache]
        assert cache.offset == length
