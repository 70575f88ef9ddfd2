import gc

import dpctl
import dpctl.tensor as dpt
import numpy as np
import pytest

import sinkwell as sw
from sinkwell import borrowed

random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def expected(q, k, v, seen, sinks=-np.inf):
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    weights = np.exp(np.einsum("qhd,khd->qhk", q.astype(float), k) / q.shape[2] ** 0.5) * seen
    total = weights.sum(-1) + np.exp(sinks)
    return np.einsum("qhk,khd->qhd", weights, v) / total[..., None], np.log(total)


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(("storage", "dtype", "error"), [("f32", "f4", 1e-5), ("f16", "f2", 2e-3)])
def test_a_cache_gives_the_same_bits_in_any_chunks(in_order, storage, dtype, error):
    queue = dpctl.SyclQueue(property="in_order" if in_order else ())
    q, k, v = normal(90, 4, 72, dtype=dtype), *normal(2, 90, 2, 72, dtype=dtype)
    sinks = normal(4)
    cache = sw.Cache([sw.Layer(2, 72, window=30, sink_tokens=2, storage=storage)], device="xpu")

    def run(chunk):
        sequence, parts = cache.new_sequence(), []
        for first in range(0, 90, chunk):
            # Nothing else holds these while the device works.
            given = {"query": q, "key": k, "value": v}
            given = {
                n: dpt.asarray(x, sycl_queue=queue)[first : first + chunk] for n, x in given.items()
            }
            given["sinks"] = dpt.asarray(sinks, sycl_queue=queue)
            with cache.step({sequence: len(given["query"])}) as step:
                parts.append(sw.attention(step=step, layer=0, return_lse=True, **given))
            del given
        gc.collect()
        return [dpt.asnumpy(dpt.concat(each)) for each in zip(*parts, strict=True)]

    p, j = np.arange(90)[:, None, None], np.arange(90)
    whole = run(90)
    right = expected(q, k, v, (j <= p) & ((j < 2) | (p - j < 30)), sinks)
    for found, again, wanted in zip(whole, run(7), right, strict=True):
        np.testing.assert_allclose(found, wanted, atol=error)
        assert found.tobytes() == again.tobytes()


def test_what_is_stored_is_read_back():
    key, value = normal(2, 70, 1, 8)
    cache = sw.Cache([sw.Layer(1, 8, storage="f32")], device="xpu:0")
    sequence = cache.new_sequence()
    with cache.step({sequence: 70}) as step:
        step.store(0, key=dpt.asarray(key), value=dpt.asarray(value))
    assert np.array_equal(sequence.read(0)[1:], [key, value])


def test_reversed_and_repeated_views_are_read_where_they_lie():
    values = normal(3, 1, 8)
    cache = sw.Cache([sw.Layer(1, 8, window=1, storage="f32")], device="xpu:0")
    zeros = dpt.broadcast_to(dpt.zeros(1, dtype="f4"), (3, 1, 8))
    out = dpt.empty((8, 1, 3), dtype="f4")
    with cache.step({cache.new_sequence(): 3}) as step:
        given = {"query": zeros, "key": zeros, "value": dpt.asarray(values)[::-1, :, ::-1]}
        sw.attention(step=step, layer=0, out=dpt.permute_dims(out, (2, 1, 0)), **given)
    assert np.array_equal(dpt.asnumpy(out).T, values[::-1, :, ::-1])


def test_borrowed_pages_are_stored_attended_and_merged():
    q, (k, v) = normal(4, 4, 40), normal(2, 30, 2, 40)
    mask = random.random((3, 1, 30)) > 0.3
    table = [3, 0, 2, 1]
    slots = [table[j // 8] * 8 + j % 8 for j in range(30)]
    query, key, value, seen = map(dpt.asarray, (q, k, v, mask))
    pages = {name: dpt.zeros((4, 8, 2, 40), dtype="f4") for name in ("key_pages", "value_pages")}

    def part(first, count, **options):
        own = seen[..., first : first + count]
        entries = [borrowed.Entry(3, count, first_key=first, page_table=table, mask=own)]
        return borrowed.attention(
            entries=entries, query=query, ahead=None, return_lse=True, **pages, **options
        )

    borrowed.store(new=[borrowed.NewTokens(key[:20], value[:20], slots[:20])], **pages)
    rest = borrowed.NewTokens(key[20:], value[20:], slots[20:])
    out, lse = map(dpt.asnumpy, borrowed.merge([part(0, 20), part(20, 10, new=[rest])]))
    for found, wanted in zip((out, lse), expected(q[:3], k, v, mask), strict=True):
        np.testing.assert_allclose(found[:3], wanted, atol=1e-5)
    assert not out[3].any()
    assert np.isneginf(lse[3]).all()


def test_a_page_table_may_be_on_the_device():
    pages = dpt.asarray(np.arange(4, dtype="f4").reshape(4, 1, 1, 1).repeat(8, -1))
    entries = [borrowed.Entry(1, 2, page_table=dpt.asarray([3, 1]))]
    query = dpt.zeros((1, 1, 8), dtype="f4")
    out = borrowed.attention(entries=entries, query=query, key_pages=pages, value_pages=pages)
    assert dpt.asnumpy(out).ravel().tolist() == [2] * 8


def test_what_does_not_fit_is_refused_by_name():
    x = dpt.ones((1, 1, 8), dtype="f4")
    locked = dpt.ones_like(x)
    locked.flags.writable = False
    elsewhere = dpt.ones_like(x, sycl_queue=dpctl.SyclQueue())
    for device, changes, error, words in [
        ("cpu", {}, sw.DeviceError, "query is on xpu, but the cache is on the cpu"),
        ("xpu", {"key": np.ones((1, 1, 8), "f4")}, sw.DeviceError, "key is a ndarray"),
        ("xpu", {"key": dpt.astype(x, "i4")}, sw.ArgumentError, "key is int32"),
        ("xpu", {"key": elsewhere}, sw.DeviceError, "key is on another queue"),
        ("xpu", {"out": locked}, sw.ArgumentError, "out cannot be written to"),
        ("xpu", {"sinks": x}, sw.ArgumentError, "sinks has shape"),
    ]:
        cache = sw.Cache([sw.Layer(1, 8)], device=device)
        step = cache.step({cache.new_sequence(): 1})
        with pytest.raises(error, match=words):
            sw.attention(step=step, layer=0, **{"query": x, "key": x, "value": x} | changes)
    with pytest.raises(sw.DeviceError, match="xpu, which has no graphs"):
        step.record()
    with pytest.raises(sw.DeviceError, match="xpu:99, but there are"):
        sw.Cache([sw.Layer(1, 8)], device="xpu:99")
