import pickle

import numpy as np
import pytest

import sinkwell as sw

LAYER = sw.Layer(kv_heads=1, head_dim=16, window=8)
PAGE = 64 * (16 + 16) * 2


def attend_zeros(step):
    x = np.zeros((len(step.positions), 1, 16), np.float32)
    return sw.attention(step=step, layer=0, query=x, key=x, value=x)


@pytest.fixture
def cache():
    return sw.Cache([LAYER, None], max_forward=200, rewind=3, max_bytes=3 * PAGE)


def test_with_commits_on_leaving(cache):
    a, b = cache.new_sequence(), cache.new_sequence()
    with cache.step({a: 2, b: np.int64(20)}) as step:
        attend_zeros(step)
        assert a.length == 0
    assert (a.length, a.rewindable, b.length, b.rewindable) == (2, 2, 20, 3)
    assert (cache.bytes_in_use, cache.bytes_available) == (2 * PAGE, PAGE)
    positions = cache.step({b: 1, a: 2}).positions
    np.testing.assert_array_equal(positions, np.array([20, 2, 3], np.int64), strict=True)


def test_with_aborts_on_an_exception(cache):
    a = cache.new_sequence()

    def interrupted():
        with cache.step({a: 5}) as step:
            attend_zeros(step)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (a.length, cache.bytes_in_use) == (0, 0)


def test_with_aborts_when_a_layer_was_not_attended(cache):
    a = cache.new_sequence()
    with pytest.raises(sw.StateError, match="layer 0 has not been"), cache.step({a: 5}) as step:
        pass
    assert (a.length, cache.bytes_in_use) == (0, 0)
    with pytest.raises(sw.StateError, match="ended"), step:
        pass


def test_a_step_may_be_ended_inside_its_with(cache):
    a = cache.new_sequence()
    with cache.step({a: 5}) as step:
        step.abort()
    with cache.step({a: 5}) as step:
        attend_zeros(step)
        step.commit()
    assert a.length == 5


def test_an_empty_step_gives_an_empty_output(cache):
    with cache.step({}) as step:
        assert attend_zeros(step).shape == (0, 1, 16)


def test_collecting_a_step_aborts_it_and_collecting_a_sequence_frees_it(cache):
    a = cache.new_sequence()
    cache.step({a: 5})
    with cache.step({a: 5}) as step:
        attend_zeros(step)
    assert cache.bytes_in_use == PAGE
    del a
    assert cache.bytes_in_use == 0


def test_a_capacity_error_carries_its_shortfall(cache):
    a = cache.new_sequence()
    assert cache.bytes_needed({a: 200}) == 4 * PAGE
    with pytest.raises(sw.CapacityError) as refusal:
        cache.step({a: 200})
    assert pickle.loads(pickle.dumps(refusal.value)).shortfall == PAGE


def test_layers_are_plain_values():
    layer = sw.Layer(1, 8, storage=["f16", "f32"], rope=sw.Rope(frequencies=np.array([1, 0.5])))
    same = sw.Layer(1, 8, storage=("f16", "f32"), rope=sw.Rope(frequencies=[1.0, 0.5]))
    assert {pickle.loads(pickle.dumps(layer))} == {same}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: sw.Layer(1, 8, window=0), "window is 0"),
        (lambda _: sw.Layer(1, 8, window=4.0), "window is 4.0"),
        (lambda _: sw.Layer(1, 8, window=True), "window is True"),
        (lambda _: sw.Layer(1, 2**70), "head_dim is .* 64 bits"),
        (lambda _: sw.Layer(1, 8, storage="int3"), "storage is 'int3'"),
        (lambda _: sw.Layer(1, 8, streaming="no"), "streaming is 'no'"),
        (lambda _: sw.Layer(1, 8, rope=1e4), "rope is 10000.0"),
        (lambda _: sw.Rope(frequencies="abc"), "frequencies is 'abc'"),
        (lambda _: sw.Cache(LAYER), "layers is"),
        (lambda _: sw.Cache([]), "no layers"),
        (lambda _: sw.Cache([3]), "layer is 3"),
        (lambda _: sw.Cache([LAYER], rewind=None), "rewind is None"),
        (lambda _: sw.Cache([LAYER], max_forward=0), "max_forward is 0"),
        (lambda c: c.step([c.new_sequence()]), "must be a dict"),
        (lambda c: c.step({"a": 1}), "must be a Sequence"),
        (lambda c: c.step({c.new_sequence(): 1.5}), "count is 1.5"),
        (lambda c: c.step({c.new_sequence(): 201}), "max_forward is 200"),
        (lambda c: c.new_sequence().rewind(1), "sequence of 0"),
        (lambda _: sw.set_threads(0), "count is 0"),
    ],
)
def test_bad_values_get_an_argument_error_that_names_them(cache, call, words):
    with pytest.raises(sw.ArgumentError, match=words) as refusal:
        call(cache)
    assert isinstance(refusal.value, ValueError)


def test_an_unknown_device_is_refused():
    with pytest.raises(sw.DeviceError, match="'cuda'"):
        sw.Cache([LAYER], device="cuda")
