import gc
import random
from dataclasses import replace

import pytest

import sinkwell as sw
from driver import python
from stored_texts import FULL, WINDOW, DictStore, Engine, afresh, fill, text

pytestmark = pytest.mark.filterwarnings("error")

ROPE = sw.Rope(10_000.0)
MODELS = {
    "full": [FULL, FULL],
    "streaming": [replace(WINDOW, rope=ROPE, streaming=True)],
    "mixed": [WINDOW, None, FULL, replace(WINDOW, shares=0), replace(FULL, chunk=48), WINDOW],
    "long sinks": [replace(WINDOW, sink_tokens=70, window=1), replace(FULL, sink_tokens=3)],
    "quantised": [
        sw.Layer(2, 128, window=30, storage="int4", rope=ROPE),
        sw.Layer(2, 80, storage=("fp8", "int8")),
    ],
    "recall": [replace(WINDOW, recall=32)],
}


def test_another_cache_goes_on_from_all_but_the_last_token(store):
    fill(store, tokens := text(300), layers=[WINDOW, FULL])
    later = Engine([WINDOW, FULL], store)
    assert later.read(tokens) == 299
    assert later.count("hits") == 1
    assert Engine([WINDOW, FULL], store).read([*tokens, 5, 6]) == 300
    later.assert_no_leak()


def test_full_attention_is_found_up_to_the_last_whole_page_in_common(store):
    fill(store, tokens := text(500))
    assert Engine([FULL], store).read([*tokens[:200], -1, -1]) == 192


def test_a_window_is_found_at_marks_and_intervals():
    fill(store := DictStore(), tokens := text(900), layers=[WINDOW], marks=[150], interval=400)
    for common, found in (850, 800), (799, 400), (399, 150), (149, 4), (3, 0):
        reader = Engine([WINDOW], store)
        assert reader.index.match([*tokens[:common], -1]) == found
        assert reader.index.lookup([*tokens[:common], -1]).length == found


@pytest.mark.parametrize("length", [1023, 1024, 1025, 2048, 2049, 5000])
@pytest.mark.parametrize("known", [0, 900, 1000])
def test_a_checkpoint_is_found_however_far_it_lies_beyond_what_memory_has(length, known):
    fill(store := DictStore(), tokens := text(length), layers=[WINDOW], interval=None)
    reader = Engine([WINDOW], store, interval=None)
    reader.read(tokens[: known + 1])
    assert reader.index.lookup([*tokens, *text(2000)]).length == length


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", MODELS)
def test_random_texts_of_a_fleet_have_the_bits_of_computing_afresh(model, seed):
    rng, store, layers = random.Random(seed), DictStore(), MODELS[model]
    room = sw.peak_bytes(layers, context=1000, max_forward=1000, rewind=70)
    texts, hits = [text(200)], 0

    def start():
        cache = {"rewind": rng.choice([0, 5, 70]), "max_bytes": rng.choice([None, room])}
        return Engine(layers, store, cache=cache, interval=rng.choice([None, 64, 150]))

    fleet = [start(), start()]
    for _ in range(40):
        engine, old = rng.choice(fleet), rng.choice(texts)
        head = old[: rng.choice([len(old), rng.randrange(len(old))])]
        tokens = (head + text(rng.choice([0, 1, 30, 130]), rng.randrange(9)))[:900] or [1]
        settled = [each.index.flush() for each in fleet]
        expected = engine.index.match(tokens)
        assert engine.read(tokens, [rng.randrange(len(tokens))]) == expected, settled
        texts.append(tokens)
        if rng.random() < 0.25:
            hits += engine.count("hits")
            engine.assert_no_leak()
            fleet[fleet.index(engine)] = start()
    assert hits > 2


def test_a_thousand_conversations_store_their_system_prompt_once():
    store, system = DictStore(), text(640)
    engine = Engine([FULL], store)
    for i in range(1000):
        sequence = engine.index.lookup(tokens := [*system, i, i])
        engine.feed(sequence, tokens)
        engine.index.insert(sequence, tokens)
    assert engine.index.flush()
    # Ten pages, and for each its two tokens, its checkpoint and the sign of that.
    assert store.calls.count("put") == len(store.entries) == 10 + 3 * 1000


def test_a_load_reads_only_the_pages_that_memory_lacks():
    fill(store := DictStore(), first := text(320, 0, 1), second := text(320, 0, 2))
    engine = Engine([FULL], store)
    held = [engine.index.lookup(first)]
    page = engine.cache.bytes_in_use // 10
    store.calls.clear()
    assert engine.index.bytes_needed(second) == 5 * page
    held.append(engine.index.lookup(second))
    assert (store.calls.count("get"), engine.cache.bytes_in_use) == (5, 15 * page)
    assert engine.feed(held[1], second) == afresh([FULL], second)


def test_a_miss_asks_once_and_a_hit_in_memory_not_at_all():
    engine = fill(store := DictStore(), tokens := text(300))
    store.calls.clear()
    assert engine.index.lookup(tokens).length == 299
    assert store.calls == []
    assert engine.index.lookup(text(100_000, 1)).length == 0
    assert store.calls == ["has"]
    assert store.asked < 20


@pytest.mark.parametrize(
    "other",
    [
        replace(WINDOW, window=101),
        replace(WINDOW, storage="bf16"),
        replace(WINDOW, rope=ROPE),
        replace(WINDOW, sink_tokens=5),
    ],
)
def test_other_layers_find_nothing(other):
    fill(store := DictStore(), tokens := text(80), layers=[WINDOW])
    assert Engine([other], store).read(tokens) == 0


def test_another_namespace_or_first_token_finds_nothing():
    fill(store := DictStore(), tokens := text(300))
    assert Engine([FULL], store).read(tokens, namespace="theirs") == 0
    assert Engine([FULL], store).read([-1, *tokens[1:]]) == 0
    assert Engine([FULL], store).read(tokens, namespace="theirs") == 299


@pytest.mark.parametrize("layers", [[WINDOW], [None]])
def test_a_state_comes_back_with_its_own_length_only(store, layers):
    tokens, engine = text(300), Engine(layers, store, stateful=True)
    sequence = engine.index.lookup(tokens)
    for length in 130, 300:
        engine.feed(sequence, tokens[:length])
        engine.index.insert(sequence, tokens[:length], state=b"at %d" % length)
    assert engine.index.flush()
    for given, length in ([*tokens, 1], 300), (tokens, 130):
        later = Engine(layers, store, stateful=True)
        hit, state = later.index.lookup(given, return_state=True)
        assert (hit.length, state) == (length, b"at %d" % length)
        assert later.feed(hit, given) == afresh(layers, given)
    assert Engine(layers, store).index.match(tokens) == 0


def test_a_later_store_adds_to_an_earlier_one_which_then_has_it_too():
    near, far, tokens = DictStore(), DictStore(), text(640)
    fill(near, tokens[:256])
    fill(far, tokens)
    far.calls.clear()
    engine = Engine([FULL], near, far)
    assert engine.index.lookup(tokens).length == 639
    assert far.calls.count("get") == 6
    assert engine.index.flush()
    assert Engine([FULL], near).read(tokens) == 639


def test_what_the_cache_has_evicted_comes_back(store):
    room = sw.peak_bytes([FULL], context=320, max_forward=320)
    engine = Engine([FULL], store, cache={"max_bytes": room})
    for found in 0, 299:
        for seed in range(3):
            assert engine.read(text(300, seed)) == found
            assert engine.index.flush()


def test_a_prefix_without_room_is_a_miss_and_no_error():
    fill(store := DictStore(), tokens := text(640))
    for options in {"cache": {"max_bytes": 20_000}}, {"max_bytes": 20_000}:
        engine = Engine([FULL], store, **options)
        assert engine.index.match(tokens) == engine.index.lookup(tokens).length == 0
        assert engine.count("errors") == 0


def test_a_page_that_steps_append_to_in_place_is_written_once_they_have_left_it():
    room = sw.peak_bytes([FULL], context=64, max_forward=64)
    engine, tokens = Engine([FULL], store := DictStore(), cache={"max_bytes": room}), text(64)
    engine.feed(sequence := engine.cache.new_sequence(), tokens[:11])
    engine.index.insert(sequence, tokens[:11])
    for length in range(12, 64):
        engine.feed(sequence, tokens[:length])
    assert engine.index.flush()
    assert Engine([FULL], store).read([*tokens[:11], -1]) == 11


def test_writes_outlive_their_index_and_the_cache_can_have_a_new_one():
    engine = Engine([FULL], store := DictStore())
    gc.disable()
    try:
        engine.read(tokens := text(3000))
        del engine.index
        engine.index = sw.PrefixIndex(engine.cache, stores=[store])
    finally:
        gc.enable()
    assert engine.read(tokens) == 2999
    assert engine.count("hits") == 1


def test_a_process_writes_what_is_queued_before_it_exits(tmp_path):
    python(f"""
        import sinkwell as sw, stored_texts as s
        s.Engine([s.FULL], sw.DiskStore({str(tmp_path)!r})).read(s.text(3000))
    """)
    assert Engine([FULL], sw.DiskStore(tmp_path)).read(text(3000)) == 2999


def test_a_child_that_is_forked_during_writes_can_use_the_index(tmp_path):
    python(f"""
        import os, signal, warnings, sinkwell as sw, stored_texts as s
        warnings.simplefilter("ignore", DeprecationWarning)
        engine = s.Engine([s.FULL], sw.DiskStore({str(tmp_path)!r}))
        for seed in range(10):
            engine.read(s.text(1500, seed))
            if os.fork() == 0:
                signal.alarm(60)
                engine.read(s.text(200, 100 + seed))
                is_written = engine.index.flush()
                engine.index.clear()
                os._exit(not is_written)
            assert os.wait()[1] == 0
    """)
    assert Engine([FULL], sw.DiskStore(tmp_path)).read(text(200, 109)) == 199
