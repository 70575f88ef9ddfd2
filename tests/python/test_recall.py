"""`recall`. A value is 1 in the channel of its block, so an output shows which blocks were read."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import sinkwell as sw
from driver import attend, random_qkv
from reference import rotate

SINKS, WINDOW, BLOCKS, DIM = 3, 20, 60, 40
LENGTH = SINKS + 16 * BLOCKS + WINDOW


def layer_of(**changes):
    fields = {"value_dim": BLOCKS, "window": WINDOW, "sink_tokens": SINKS, "recall": 64}
    return sw.Layer(2, DIM, **fields | {"storage": "f32"} | changes)


def marked(seed=0):
    """The last query has exactly BLOCKS whole blocks behind its window."""
    q, k, _ = random_qkv(LENGTH, heads=6, dim=DIM, seed=seed)
    v = np.zeros((LENGTH, 2, BLOCKS), np.float32)
    v[SINKS:-WINDOW] = np.eye(BLOCKS).repeat(16, 0)[:, None]
    return q, k, v


def read_blocks(layer, q, k, v, head=0, **options):
    return np.flatnonzero(attend(q, k, v, layer, **options)[-1, 3 * head]).tolist()


def scores_of(layer, q, k, head, scale):
    """As docs/reference/recall.md defines them."""
    places = np.arange(SINKS, LENGTH - WINDOW)
    places, own = ((places - SINKS) % 16, WINDOW + 15) if layer.streaming else (places, LENGTH - 1)
    keys = rotate(layer.rope, k[SINKS:-WINDOW].astype(float), places)[:, head].reshape(-1, 16, DIM)
    queries = rotate(layer.rope, q[-1:].astype(float), [own])[0, 3 * head : 3 * head + 3] * scale
    variances = np.stack([keys.var(1)[:, c % 32 :: 32].mean(1) for c in range(DIM)], 1)
    return keys.mean(1) @ queries.sum(0) + 3 * np.sqrt(3 * variances @ (queries**2).sum(0))


@pytest.mark.parametrize("scale", [0.2, -0.2])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rope": sw.Rope(100)},
        {"rope": sw.Rope(100), "streaming": True},
        {"rope": sw.Rope(dims=16, interleaved=True, magnitude=2), "streaming": True},
    ],
)
def test_each_kv_head_reads_the_blocks_with_the_best_scores(changes, scale):
    layer, (q, k, v) = layer_of(**changes), marked()
    rng = np.random.default_rng(1)
    k[SINKS:-WINDOW] *= rng.uniform(0.5, 2, (BLOCKS, 2, DIM)).repeat(16, 0)
    k[SINKS:-WINDOW] += rng.normal(size=(BLOCKS, 2, DIM)).repeat(16, 0)
    for head in range(2):
        chosen = read_blocks(layer, q, k, v, head, scale=scale)
        assert chosen == sorted(scores_of(layer, q, k, head, scale).argsort()[-4:])


@pytest.mark.parametrize("size", [2.0**-40, 2.0**40])
def test_the_choice_does_not_depend_on_the_size_of_the_keys(size):
    q, k, v = marked()
    assert read_blocks(layer_of(), q / size, k * size, v) == read_blocks(layer_of(), q, k, v)


def test_of_blocks_that_match_alike_the_later_are_read():
    q, k, v = marked()
    assert read_blocks(layer_of(), q, k * 0, v) == [56, 57, 58, 59]


def test_ties_fill_the_places_that_better_blocks_leave():
    q, k, v = marked()
    q[:], k[:] = 1, -0.01
    k[SINKS + 16 : SINKS + 32], k[SINKS + 160 : SINKS + 320] = 0.01, 0
    assert read_blocks(layer_of(), q, k, v) == [1, 17, 18, 19]


def test_recall_is_rounded_up_to_blocks_and_the_block_at_the_edge_is_always_read():
    q, k, v = marked()
    q[:], k[:] = 1, 0
    k[SINKS + 16 : SINKS + 48] = 0.01
    assert read_blocks(layer_of(recall=17), q, k, v) == [1, 2]
    assert read_blocks(layer_of(recall=17), q[:-1], k[:-1], v[:-1]) == [1, 2, 59]


def test_a_block_that_is_not_read_is_unfelt():
    layer, (q, k, v) = layer_of(), marked()
    clean = attend(q, k, v, layer)[-1]
    unread = np.flatnonzero(~clean.any(0))
    k[SINKS + 16 * unread[0]] = np.nan
    v[SINKS + 16 * unread[1] + 5] = np.nan
    np.testing.assert_array_equal(attend(q, k, v, layer)[-1], clean)


def test_the_output_may_take_the_place_of_the_queries():
    layer = layer_of(value_dim=DIM)
    q, k, v = random_qkv(500, heads=14, dim=DIM)
    expected = attend(q, k, v, layer)
    np.testing.assert_array_equal(attend(q, k, v, layer, out=q), expected)


def fed(cache, sequence, q, k, v):
    with cache.step({sequence: len(q)}) as step:
        return sw.attention(step=step, layer=0, query=q, key=k, value=v)


def test_every_token_is_kept_so_it_can_be_read_and_rewound_to():
    cache, (q, k, v) = sw.Cache([layer_of()]), marked()
    sequence = cache.new_sequence()
    whole = fed(cache, sequence, q, k, v)
    np.testing.assert_array_equal(sequence.read(0)[1], k)
    # A head's summaries are a line, and for each of 4 blocks 48 means and 32 spreads in f16.
    page = 2 * (64 * (DIM + 64) * 4 + 64 + 4 * (48 + 32) * 2)
    assert cache.bytes_in_use == sw.peak_bytes([layer_of()], context=LENGTH) == 17 * page
    sequence.rewind(LENGTH - 300)
    np.testing.assert_array_equal(fed(cache, sequence, q[300:], k[300:], v[300:]), whole[300:])


def test_a_prefix_hit_has_the_same_bits_at_any_length():
    cache, (q, k, v) = sw.Cache([layer_of()]), marked()
    index, sequence = sw.PrefixIndex(cache), cache.new_sequence()
    whole = fed(cache, sequence, q, k, v)
    index.insert(sequence, range(LENGTH))
    q[555:], k[555:], v[555:] = (x[555:] for x in marked(seed=1))
    hit = index.lookup([*range(555), 0, 0])
    assert hit.length == 555
    expected = attend(q, k, v, layer_of())
    assert not np.array_equal(expected, whole)
    np.testing.assert_array_equal(fed(cache, hit, q[555:], k[555:], v[555:]), expected[555:])


@pytest.mark.parametrize(("recall", "version"), [(None, "1"), (64, "2")])
def test_only_a_file_with_recall_needs_format_2(recall, version):
    layer = layer_of(recall=recall)
    data = sw.Cache([layer]).new_sequence().to_bytes()
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    assert (metadata["version"], "recall" in metadata["layers"]) == (version, bool(recall))
    assert sw.inspect_saved(data).layers[0] == layer == pickle.loads(pickle.dumps(layer))
    with pytest.raises(sw.FormatError, match=r"has recall \w+, and the cache's has 32"):
        sw.Cache([layer_of(recall=32)]).load(data)


def test_a_kept_file_of_format_2_goes_on():
    """It has 100 keys of 0 and values of 1, but for a key of 9 and a value of 5 at position 10."""
    layer = sw.Layer(1, 2, window=4, sink_tokens=1, recall=16)
    cache = sw.Cache([layer])
    sequence = cache.load(Path(__file__).parents[1] / "fixtures/format2/recall.safetensors")
    ones = np.ones((1, 1, 2), np.float32)
    assert fed(cache, sequence, 9 * ones, 0 * ones, ones).tolist() == [[[5, 5]]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: layer_of(window=None), "recall needs a window"),
        (lambda: layer_of(recall=0), "recall is 0, but must be from 1 to 65536"),
        (lambda: layer_of(recall=65537), "from 1 to 65536"),
        (lambda: sw.mask(layer_of(), [0], [0]), "depends on its queries and keys"),
        (lambda: sw.Cache([layer_of(), layer_of(recall=None, shares=0)]), "the two differ"),
        (
            lambda: attend(*marked(), layer_of(), select=np.zeros((LENGTH, 1, 1), int)),
            "has recall, which chooses for itself",
        ),
    ],
)
def test_what_recall_cannot_do_is_refused(call, words):
    with pytest.raises(sw.ArgumentError, match=words):
        call()
