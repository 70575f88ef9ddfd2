"""A store can only ever cause a miss. `Engine.read` checks the bits."""

import os
import random
import threading
import time
import warnings
import zlib
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sinkwell as sw
from driver import python
from stored_texts import FULL, WINDOW, DictStore, Engine, fill, one_warning, text

TOKENS = text(400)


def flipped(entry, rng):
    place = rng.randrange(len(entry))
    return entry[:place] + bytes([entry[place] ^ 1 << rng.randrange(8)]) + entry[place + 1 :]


DAMAGE = {
    "a flipped bit": flipped,
    "cut short": lambda entry, rng: entry[: rng.randrange(len(entry))],
    "empty": lambda entry, rng: b"",
    "zeros": lambda entry, rng: bytes(len(entry)),
    "too long": lambda entry, rng: entry + b"\0",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_page_shortens_the_hit_and_the_next_insert_replaces_it(damage):
    fill(store := DictStore(), TOKENS)
    pages = [key for key, entry in store.entries.items() if len(entry) > 1000]
    for place, key in enumerate(pages):
        whole = store.entries[key]
        store.entries[key] = DAMAGE[damage](whole, random.Random(place))
        engine = Engine([FULL], store)
        with one_warning("damaged"):
            assert engine.read(TOKENS) == 64 * place
        assert engine.count("errors") == 1
        assert engine.index.flush()
        assert store.entries[key] == whole
        engine.assert_no_leak()


FUZZED_LAYERS = [WINDOW, sw.Layer(2, 64, window=20, recall=16, storage=("int4", "fp8"))]
EDITS = st.tuples(
    st.integers(0, 99), st.integers(0, 20_000), st.integers(0, 3), st.binary(max_size=40)
)


@settings(
    max_examples=int(os.environ.get("SINKWELL_TEST_STORE_EDITS", 100)),
    deadline=None,
    derandomize=True,
)
@given(st.lists(EDITS, max_size=6), st.booleans())
def test_any_edits_cause_a_miss_at_most_and_with_forged_checksums_no_crash(edits, is_forged):
    fill(store := DictStore(), tokens := TOKENS[:200], layers=FUZZED_LAYERS, marks=[70])
    keys = sorted(store.entries)
    for which, place, kind, data in edits:
        key = keys[which % len(keys)]
        entry = store.entries.pop(key, b"")
        place %= len(entry) + 1
        rest = [entry[place + len(data) :], entry[place:], b"", None][kind]
        if rest is not None:
            entry = entry[:place] + data + rest
            forged = entry[:-4] + zlib.crc32(entry[:-4]).to_bytes(4, "little")
            store.entries[key] = forged if is_forged else entry
    engine = Engine(FUZZED_LAYERS, store)
    with warnings.catch_warnings(action="ignore"):
        if is_forged:
            engine.feed(engine.index.lookup(tokens), tokens)
        else:
            engine.read(tokens)
        engine.assert_no_leak()


def test_an_entry_under_another_key_is_damaged():
    fill(store := DictStore(), TOKENS)
    first, second, *_ = store.entries
    store.entries[first], store.entries[second] = store.entries[second], store.entries[first]
    with one_warning("damaged"):
        assert Engine([FULL], store).read(TOKENS) == 0


def test_a_store_in_which_all_is_damaged_is_whole_after_one_request():
    fill(store := DictStore(), TOKENS, layers=[WINDOW, FULL])
    store.entries = {key: flipped(each, random.Random(0)) for key, each in store.entries.items()}
    with one_warning("damaged"):
        fill(store, TOKENS, layers=[WINDOW, FULL])
    assert Engine([WINDOW, FULL], store).read(TOKENS) == 399


def test_a_damaged_state_gives_way_to_an_earlier_one():
    engine = Engine([FULL], store := DictStore(), stateful=True)
    engine.feed(sequence := engine.cache.new_sequence(), TOKENS)
    for length in 100, 300:
        engine.index.insert(sequence, TOKENS[:length], state=b"at %d" % length)
    assert engine.index.flush()
    store.entries = {key: each.replace(b"at 300", b"at 301") for key, each in store.entries.items()}
    with one_warning("damaged"):
        hit, state = Engine([FULL], store, stateful=True).index.lookup(TOKENS, return_state=True)
    assert (hit.length, state) == (100, b"at 100")


def test_entries_that_are_evicted_half_way_through_a_read():
    class Evicting(DictStore):
        def get(self, key):
            for late in list(self.entries)[3:]:
                self.entries.pop(late, None)
            return super().get(key)

    fill(store := Evicting(), TOKENS)
    engine = Engine([FULL], store)
    with one_warning("lost an entry"):
        assert engine.read(TOKENS) == 192
    assert engine.count("errors") == 4
    engine.assert_no_leak()


def refuse(*_):
    raise RuntimeError("out of order")


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        *[(method, refuse) for method in ("has", "get")],
        ("has", lambda keys: None),
        ("has", lambda keys: [True]),
        ("has", lambda keys: [True] * len(keys)),
        ("get", lambda key: "text"),
        ("get", lambda key: exit()),
    ],
)
def test_a_store_that_raises_or_lies_is_passed_over(method, fault):
    fill(good := DictStore(), TOKENS)
    broken = DictStore()
    if method == "get":
        broken.entries = dict(good.entries)
    setattr(broken, method, fault)
    engine = Engine([FULL], broken, good)
    with one_warning("DictStore"):
        assert engine.read(TOKENS) == 399
        engine.assert_no_leak()
    assert engine.count("errors") > 0


def test_a_failed_write_is_counted_and_flush_tells_of_it_once():
    (store := DictStore()).put = refuse
    engine = Engine([FULL], store)
    with one_warning("out of order"):
        assert [engine.read(TOKENS), engine.read(TOKENS)] == [0, 399]
        assert [engine.index.flush(), engine.index.flush()] == [False, True]
    assert (engine.count("errors"), engine.count("dropped")) == (2, 2)


def test_a_filter_that_raises_warnings_fails_no_lookup():
    (store := DictStore()).has = refuse
    with warnings.catch_warnings(action="error"):
        assert Engine([FULL], store).index.lookup(TOKENS).length == 0


@contextmanager
def hanging(store, method):
    """Yields an event that is set once a call hangs."""
    real, hangs, ends = getattr(store, method), threading.Event(), threading.Event()
    setattr(store, method, lambda *each: (hangs.set(), ends.wait(60), real(*each))[2])
    try:
        yield hangs
    finally:
        ends.set()
        setattr(store, method, real)


@pytest.mark.parametrize("method", ["has", "get"])
def test_a_store_that_hangs_costs_one_timeout_and_no_room(method):
    fill(store := DictStore(), TOKENS)
    room = sw.peak_bytes([FULL], context=400, max_forward=400)
    engine = Engine([FULL], store, cache={"max_bytes": room}, timeout=0.2)
    with hanging(store, method), one_warning("timeout of 0.2 s"):
        assert engine.index.lookup(TOKENS).length == 0
        assert engine.cache.bytes_available == room
        assert [engine.read(text(400, seed)) for seed in (1, 2)] == [0, 0]
        assert engine.count("errors") == 1
    deadline = time.monotonic() + 30
    while engine.index.match(TOKENS) == 0 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert engine.read(TOKENS) == 399
    engine.assert_no_leak()


def test_a_write_that_hangs_holds_up_no_step_and_keeps_no_page():
    room = sw.peak_bytes([FULL], context=400, max_forward=400)
    engine = Engine([FULL], store := DictStore(), cache={"max_bytes": room}, timeout=1)
    with hanging(store, "put") as hangs, one_warning("in time"):
        engine.read(TOKENS)
        assert hangs.wait(30)
        assert engine.cache.bytes_available == room
        assert engine.read(other := text(400, 1)) == 0
        assert not engine.index.flush()
    # The first text had given way by then, but for the page that was on its way.
    assert not engine.index.flush()
    assert engine.count("dropped") == 1
    assert [Engine([FULL], store).read(each) for each in (TOKENS, other)] == [64, 399]


def test_the_queue_of_writes_is_bounded():
    engine = Engine([FULL], store := DictStore())
    engine.feed(sequence := engine.cache.new_sequence(), [1])
    with hanging(store, "put"):
        for _ in range(2**14 + 10):
            engine.index.insert(sequence, [1])
        assert engine.count("dropped") == 10
    assert not engine.index.flush()


def test_a_hung_store_does_not_keep_the_process_alive():
    python("""
        import threading, stored_texts as s
        store = s.DictStore()
        store.put = store.has = lambda *_: threading.Event().wait()
        s.Engine([s.FULL], store, timeout=0.1).read(s.text(100))
    """)


def test_threads_that_read_evict_and_write_at_once():
    layers, failures = [WINDOW, FULL], []
    room = 4 * sw.peak_bytes(layers, context=400, max_forward=400)
    engine = Engine(layers, sw.MemoryStore(1 << 20), cache={"max_bytes": room}, interval=128)

    def work(rng):
        try:
            for _ in range(60):
                tokens = text(100, *(rng.randrange(3) for _ in range(rng.randint(1, 4))))
                engine.index.prefetch(text(100, *(rng.randrange(3) for _ in range(3))))
                engine.read(tokens)
        except BaseException as error:
            failures.append(error)

    with warnings.catch_warnings(action="ignore"):
        threads = [threading.Thread(target=work, args=[random.Random(i)]) for i in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        engine.index.flush()
    assert not failures
    assert engine.count("hits") > 0
    assert engine.cache.bytes_in_use == 0
