"""Spans, `store` and `read` through the binding. The C++ cases check their arithmetic."""

import numpy as np
import pytest
import torch

import sinkwell as sw


def positions_as_values(first, count):
    return np.arange(first, first + count, dtype=np.float32).reshape(-1, 1, 1)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_spans_belong_to_their_sequence_and_a_layer_can_stay_causal(convert):
    cache = sw.Cache([sw.Layer(1, 1, storage="f32")] * 2)
    a, b = cache.new_sequence(), cache.new_sequence()
    value = convert(np.concatenate([positions_as_values(0, 3), positions_as_values(0, 4)]))
    call = {"query": value * 0, "key": value * 0, "value": value, "out": value * 0}
    with cache.step({a: 3, b: 4}, spans={b: [(1, 4)]}) as step:
        out = sw.attention(step=step, layer=0, **call)
        assert out.flatten().tolist() == [0, 0.5, 1, 0, 1.5, 1.5, 1.5]
        out = sw.attention(step=step, layer=1, spans=False, **call)
        assert out.flatten().tolist() == [0, 0.5, 1, 0, 0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("spans", "words"),
    [
        ((1, 3), "a first position and an end"),
        ([(1, 2, 3)], "a first position and an end"),
        ([range(1, 3)], "a first position and an end"),
        ([(1, 2.5)], "integer"),
        ([(1, 5)], "positions from 0 up to 4"),
        (None, "a list of spans"),
    ],
)
def test_bad_spans_are_refused(spans, words):
    cache = sw.Cache([sw.Layer(1, 1)])
    a, b = cache.new_sequence(), cache.new_sequence()
    with pytest.raises(sw.ArgumentError, match=words):
        cache.step({a: 4}, spans={a: spans})
    with pytest.raises(sw.ArgumentError, match="not in tokens"):
        cache.step({a: 4}, spans={b: [(0, 2)]})
    with pytest.raises(sw.ArgumentError, match="a dict from sequences"):
        cache.step({a: 4}, spans=[(0, 2)])
    assert cache.bytes_in_use == 0


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_read_gives_what_store_took_and_the_next_query_sees(convert):
    cache = sw.Cache([sw.Layer(2, 3, value_dim=5, window=4, sink_tokens=1, storage="f32")])
    a = cache.new_sequence()
    assert [part.shape for part in a.read(0)] == [(0,), (0, 2, 3), (0, 2, 5)]
    random = np.random.default_rng(0)
    key, value = (random.standard_normal((200, 2, dim), np.float32) for dim in (3, 5))
    with cache.step({a: 200}) as step:
        with pytest.raises(sw.ArgumentError, match="store: value is missing"):
            step.store(0, key=convert(key))
        step.store(0, key=convert(key), value=convert(value))
    positions, keys, values = a.read(0)
    a.free()
    assert positions.tolist() == [0, 197, 198, 199]
    assert keys.dtype == values.dtype == np.float32
    assert np.array_equal(keys, key[positions])
    assert np.array_equal(values, value[positions])
