"""Calls that no recording has. Keys are 0 and a value is its slot, so an output is a mean."""

import pytest
import torch

import sinkwell as sw
from vllm_replay import UNSCALED, scales, step_of

BLOCK = 64


class Layer:
    """Has three blocks, of which the last two are full."""

    def __init__(self, host, kind, **options):
        self.host = host
        self.attention = getattr(host.layers, kind)(1, 16, 1.0, **options)
        self.cache = torch.full((3, 1, BLOCK, 32), torch.nan)
        self.store(range(BLOCK, 3 * BLOCK))

    def store(self, slots, numbers=None):
        values = torch.tensor(numbers or slots).float()[:, None, None].repeat(1, 1, 16)
        slots = torch.tensor(slots)
        self.attention.do_kv_cache_update(UNSCALED, values * 0, values, self.cache, slots)

    def run(self, step, tokens):
        query, out = torch.zeros(tokens, 1, 16), torch.full((tokens, 1, 16), -1.0)
        self.attention.forward(UNSCALED, query, None, None, self.cache, step, out)
        return out[:, 0, 0].tolist()

    def means(self, offsets, lengths, table, causal=True):
        return self.run(step_of(self.host, offsets, lengths, table, causal), offsets[-1])

    def bytes(self):
        return self.cache.numpy().tobytes()


@pytest.fixture(params=["PackedAttention", "PlainAttention"])
def make(request, host):
    return lambda **options: Layer(host, request.param, **options)


def test_the_padding_of_a_graph_stores_nothing_and_reads_nothing(make, host):
    layer = make()
    layer.store([64, -1, -1], [66, 1000, 1000, 1000])
    step = step_of(host, [0, 1, 2, 2, 2], [3, 1, 0, 0], [[1], [2], [0], [0]])
    assert layer.run(step, 4)[:2] == pytest.approx([(66 + 65 + 66) / 3, 128])


def test_a_padded_request_may_have_a_query_and_no_keys(make):
    assert make().means([0, 1, 2], [2, 0], [[1], [0]]) == [64.5, 0]


def test_a_step_is_read_anew_when_its_buffers_change_in_place(make, host):
    layer, step = make(), step_of(host, [0, 1], [3], [[1, 2]])
    assert layer.run(step, 1) == layer.run(step, 1) == [65]
    step.block_table[0, 0] = 2
    assert layer.run(step, 1) == [129]
    step.seq_lens += 2
    assert layer.run(step, 1) == [130]
    step.query_start_loc[1] = 2
    assert layer.run(step, 2) == [129.5, 130]


def test_layers_with_different_windows_take_turns_in_one_step(make, host):
    layers, step = [make(sliding_window=w) for w in (None, 2, 4)], step_of(host, [0, 1], [9], [[1]])
    assert [layer.run(step, 1) for layer in layers * 2] == [[68], [71.5], [70.5]] * 2


def test_a_block_that_has_left_the_window_is_not_read(make):
    assert make(sliding_window=3).means([0, 1], [BLOCK + 3], [[0, 2]]) == [129]


def test_cross_attention_sees_all_keys_even_with_more_queries_than_keys(make):
    assert make().means([0, 3, 4], [2, 5], [[1], [2]], causal=False) == [64.5] * 3 + [130]


def test_a_window_that_is_not_causal_reaches_as_far_both_ways(make):
    assert make(sliding_window=2).means([0, 4], [4], [[1]], causal=False) == [64.5, 65, 66, 66.5]


@pytest.mark.parametrize("slot", [3 * BLOCK, -2])
def test_a_slot_outside_the_cache_is_refused_before_any_write(make, slot):
    layer = make()
    before = layer.bytes()
    with pytest.raises(sw.ArgumentError, match=str(slot)):
        layer.store([0, slot])
    assert layer.bytes() == before


@pytest.mark.parametrize(
    ("offsets", "lengths", "table"),
    [
        ([0, 1], [1], [[3]]),
        ([0, 1], [1], [[-1]]),
        ([0, 1], [BLOCK + 1], [[1]]),
        ([0, 2, 1], [2, 2], [[1], [1]]),
        ([0, 1, 2], [2, 2], [[1]]),
    ],
)
def test_numbers_that_lead_outside_are_refused_and_the_next_call_is_right(
    make, offsets, lengths, table
):
    layer = make()
    with pytest.raises(sw.ArgumentError):
        layer.means(offsets, lengths, table)
    assert layer.means([0, 1], [1], [[1]]) == [64]


def test_a_run_that_only_measures_memory_gives_zeros(make):
    assert make().run(None, 2) == [0, 0]


def test_fp8_in_the_usual_layout_takes_the_scales_of_the_checkpoint(host):
    attention = host.layers.PlainAttention(1, 16, 1.0, kv_cache_dtype="fp8")
    scaled = scales(value=8.0)
    cache, value = torch.zeros(1, 1, 16, 32, dtype=torch.uint8), torch.full((1, 1, 16), 1024.0)
    out = torch.empty_like(value)
    attention.do_kv_cache_update(scaled, value * 0, value, cache, torch.tensor([0]))
    attention.forward(scaled, value, None, None, cache, step_of(host, [0, 1], [1], [[0]]), out)
    assert cache.view(torch.float8_e4m3fn)[0, 0, 0, 16].item() == 128
    assert torch.equal(out, value)
