import gc

import numpy as np
import pytest

import sinkwell as sw

LAYER = sw.Layer(1, 1, window=8, storage="f32")


def grow(cache, sequence, length):
    """Returns the mean position that the last token sees."""
    positions = np.arange(sequence.length, length, dtype=np.float32).reshape(-1, 1, 1)
    with cache.step({sequence: len(positions)}) as step:
        zero = 0 * positions
        return sw.attention(step=step, layer=0, query=zero, key=zero, value=positions)[-1].item()


def test_an_edit_goes_on_from_the_checkpoint_or_the_reserve_before_it():
    cache = sw.Cache([sw.Layer(1, 1, window=512, storage="f32")], rewind=64)
    index, tokens = sw.PrefixIndex(cache), np.arange(4000)
    sequence = index.lookup(tokens, namespace="mine")
    assert index.mark(sequence, 300)
    grow(cache, sequence, 4000)
    assert index.insert(sequence, tokens, namespace="mine")
    sequence.free()
    for edit, reused in ((3950, 3950), (3900, 3072), (900, 300)):
        hit = index.lookup([*range(edit), -1, -1], namespace="mine")
        assert hit.length == reused
        assert grow(cache, hit, edit + 1) == pytest.approx(edit - 255.5)
    assert index.lookup(tokens).length == 0
    stats = index.stats()
    assert (stats["lookups"], stats["hits"], stats["hit_tokens"]) == (5, 3, 7322)
    assert (stats["checkpoints"], stats["evictions"]) == (5, 0)
    assert stats["idle_bytes"] == stats["bytes"] > 0
    hit = index.lookup(tokens, namespace="mine")
    assert index.stats()["idle_bytes"] == stats["bytes"] - cache.bytes_in_use


def with_room(tokens):
    layers = [sw.Layer(1, 1, storage="f32")]
    probe = sw.Cache(layers)
    cache = sw.Cache(layers, max_bytes=probe.bytes_needed({probe.new_sequence(): tokens}))
    return cache, sw.PrefixIndex(cache), cache.new_sequence()


def test_a_prefix_is_found_while_its_sequence_fills_the_cache():
    cache, index, sequence = with_room(1024)
    index.mark(sequence, 640)
    grow(cache, sequence, 680)
    index.insert(sequence, range(680))
    grow(cache, sequence, 1010)
    assert [index.lookup(range(n + 1)).length for n in (640, 680)] == [640, 680]


def test_a_step_that_needs_one_more_page_takes_the_last_of_an_entry():
    cache, index, sequence = with_room(10_000)
    grow(cache, sequence, 10_000)
    index.insert(sequence, range(10_000))
    sequence.free()
    grow(cache, cache.new_sequence(), 64)
    hit = index.lookup(range(10_000))
    assert hit.length == 156 * 64
    assert grow(cache, hit, 10_001) == pytest.approx(5000)


def test_a_state_comes_back_as_it_was_given():
    cache = sw.Cache([LAYER])
    index, sequence = sw.PrefixIndex(cache, stateful=True), cache.new_sequence()
    grow(cache, sequence, 3)
    state = np.array([1.5, 2.5])
    index.insert(sequence, [7, 8, 9], state=state)
    state[:] = 0
    hit, found = index.lookup([7, 8, 9, 10], return_state=True)
    assert (hit.length, np.frombuffer(found).tolist()) == (3, [1.5, 2.5])
    assert index.lookup([7, 8, 9], return_state=True)[1] == b""


def test_bad_calls_are_refused_by_name():
    cache = sw.Cache([LAYER])
    index, sequence = sw.PrefixIndex(cache), cache.new_sequence()
    for call, words in [
        (lambda: sw.PrefixIndex(sw.Cache([LAYER]), interval=0), "interval is 0"),
        (lambda: sw.PrefixIndex(None), "must be a Cache"),
        (lambda: index.lookup("text"), "must be an integer"),
        (lambda: index.lookup([[1, 2]]), "must be an integer"),
        (lambda: index.lookup([1], namespace=1), "namespace is 1"),
        (lambda: index.insert(sequence, [1]), "committed only 0"),
        (lambda: index.insert(sequence, [], state=b""), "not stateful"),
        (lambda: index.mark(sequence, -1), "length is -1"),
        (lambda: index.mark(sw.Cache([LAYER]).new_sequence(), 1), "another cache"),
    ]:
        with pytest.raises(sw.ArgumentError, match=words):
            call()
    with cache.step({sequence: 1}) as step:
        with pytest.raises(sw.StateError, match="open step"):
            index.insert(sequence, [])
        step.abort()


def test_a_hit_outlives_its_index():
    cache = sw.Cache([LAYER])
    index, sequence = sw.PrefixIndex(cache, interval=4), cache.new_sequence()
    grow(cache, sequence, 20)
    index.insert(sequence, range(20))
    hit = index.lookup(range(30))
    grow(cache, hit, 25)
    del index, sequence
    gc.collect()
    assert grow(cache, hit, 30) == pytest.approx(25.5)
    assert sw.PrefixIndex(cache).stats()["checkpoints"] == 0
