"""Ctrl-C at any line around the core's calls leaves whole steps and whole files."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import sinkwell as sw
import stored_texts
from driver import attend, random_qkv
from interrupts import at_every_line
from sinkwell._interrupts import locked

LAYER = sw.Layer(2, 24, window=4, sink_tokens=1, storage="f32")
QKV = random_qkv(15)
EXPECTED = attend(*QKV, LAYER)


def feed(cache, sequence, kind=np.asarray):
    """The next five tokens."""
    q, k, v = (kind(x[sequence.length :][:5]) for x in QKV)
    with cache.step({sequence: 5}) as step:
        for layer in range(2):
            out, _ = sw.attention(
                step=step,
                layer=layer,
                query=q,
                key=k,
                value=v,
                sinks=[-np.inf] * 4,
                return_lse=True,
            )
    return out


def started():
    cache = sw.Cache([LAYER] * 2)
    state = SimpleNamespace(cache=cache, sequence=cache.new_sequence())
    feed(cache, state.sequence)
    return state


def goes_on(cache, sequence):
    length = sequence.length
    assert length in (5, 10)
    np.testing.assert_array_equal(feed(cache, sequence), EXPECTED[length : length + 5])


@pytest.mark.parametrize("kind", [np.asarray, lambda x: torch.tensor(x, requires_grad=True)])
def test_a_step_is_committed_or_gone(kind):
    def check(state):
        assert torch.is_grad_enabled()
        goes_on(state.cache, state.sequence)
        state.sequence.free()
        assert state.cache.bytes_in_use == 0

    assert at_every_line(started, lambda s: feed(s.cache, s.sequence, kind), check) > 30


def test_a_file_is_the_old_one_or_the_new(tmp_path):
    path = tmp_path / "saved"

    def prepare():
        state = started()
        state.sequence.save(path)
        feed(state.cache, state.sequence)
        return state

    def act(state):
        state.sequence.save(path, metadata={"a": "b"})
        sw.inspect_saved(path)
        state.cache.load(path).free()

    def check(state):
        assert list(tmp_path.iterdir()) == [path]
        goes_on(state.cache, state.cache.load(path))
        goes_on(state.cache, state.sequence)
        state.sequence.free()
        assert state.cache.bytes_in_use == 0

    assert at_every_line(prepare, act, check, where=("",)) > 10


def test_a_span_a_store_and_a_selection_are_committed_or_gone():
    def act(state):
        q, k, v = (x[5:10] for x in QKV)
        with state.cache.step({state.sequence: 5}, spans={state.sequence: [(6, 9)]}) as step:
            step.store(0, key=k, value=v)
            sw.attention(step=step, layer=1, query=q, key=k, value=v, select=np.full((5, 1, 1), 5))
        state.sequence.read(1)
        state.cache.trim()

    assert at_every_line(started, act, lambda state: goes_on(state.cache, state.sequence)) > 10


@pytest.mark.filterwarnings("error")
def test_an_index_and_its_store_go_on():
    known, new = stored_texts.text(100), stored_texts.text(100, 0, 1)
    stored_texts.fill(full := stored_texts.DictStore(), known)

    def prepare():
        (store := stored_texts.DictStore()).entries = dict(full.entries)
        engine = stored_texts.Engine([stored_texts.FULL], store)
        engine.feed(sequence := engine.cache.new_sequence(), new)
        return engine, store, sequence

    def act(state):
        index, sequence = state[0].index, state[2]
        index.match(known)
        index.prefetch(known[:70]).result()
        index.pin(known).release()
        index.insert(sequence, new)
        index.swap_in(index.swap_out(sequence.fork(), new))
        index.clear()
        index.lookup(new)

    def check(state):
        engine, store, _ = state
        assert engine.read(new) >= 64
        assert engine.index.flush()
        assert stored_texts.Engine([stored_texts.FULL], store).read(new) == 199
        assert engine.count("errors") == 0

    assert at_every_line(prepare, act, check) > 100


def test_an_interrupt_while_a_refusal_is_made_stays_an_interrupt():
    def act(cache):
        with contextlib.suppress(sw.CapacityError):
            cache.step({cache.new_sequence(): 1})

    def check(cache):
        assert cache.bytes_in_use == 0

    assert at_every_line(lambda: sw.Cache([LAYER], max_bytes=1), act, check) > 3


def test_an_interrupt_leaves_no_lock_held():
    class Guarded:
        def __init__(self):
            self.lock = threading.RLock()

        @locked
        def descend(self, depth):
            return self.descend(depth - 1) if depth else is_free(self.lock)

    def is_free(lock):
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(lambda: lock.acquire(blocking=False)).result()

    def check(guarded):
        assert not guarded.descend(1)
        assert is_free(guarded.lock)

    assert at_every_line(Guarded, lambda guarded: guarded.descend(1), check, ("/sinkwell/",)) > 10


def test_other_ways_to_enter_and_leave_a_step_commit_it():
    cache = sw.Cache([None])
    sequence = cache.new_sequence()
    with contextlib.ExitStack() as stack:
        step = stack.enter_context(cache.step({sequence: 1}))
        assert callable(step.__exit__)
    with cache.step({sequence: 2}) as step:
        assert callable(step.__exit__)
    step = cache.step({sequence: 4})
    assert callable(step.__exit__)
    step.__enter__()
    step.__exit__(None, None, None)
    assert sequence.length == 7
