"""Arrays that spell their type another way, or whose memory is not their value."""

import ctypes

import numpy as np
import pytest
import torch

import sinkwell as sw
from driver import attend, random_qkv
from sinkwell import borrowed

Q, K, V = random_qkv(3, dim=8)
LAYER = sw.Layer(2, 8, window=2)


def over_pages(query=Q, pages=K, new=(), **entry):
    return borrowed.attention(
        entries=[borrowed.Entry(3, 3, **entry)],
        query=query,
        key_pages=pages.reshape(3, 1, 2, 8),
        value_pages=V.copy().reshape(3, 1, 2, 8),
        new=new,
    )


def accepted(tokens):
    cache = sw.Cache([None])
    sequence = cache.new_sequence()
    with cache.step({sequence: 3}) as step:
        step.accept(sequence, tokens)
    return sequence.length


def inserted(tokens, state=b""):
    cache = sw.Cache([None])
    sequence, index = cache.new_sequence(), sw.PrefixIndex(cache, stateful=True)
    cache.step({sequence: 3}).commit()
    index.insert(sequence, tokens, state=state)
    return index.lookup([2, 0, 1, 5]).length


def stored(key=K, slots=(0, 1, 2)):
    return over_pages(pages=K.copy(), new=[borrowed.NewTokens(key, V, slots)])


ORDER = np.array([2, 0, 1])
LSE = np.ones((3, 4), np.float32)
# Each call, and an array that it takes.
TENSORS = {
    "query": (lambda x: attend(x, K, V), Q),
    "half value": (lambda x: attend(Q, K, x), V.astype(np.float16)),
    "out": (lambda x: attend(Q, K, V, out=x), np.zeros_like(Q)),
    "pages": (lambda x: over_pages(pages=x), K),
    "mask": (lambda x: over_pages(mask=x), np.eye(3, dtype=np.float32)[:, None]),
    "new key": (stored, V),
    "part": (lambda x: borrowed.merge([(x, LSE)])[0], Q),
}
LISTS = {
    "sinks": (lambda x: attend(Q, K, V, sinks=x), np.float32([1, 2, 3, 4])),
    "scales": (lambda x: over_pages(key_scales=x), np.float32([2, 3])),
    "frequencies": (lambda x: sw.Rope(frequencies=x).frequencies, np.array([0.5, 0.25])),
    "positions": (lambda x: sw.mask(LAYER, x, [0, 1, 2]), ORDER),
    "page table": (lambda x: over_pages(page_table=x), ORDER.astype(np.int32)),
    "slots": (lambda x: stored(slots=x), ORDER),
    "parents": (lambda x: sw.Tree(x).depths, np.array([-1, 0, 0])),
    "path": (accepted, np.array([0, 1])),
    "tokens": (inserted, ORDER),
}
OTHERS = {
    "lse": (lambda x: borrowed.merge([(Q, x)])[1], LSE),
    "count": (accepted, np.array(2)),
    "scale": (lambda x: attend(Q, K, V, scale=x), np.array(0.5)),
    "state": (lambda x: inserted(ORDER, x), ORDER),
}


def each(cases):
    return pytest.mark.parametrize(("call", "array"), cases.values(), ids=cases)


def little_endian(array):
    return array.copy().view(array.dtype.newbyteorder("<"))


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


@each(TENSORS | LISTS | OTHERS)
def test_a_format_may_name_the_processors_own_byte_order(call, array):
    spelt = little_endian(array)
    assert memoryview(spelt).format.startswith("<")
    np.testing.assert_array_equal(call(spelt), call(array.copy()))


def test_arrays_over_the_memory_of_ctypes_are_read_and_written():
    q, k, v, out = (np.ctypeslib.as_array(np.ctypeslib.as_ctypes(x.copy())) for x in (Q, K, V, Q))
    attend(q, k, v, out=out)
    np.testing.assert_array_equal(out, attend(Q, K, V))
    seen = (ctypes.c_bool * 3 * 1 * 3)()
    seen[2][0][1] = True
    np.testing.assert_array_equal(over_pages(mask=np.ctypeslib.as_array(seen))[2, 0], V[1, 0])


@each(LISTS)
@pytest.mark.parametrize(
    "wrap", [np.ctypeslib.as_ctypes, lambda x: memoryview(np.ctypeslib.as_ctypes(x)), big_endian]
)
def test_a_list_of_numbers_may_be_any_buffer(call, array, wrap):
    np.testing.assert_array_equal(call(wrap(array)), call(array))


@each(TENSORS)
def test_a_big_endian_tensor_is_refused_by_name(call, array):
    with pytest.raises(sw.ArgumentError, match=r"is >f\d, which is big-endian"):
        call(big_endian(array))


@each(TENSORS | LISTS | OTHERS)
def test_a_masked_array_is_refused_by_name(call, array):
    with pytest.raises(sw.ArgumentError, match="is a masked array"):
        call(np.ma.array(array, mask=True))


@each(TENSORS | LISTS)
def test_an_array_that_maps_a_file_is_an_array(call, array, tmp_path):
    np.save(tmp_path / "x.npy", array)
    np.testing.assert_array_equal(call(np.load(tmp_path / "x.npy", "r+")), call(array.copy()))


def freed(tensor):
    """A view of a parameter that FSDP has put away."""
    view = torch.stack([tensor, tensor])[1]
    view.untyped_storage().resize_(0)
    return view


@pytest.mark.filterwarnings("ignore:.*prototype")
@each({name: (TENSORS | LISTS)[name] for name in ("half value", "sinks", "slots", "parents")})
@pytest.mark.parametrize(
    "hollow",
    [
        lambda call, x: call(freed(x)),
        lambda call, x: call(torch.masked.masked_tensor(x, x > 0)),
        lambda call, x: call(torch.nested.nested_tensor([x])),
        lambda call, x: torch.vmap(call)(x[None]),
    ],
    ids=["freed", "masked", "nested", "vmap"],
)
def test_a_tensor_without_memory_of_its_own_is_refused(call, array, hollow):
    with pytest.raises(sw.ArgumentError, match="no data of its own"):
        hollow(call, torch.from_numpy(array))


def test_a_lazily_negated_tensor_is_never_read_with_the_wrong_sign():
    def lazy(array):
        return torch.complex(torch.zeros(array.shape), -torch.from_numpy(array)).conj().imag

    with pytest.raises(sw.ArgumentError, match="value is lazily negated"):
        attend(Q, K, lazy(V))
    call, sinks = LISTS["sinks"]
    np.testing.assert_array_equal(call(lazy(sinks)), call(sinks))
