"""Python that misuses the library gets an exception, never a crash, and the cache goes on."""

import copy
import itertools
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch

import sinkwell as sw
from driver import python
from sinkwell import borrowed

LAYER = sw.Layer(1, 16, storage="f32")
CLASSES = (sw.Cache, sw.PrefixPin, sw.Sequence, sw.Step, sw.Tree)
# Attending over so many would take hours.
ENDLESS = 4_000_000


def attend(step, tokens=None, **options):
    """With keys of zero and positions for values, each output is the mean visible position."""
    positions = step.positions if tokens is None else np.zeros(tokens)
    value = np.repeat(positions.astype(np.float32)[:, None, None], 16, 2)
    zeros = np.zeros_like(value)
    call = {"step": step, "layer": 0, "query": zeros, "key": zeros, "value": value}
    return sw.attention(**call | options)[:, 0, 0]


def feed(cache, sequence, tokens):
    with cache.step({sequence: tokens}) as step:
        return attend(step)[-1]


class Number:
    """Runs `action` when it is read."""

    def __init__(self, value, action):
        self.value, self.action = value, action

    def __index__(self):
        self.action()
        return self.value

    __float__ = lambda self: float(self.__index__())  # noqa: E731


@pytest.fixture
def cache():
    return sw.Cache([LAYER])


@pytest.fixture
def objects(cache):
    sequence = cache.new_sequence()
    made = (
        cache,
        sw.PrefixIndex(cache).pin([]),
        sequence,
        cache.step({sequence: 1}),
        sw.Tree([-1]),
    )
    return dict(zip(CLASSES, made, strict=True))


USES_OF_A_SEQUENCE = {
    "step": lambda cache, s: cache.step({s: 1}),
    "bytes_needed": lambda cache, s: cache.bytes_needed({s: 1}),
    "longest_forward": lambda cache, s: cache.longest_forward({s: 1}),
    "mark": lambda cache, s: sw.PrefixIndex(cache).mark(s, 1),
    "insert": lambda cache, s: sw.PrefixIndex(cache).insert(s, [7]),
}
CHANGES_OF_A_SEQUENCE = {
    "rewind": lambda _, s: s.rewind(0),
    "fork": lambda _, s: s.fork(),
    "free": lambda _, s: s.free(),
    "to_bytes": lambda _, s: s.to_bytes(),
    "save": lambda _, s: s.save("never written"),
}
READS_OF_A_SEQUENCE = {"length": lambda _, s: s.length, "rewindable": lambda _, s: s.rewindable}


def each(**calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


@each(**USES_OF_A_SEQUENCE, **CHANGES_OF_A_SEQUENCE, **READS_OF_A_SEQUENCE)
def test_a_freed_sequence(cache, call):
    sequence = cache.new_sequence()
    feed(cache, sequence, 3)
    sequence.free()
    with pytest.raises(sw.StateError, match="has been freed"):
        call(cache, sequence)
    assert cache.bytes_in_use == 0


@each(step=USES_OF_A_SEQUENCE["step"], **CHANGES_OF_A_SEQUENCE)
def test_a_sequence_that_is_in_an_open_step(cache, call):
    sequence = cache.new_sequence()
    with cache.step({sequence: 3}) as step:
        with pytest.raises(sw.StateError, match="in an open step"):
            call(cache, sequence)
        attend(step)
    assert feed(cache, sequence, 2) == 2


@each(**USES_OF_A_SEQUENCE, accept=lambda cache, s: cache.step({}).accept(s, 0))
def test_another_caches_sequence(cache, call):
    other = sw.Cache([LAYER])
    sequence = other.new_sequence()
    feed(other, sequence, 3)
    with pytest.raises(sw.ArgumentError, match=r"another cache|not in this step"):
        call(cache, sequence)
    assert (cache.bytes_in_use, feed(other, sequence, 2)) == (0, 2)


@pytest.mark.parametrize(("end", "length"), [("commit", 3), ("abort", 0)])
@each(
    attention=lambda step, _: attend(step, 3),
    accept=lambda step, sequence: step.accept(sequence, 0),
    commit=lambda step, _: step.commit(),
    abort=lambda step, _: step.abort(),
    enter=lambda step, _: step.__enter__(),
)
def test_a_step_after_its_end_leaves_the_next_one_alone(cache, end, length, call):
    sequence = cache.new_sequence()
    ended = cache.step({sequence: 3})
    attend(ended)
    getattr(ended, end)()
    with cache.step({sequence: 3}) as step:
        with pytest.raises(sw.StateError, match="has ended"):
            call(ended, sequence)
        del ended
        attend(step)
    assert sequence.length == length + 3


@pytest.mark.parametrize("order", [*itertools.permutations(["cache", "index", "sequence", "step"])])
def test_a_cache_its_index_a_sequence_and_a_step_may_be_collected_in_any_order(order):
    live = {"cache": sw.Cache([LAYER])}
    live["index"] = sw.PrefixIndex(live["cache"])
    live["sequence"] = live["cache"].new_sequence()
    feed(live["cache"], live["sequence"], 70)
    live["index"].insert(live["sequence"], range(70))
    live["step"] = live["cache"].step({live["sequence"]: 1})
    for name in order[:3]:
        del live[name]
    checks = {
        "cache": lambda cache: cache.bytes_in_use == 0,
        "index": lambda index: index.lookup(range(80)).length == 70,
        "sequence": lambda sequence: sequence.fork().length == 70,
        "step": lambda step: attend(step)[0] == 35 and step.commit() is None,
    }
    assert checks[order[3]](live[order[3]])


@pytest.mark.filterwarnings("ignore:nanobind")
@pytest.mark.parametrize("kind", CLASSES)
def test_an_object_that_was_never_initialised(cache, kind):
    hollow = kind.__new__(kind)
    names = [name for name in vars(kind) if name[0] != "_" or name in ("__enter__", "__len__")]
    for name, arguments in itertools.product(names, [(), (1,), ({},), (cache.new_sequence(), [1])]):
        with pytest.raises(TypeError):
            getattr(hollow, name)(*arguments)
    for call in (
        lambda: cache.step({hollow: 1}),
        lambda: cache.step({cache.new_sequence(): hollow}),
        lambda: attend(hollow, 1),
        lambda: sw.PrefixIndex(hollow),
    ):
        with pytest.raises(sw.ArgumentError):
            call()


def test_a_layer_that_was_never_initialised_or_was_changed_behind_its_back():
    with pytest.raises(AttributeError, match="kv_heads"):
        sw.Cache([sw.Layer.__new__(sw.Layer)])
    layer = copy.copy(LAYER)
    object.__setattr__(layer, "head_dim", -1)
    with pytest.raises(sw.ArgumentError, match="head_dim is -1"):
        sw.Cache([layer])


@pytest.mark.filterwarnings("ignore:nanobind")
@pytest.mark.parametrize("kind", CLASSES)
def test_a_second_init(objects, kind):
    argument = [LAYER] if kind is sw.Cache else [-1, 0]
    with pytest.raises(TypeError):
        objects[kind].__init__(argument)
    assert (len(objects[sw.Tree]), attend(objects[sw.Step])[0]) == (1, 0)
    assert objects[sw.Cache].bytes_in_use > 0


@pytest.mark.parametrize(("parent", "error"), [(-1, sw.StateError), (5, sw.ArgumentError)])
def test_an_init_inside_an_init(parent, error):
    tree = sw.Tree.__new__(sw.Tree)
    with pytest.raises(error):
        tree.__init__([Number(parent, lambda: tree.__init__([-1, 0, 0]))])
    assert (tree.parents, tree.depths) == ((-1, 0, 0), (0, 1, 1))


@pytest.mark.parametrize("kind", CLASSES)
def test_a_subclass_or_a_change_of_class(objects, kind):
    with pytest.raises(TypeError):
        type("Mine", (kind,), {})
    for other in set(CLASSES) - {kind}:
        with pytest.raises(TypeError):
            objects[kind].__class__ = other


@pytest.mark.parametrize("kind", CLASSES[:4])
@each(
    copy=copy.copy, deepcopy=copy.deepcopy, pickle=pickle.dumps, oldest=lambda x: pickle.dumps(x, 0)
)
def test_a_copy_or_a_pickle(objects, kind, call):
    with pytest.raises(sw.ArgumentError, match=f"A {kind.__name__} cannot be copied"):
        call(objects[kind])
    with pytest.raises(sw.ArgumentError, match="A PrefixIndex cannot be copied"):
        call(sw.PrefixIndex(sw.Cache([LAYER])))


@each(
    step=lambda cache, s, number: cache.step({s: number}),
    rewind=lambda cache, s, number: s.rewind(number),
    mark=lambda cache, s, number: sw.PrefixIndex(cache).mark(s, number),
    insert=lambda cache, s, number: sw.PrefixIndex(cache).insert(s, [number]),
)
def test_a_number_that_frees_its_sequence(cache, call):
    sequence = cache.new_sequence()
    feed(cache, sequence, 3)
    with pytest.raises(sw.StateError, match="has been freed"):
        call(cache, sequence, Number(1, sequence.free))


@each(
    layer=lambda step, s, number: attend(step, layer=number, out=np.empty((3, 1, 16), np.float32)),
    scale=lambda step, s, number: attend(step, scale=number),
    accept=lambda step, s, number: step.accept(s, [number]),
)
def test_a_number_that_ends_its_step(cache, call):
    sequence = cache.new_sequence()
    step = cache.step({sequence: 3})
    with pytest.raises(sw.StateError, match="has ended"):
        call(step, sequence, Number(0, step.abort))
    assert (sequence.length, cache.bytes_in_use) == (0, 0)


def interrupt(*_):
    raise KeyboardInterrupt


@each(
    integer=lambda cache: cache.step({cache.new_sequence(): Number(1, interrupt)}),
    number=lambda _: sw.split_layers([LAYER], [Number(1, interrupt)]),
    iterator=lambda _: sw.Tree(map(interrupt, [0])),
)
def test_ctrl_c_while_an_argument_is_read_is_not_taken_for_a_bad_value(cache, call):
    with pytest.raises(KeyboardInterrupt):
        call(cache)


@pytest.mark.parametrize("kind", ["dict", "items"])
def test_a_mapping_that_drops_its_sequences_while_it_is_read(cache, kind):
    def drop():
        held.clear()
        others.extend(sw.Cache([LAYER]).new_sequence() for _ in range(99))  # in the freed memory

    others = []
    held = [(cache.new_sequence(), 2), (cache.new_sequence(), Number(3, drop))]
    if kind == "dict":
        tokens = held = dict(held)
    else:
        tokens = type("Mapping", (), {"items": lambda _: held})()
    with cache.step(tokens) as step:
        assert attend(step).tolist() == [0, 0.5, 0, 0.5, 1]


@pytest.mark.parametrize("pairs", [[1], [()], [("a", "b", "c")], None, "ab"])
def test_items_that_are_not_pairs(cache, pairs):
    mapping = type("Mapping", (), {"items": lambda _: pairs})()
    for call in (cache.step, lambda given: cache.new_sequence().to_bytes(metadata=given)):
        with pytest.raises(sw.ArgumentError, match="must be a dict"):
            call(mapping)


def attend_while_changing(cache, entry, out, change):
    x = np.ones((3, 1, 16), np.float32)
    call = {"query": x, "out": out, "scale": Number(1, lambda: change(out))}
    if entry == "cache":
        step = cache.step({cache.new_sequence(): 3})
        sw.attention(**call, step=step, layer=0, key=x, value=x)
    else:
        borrowed.attention(
            **call, entries=[borrowed.Entry(3, 3)], key_pages=x[None], value_pages=x[None]
        )


@pytest.mark.parametrize("entry", ["cache", "borrowed"])
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda x: x, lambda x: x.resize((2**18, 1, 16), refcheck=False)),
        (torch.tensor, lambda x: x.resize_(2**18, 1, 16)),
    ],
    ids=["array", "tensor"],
)
def test_a_number_that_moves_a_tensors_memory(cache, entry, make, change):
    with pytest.raises(sw.ArgumentError, match=r"out has shape \[262144"):
        attend_while_changing(cache, entry, make(np.zeros((3, 1, 16), np.float32)), change)


@pytest.mark.parametrize("entry", ["cache", "borrowed"])
def test_a_tensor_whose_dtype_a_number_changes_is_written_in_the_new_one(cache, entry):
    out = torch.zeros(3, 1, 16)
    attend_while_changing(cache, entry, out, lambda x: setattr(x, "data", x.half()))
    assert out.dtype == torch.float16
    assert out.unique().tolist() == [1]


def test_a_state_that_its_tokens_resize_is_read_afterwards(cache):
    index, sequence, state = (
        sw.PrefixIndex(cache, stateful=True),
        cache.new_sequence(),
        bytearray(9),
    )
    feed(cache, sequence, 1)

    def tokens():
        state.clear()
        yield 7

    index.insert(sequence, tokens(), state=state)
    assert index.lookup([7, 8], return_state=True)[1] == b""


@contextmanager
def signalled(handler):
    """Runs `handler` once, a moment into the block."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.fixture
def prefill():
    """A cache, a sequence, its step, and a call that does not end by itself."""
    cache = sw.Cache([sw.Layer(1, 1)])
    sequence = cache.new_sequence()
    step = cache.step({sequence: ENDLESS})
    x, out = np.broadcast_to(np.float32(1), (ENDLESS, 1, 1)), np.empty((ENDLESS, 1, 1), np.float32)
    return (
        cache,
        sequence,
        step,
        lambda: sw.attention(step=step, layer=0, query=x, key=x, value=x, out=out),
    )


def test_ctrl_c_from_another_thread_cancels_a_long_prefill(prefill):
    cache, sequence, step, run = prefill
    # The timer's thread can only run if the GIL is released.
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt), step:
        timer.start(), run()
    assert (sequence.length, cache.bytes_in_use) == (0, 0)


def test_ctrl_c_cancels_a_long_call_over_borrowed_keys():
    x = np.broadcast_to(np.float32(1), (1, ENDLESS // 8, 1, 1))
    entries = [borrowed.Entry(x.size, x.size)]
    with pytest.raises(KeyboardInterrupt), signalled(interrupt):
        borrowed.attention(entries=entries, query=x[0], key_pages=x, value_pages=x)


INTRUSIONS = {
    "abort": lambda step, _: step.abort(),
    "commit": lambda step, _: step.commit(),
    "exit": lambda step, _: step.__exit__(None, None, None),
    "accept": lambda step, sequence: step.accept(sequence, 0),
    "attention": lambda step, _: attend(step, 1),
    "free": lambda _, sequence: sequence.free(),
    "rewind": lambda _, sequence: sequence.rewind(0),
}


@pytest.mark.parametrize("source", ["a signal handler", "another thread"])
def test_a_running_call_keeps_its_step_and_its_sequence_from(prefill, source):
    cache, sequence, step, run = prefill

    def intrude():
        for call in INTRUSIONS.values():
            with pytest.raises(sw.StateError, match=r"another call is running|in an open step"):
                call(step, sequence)
        other = sw.Cache([LAYER])
        assert feed(other, other.new_sequence(), 201) == 100

    def handle():
        if source == "another thread":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(intrude).result()
        else:
            intrude()
        raise TimeoutError

    with pytest.raises(TimeoutError), step, signalled(handle):
        run()
    assert (sequence.length, cache.bytes_in_use) == (0, 0)


def test_threads_that_race_for_one_sequence_each_get_a_whole_step_or_a_refusal(cache):
    sequence = cache.new_sequence()

    def race(_):
        fed = 0
        for _ in range(300):
            with suppress(sw.StateError):
                sequence.to_bytes()
                feed(cache, sequence, 2)
                fed += 2
        return fed

    with ThreadPoolExecutor(3) as pool:
        fed = sum(pool.map(race, range(3)))
    assert feed(cache, sequence, 1) == pytest.approx(fed / 2)


def test_of_threads_that_race_for_one_layer_of_a_step_one_attends(cache):
    def race(step):
        with suppress(sw.StateError):
            return attend(step)[-1]

    with ThreadPoolExecutor(3) as pool:
        for _ in range(30):
            with cache.step({cache.new_sequence(): 201}) as step:
                assert list(filter(None, pool.map(race, [step] * 3))) == [100]


def test_the_interpreter_exits_with_open_steps_in_cycles_and_daemon_threads_that_attend():
    code = """
        import atexit, threading, time, driver, sinkwell as sw
        cache = sw.Cache([sw.Layer(1, 8)])
        cycle = [sw.PrefixIndex(cache), cache.step({cache.new_sequence(): 5}), cache]
        cycle.append(cycle)
        class Late:
            def __del__(self, step=cache.step({cache.new_sequence(): 5})):
                try:
                    step.commit()
                except Exception:
                    step.abort()
        late = Late()
        def work(tokens):
            inputs = driver.random_qkv(tokens)
            while True:
                driver.attend(*inputs)
        for tokens in (50, 20_000):
            threading.Thread(target=work, args=[tokens], daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert python(code) == "done"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_open_step_and_ctrl_c_even_if_a_thread_forked_it():
    code = """
        import os, signal, threading, numpy as np, sinkwell as sw
        cache = sw.Cache([sw.Layer(1, 1)])
        sequence = cache.new_sequence()
        x = np.broadcast_to(np.float32(1), (4_000_000, 1, 1))
        step = cache.step({sequence: len(x)})
        def fork():
            if os.fork() == 0:
                signal.alarm(30)
                signal.signal(signal.SIGVTALRM, signal.default_int_handler)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
                try:
                    with step:
                        sw.attention(step=step, layer=0, query=x, key=x, value=x)
                except KeyboardInterrupt:
                    os._exit(7 + cache.bytes_in_use)
            print(os.waitstatus_to_exitcode(os.wait()[1]), cache.bytes_in_use > 0)
        thread = threading.Thread(target=fork)
        thread.start()
        thread.join()
        step.abort()
    """
    assert python(code) == "7 True"
