from dataclasses import replace

import pytest

import sinkwell as sw
from driver import random_qkv

LAYER = sw.Layer(2, 16, window=128, sink_tokens=4)
PAGE = 64 * 2 * (16 + 16) * 2


def test_a_cache_of_the_stated_size_takes_a_whole_stream():
    budget = sw.peak_bytes([LAYER, None], context=10**6, max_forward=61, rewind=4)
    assert budget == 5 * PAGE
    assert sw.longest_forward([LAYER, None], budget, context=10**6, rewind=4) == 61
    cache = sw.Cache([LAYER, None], rewind=4, max_bytes=budget)
    sequence = cache.new_sequence()
    assert cache.longest_forward({sequence: 10**6}) == 61
    q, k, v = random_qkv(61, dim=16)
    most = 0
    for _ in range(70):
        with cache.step({sequence: 61}) as step:
            sw.attention(step=step, layer=0, query=q, key=k, value=v)
            most = max(most, cache.bytes_in_use)
    assert most == budget


def test_layers_are_split_by_weight_and_stay_with_the_keys_they_share():
    assert sw.split_layers([LAYER] * 6, [2, 1]) == [range(4), range(4, 6)]
    shared = [LAYER] * 4 + [replace(LAYER, shares=3)] * 2
    assert sw.split_layers(shared, [2, 1]) == [range(3), range(3, 6)]


@pytest.mark.parametrize(
    "call",
    [
        lambda: sw.peak_bytes(LAYER, context=1),
        lambda: sw.peak_bytes([LAYER], context=1e6),
        lambda: sw.peak_bytes([LAYER], context=1, sequences=0),
        lambda: sw.longest_forward([LAYER], None, context=1),
        lambda: sw.split_layers([LAYER], 2),
        lambda: sw.split_layers([LAYER], [1, 1]),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(sw.ArgumentError):
        call()
