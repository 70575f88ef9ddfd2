import inspect

import numpy as np
import pytest
import torch

import sinkwell as sw
from driver import attend, random_qkv


def test_attention_takes_keywords_only():
    kinds = {parameter.kind for parameter in inspect.signature(sw.attention).parameters.values()}
    assert kinds == {inspect.Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_torch_in_gives_torch_out_rounded_once_to_the_querys_dtype(dtype):
    tensors = [torch.from_numpy(x).to(dtype) for x in random_qkv()]
    out, lse = attend(*tensors, return_lse=True)
    wide_out, wide_lse = attend(*(x.float().numpy() for x in tensors), return_lse=True)
    assert (out.dtype, lse.dtype) == (dtype, torch.float32)
    assert torch.equal(out, torch.from_numpy(wide_out).to(dtype))
    assert torch.equal(lse, torch.from_numpy(wide_lse))


def test_numpy_float16_stays_float16():
    halves = [x.astype(np.float16) for x in random_qkv()]
    expected = attend(*(x.astype(np.float32) for x in halves)).astype(np.float16)
    np.testing.assert_array_equal(attend(*halves), expected, strict=True)


def unaligned(x):
    copy = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "relaid",
    [
        np.asfortranarray,
        unaligned,
        lambda x: x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
        lambda x: x.repeat(2, 2)[..., ::2],
        lambda x: x.transpose(1, 0, 2).copy().transpose(1, 0, 2),
    ],
)
def test_any_strides_give_the_same_bits(relaid, dtype):
    q, k, v = (x.astype(dtype) for x in random_qkv(dim=37))
    out = relaid(np.zeros_like(q))
    assert attend(relaid(q), relaid(k), relaid(v), out=out) is out
    np.testing.assert_array_equal(out, attend(q, k, v))


def test_read_only_broadcast_inputs_are_read_but_never_written():
    q, k, _ = random_qkv()
    threes = np.broadcast_to(np.float32(3), k.shape)
    np.testing.assert_allclose(attend(q, k, threes), 3, rtol=1e-6)
    q.flags.writeable = False
    with pytest.raises(sw.ArgumentError, match="out cannot be written"):
        attend(q, k, threes, out=q)


def test_out_may_be_other_columns_of_the_querys_buffer():
    q, k, v = random_qkv()
    fused = np.concatenate([q, q], 1)
    with pytest.raises(sw.ArgumentError, match="out overlaps query"):
        attend(fused[:, :4], k, v, out=fused[:, 3:7])
    np.testing.assert_array_equal(attend(fused[:, :4], k, v, out=fused[:, 4:]), attend(q, k, v))


def test_autograd_notices_that_out_was_overwritten():
    q, k, v = map(torch.from_numpy, random_qkv())
    out = torch.ones_like(q)
    product = (out * torch.ones(1, requires_grad=True)).sum()
    attend(q, k, v, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_the_output_has_the_values_size():
    q, k, v = random_qkv()
    layer = sw.Layer(2, 24, value_dim=5, values_in_keys=True, storage="f32")
    np.testing.assert_array_equal(attend(q, k, None, layer), attend(q, k, k)[..., :5])
    with pytest.raises(sw.ArgumentError, match="values in its keys"):
        attend(q, k, v, layer)


def test_sinks_may_be_a_list_an_array_or_a_parameter():
    q, k, v = random_qkv()
    sinks = [0.5, -1.0, 2.0, -np.inf]
    expected = attend(q, k, v, sinks=sinks)
    np.testing.assert_array_equal(expected[:, 3], attend(q, k, v)[:, 3])
    for given in (np.array(sinks), torch.nn.Parameter(torch.tensor(sinks).bfloat16())):
        np.testing.assert_array_equal(attend(q, k, v, sinks=given), expected)


def test_a_backward_pass_is_refused_and_not_silently_wrong():
    q, k, v = (torch.from_numpy(x).requires_grad_() for x in random_qkv())
    for result in attend(q, k, v, return_lse=True):
        with pytest.raises(sw.StateError, match="no backward"):
            (result.sum() + q.sum()).backward()


def test_mask_answers_in_the_kind_it_was_asked_in():
    layer = sw.Layer(1, 8, window=2, sink_tokens=1)
    expected = torch.tensor([[True, False, False, True, True, False]])
    assert torch.equal(sw.mask(layer, torch.tensor([4]), range(6)), expected)
    with pytest.raises(sw.ArgumentError, match="list of integers"):
        sw.mask(layer, [0.5], [0])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"query": np.zeros((2, 1, 8))}, "query is float64"),
        ({"query": np.zeros((2, 1, 8), ">f4")}, "query is >f4"),
        ({"key": torch.zeros(1, 2, 1, 8)}, r"key has shape \[1, 2, 1, 8\]"),
        ({"key": torch.zeros(2, 1, 8).to_sparse()}, "key is sparse"),
        ({"value": [[[0.0] * 8]] * 2}, "value is a list"),
        ({"value": None}, "value is missing"),
        ({"out": torch.zeros(2, 1, 8, requires_grad=True)}, "out requires a gradient"),
        ({"layer": "0"}, "layer is '0'"),
        ({"layer": -1}, "layer is -1"),
        ({"step": None}, "step is None"),
        ({"scale": "big"}, "scale is 'big'"),
        ({"sinks": []}, "sinks has 0 values"),
        ({"sinks": 1.0}, "sinks is 1.0"),
        ({"alibi_slopes": [[1], [2, 3]]}, "alibi_slopes is"),
    ],
)
def test_a_bad_argument_is_refused_by_name_and_the_step_goes_on(change, words):
    cache = sw.Cache([sw.Layer(1, 8)])
    sequence = cache.new_sequence()
    x = np.ones((2, 1, 8), np.float32)
    with cache.step({sequence: 2}) as step:
        call = {"step": step, "layer": 0, "query": x, "key": x, "value": x}
        with pytest.raises(sw.ArgumentError, match=words):
            sw.attention(**call | change)
        sw.attention(**call)
    assert sequence.length == 2


def test_a_tensor_on_another_device_is_refused():
    x = torch.zeros(2, 1, 8, device="meta")
    with pytest.raises(sw.DeviceError, match="query is on meta"):
        attend(x, x, x)
