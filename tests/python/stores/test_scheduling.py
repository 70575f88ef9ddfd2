import gc
import re
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest

import sinkwell as sw
from stored_texts import FULL, WINDOW, DictStore, Engine, afresh, fill, text

PAGE = sw.peak_bytes([FULL], context=64, max_forward=64)


def test_match_and_bytes_needed_foretell_a_lookup_and_change_nothing():
    fill(store := DictStore(), tokens := text(300))
    engine = Engine([FULL], store)
    index, before = engine.index, engine.index.stats()
    store.calls.clear()
    assert (index.match(tokens), index.bytes_needed(tokens)) == (299, 5 * PAGE)
    assert (index.match(tokens, in_memory=True), index.bytes_needed(tokens, in_memory=True)) == (
        0,
        0,
    )
    assert (index.stats(), set(store.calls)) == (before, {"has"})
    hit = index.lookup(tokens)
    assert (engine.cache.bytes_in_use, index.bytes_needed(tokens)) == (5 * PAGE, 0)
    hit.rewind(200)
    assert index.bytes_needed(tokens) == 3 * PAGE


def test_match_does_not_save_a_prefix_from_eviction():
    engine, texts = Engine(cache={"max_bytes": 4 * PAGE}), [text(128, seed) for seed in range(3)]
    engine.read(texts[0])
    engine.read(texts[1])
    assert engine.index.match(texts[0]) == 127
    engine.read(texts[2])
    assert [engine.index.match(each) for each in texts] == [0, 127, 127]


@pytest.mark.parametrize("layers", [[FULL], [WINDOW, FULL]])
@pytest.mark.parametrize("limit", ["cache", "index"])
def test_a_pinned_prefix_stays_until_it_is_released(layers, limit):
    room = {"max_bytes": 2 * sw.peak_bytes(layers, context=320, max_forward=320)}
    engine = Engine(layers, **({"cache": room} if limit == "cache" else room))
    engine.read(tokens := text(300), [200])

    def crowd():
        for seed in range(1, 6):
            engine.read(text(300, seed))
        assert engine.index.stats()["bytes"] <= room["max_bytes"]
        return engine.index.match([*tokens[:200], -1])

    with engine.index.pin(tokens[:200]) as pin, engine.index.pin(tokens[:200]):
        assert pin.length == crowd() == 200
        engine.index.clear()
        pin.release()
        assert (pin.length, crowd(), engine.read(tokens)) == (0, 200, 200)
        assert engine.cache.bytes_in_use > 0
    assert (crowd(), engine.cache.bytes_in_use) == (0, 0)
    engine.assert_no_leak()


def test_pins_leave_no_room_in_the_index_for_a_new_text():
    engine = Engine(max_bytes=2 * PAGE)
    engine.read(text(128))
    with engine.index.pin(text(128)):
        engine.feed(sequence := engine.cache.new_sequence(), other := text(128, 1))
        assert not engine.index.insert(sequence, other)
        assert engine.index.stats()["bytes"] == 2 * PAGE


def test_a_pin_loads_from_a_store_keeps_its_state_and_may_outlive_the_index():
    engine = Engine([WINDOW], store := DictStore(), stateful=True)
    engine.feed(sequence := engine.cache.new_sequence(), tokens := text(300))
    engine.index.insert(sequence, tokens, state=b"state")
    assert engine.index.flush()
    later = Engine([WINDOW], store, stateful=True)
    assert later.index.pin(text(9, 1)).length == 0
    pin = later.index.pin(tokens)
    later.index.clear()
    assert later.index.lookup([*tokens, 1], return_state=True, in_memory=True)[1] == b"state"
    del later.index
    gc.collect()
    assert (pin.length, later.cache.bytes_in_use > 0) == (300, True)
    del pin
    assert later.cache.bytes_in_use == 0


def test_prefetch_returns_at_once_and_texts_that_begin_alike_load_that_once():
    texts, opens = [text(320, 0, seed) for seed in range(1, 9)], threading.Event()
    fill(store := DictStore(), *texts)
    real, store.get = store.get, lambda key: opens.wait(30) and real(key)
    engine = Engine([FULL], store, timeout=60)
    fetches = [engine.index.prefetch(each) for each in texts]
    assert not any(fetch.done() for fetch in fetches)
    assert engine.index.lookup(texts[0], in_memory=True).length == 0
    opens.set()
    assert [fetch.result(60) for fetch in fetches] == [639] * 8
    assert store.calls.count("get") == engine.index.stats()["idle_bytes"] // PAGE == 5 + 8 * 5
    assert (engine.cache.bytes_in_use, engine.read(texts[3])) == (0, 639)


@pytest.mark.parametrize("is_evicted", [False, True])
@pytest.mark.parametrize(
    "layers", [[FULL], [WINDOW, FULL], [sw.Layer(2, 64, window=9, storage="int4")]]
)
def test_a_swapped_sequence_takes_no_room_and_goes_on_with_the_same_bits(layers, is_evicted):
    engine, tokens = Engine(layers, cache={"rewind": 40}), text(400)
    engine.feed(sequence := engine.index.lookup(tokens), tokens[:333])
    before = sequence.to_bytes(), sequence.rewindable, engine.cache.bytes_in_use
    swapped = engine.index.swap_out(sequence, tokens)
    assert (swapped.length, swapped.bytes_needed, engine.cache.bytes_in_use) == (333, before[2], 0)
    if is_evicted:
        engine.assert_no_leak()
    back = engine.index.swap_in(swapped)
    assert (back.to_bytes(), back.rewindable, engine.cache.bytes_in_use) == before
    assert engine.feed(back, tokens) == afresh(layers, tokens)


@pytest.mark.parametrize("stateful", [False, True])
def test_swapped_sequences_share_their_beginning_on_the_host_and_back_in_the_cache(stateful):
    engine, system = Engine(stateful=stateful), text(6400)
    engine.feed(first := engine.cache.new_sequence(), system)
    engine.index.insert(first, system, state=b"" if stateful else None)
    swapped = []
    tracemalloc.start()
    for i in range(10):
        engine.feed(sequence := engine.index.lookup([*system, i]), [*system, i])
        swapped.append(engine.index.swap_out(sequence, [*system, i]))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 100 * PAGE < held < 150 * PAGE
    assert swapped[0].bytes_needed == PAGE
    back = [engine.index.swap_in(each) for each in swapped]
    assert (back[0].length, engine.cache.bytes_in_use) == (6401, 110 * PAGE)


def test_a_refused_swap_loses_nothing():
    engine, tokens = Engine(cache={"max_bytes": 3 * PAGE}), text(150)
    engine.read(tokens[:100])
    engine.feed(sequence := engine.index.lookup(tokens), tokens[:149])
    for given, words in (tokens[:148], "has 149"), (text(150, 1), "token 0 is"):
        with pytest.raises(sw.ArgumentError, match=f"swap_out: .*{words}"):
            engine.index.swap_out(sequence, given)
    with pytest.raises(sw.ArgumentError, match="another cache"):
        Engine().index.swap_out(sequence, tokens)
    swapped = engine.index.swap_out(sequence, tokens)
    engine.feed(other := engine.cache.new_sequence(), text(100, 1))
    with pytest.raises(sw.CapacityError, match="swap_in") as refusal:
        engine.index.swap_in(swapped)
    assert refusal.value.shortfall == 2 * PAGE
    with pytest.raises(sw.ArgumentError, match="this index's swap_out"):
        Engine().index.swap_in(swapped)
    other.free()
    assert engine.feed(engine.index.swap_in(swapped), tokens) == afresh([FULL], tokens)


def test_an_empty_sequence_can_be_swapped():
    engine = Engine([WINDOW, FULL])
    back = engine.index.swap_in(engine.index.swap_out(engine.cache.new_sequence(), []))
    assert engine.feed(back, [1, 2]) == afresh([WINDOW, FULL], [1, 2])


def test_the_example_swaps_and_its_second_run_starts_from_the_store(tmp_path):
    line = [sys.executable, Path(__file__).parents[3] / "examples" / "batching.py", tmp_path]
    first, second = (subprocess.check_output(line, text=True, timeout=120) for _ in range(2))
    assert re.search("'swaps': [1-9].*gets alone", first, re.DOTALL)
    assert re.search("and [1-9][0-9]* prefixes from the store.*gets alone", second, re.DOTALL)
