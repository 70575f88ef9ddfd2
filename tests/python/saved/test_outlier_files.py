"""Quantised keys with heads large enough for outliers, in files of both formats."""

from pathlib import Path

import numpy as np
import pytest

import sinkwell as sw
from saved import format1

FIXTURES = Path(__file__).parents[2] / "fixtures"
ERRORS = {"int8": 2e-2, "fp8": 5e-2, "int4": 0.16}
LAYERS = [sw.Layer(1, 80, storage=storage) for storage in ERRORS]


def tokens(first, count, bias):
    """The fixtures have the first 20 of these, in each layer."""
    angles = (
        np.arange(first * 80, (first + count) * 80, dtype=np.float64).reshape(count, 1, 80) ** 2
    )
    q, k, v = (np.float32(np.sin(angles * factor)) for factor in (0.37, 0.71, 1.13))
    k[..., 7] += bias
    return q, k, v


@pytest.mark.parametrize(("name", "bias"), [("format1/wide", 0), ("format2/outliers", 300)])
def test_a_saved_file_opens_whole_and_goes_on(name, bias):
    file = (FIXTURES / f"{name}.safetensors").read_bytes()
    cache = sw.Cache(LAYERS)
    sequence = cache.load(file)
    before, after = format1.read(file)[1], format1.read(sequence.to_bytes())[1]
    assert before.keys() <= after.keys()
    for key, tensor in after.items():
        np.testing.assert_array_equal(tensor, before.get(key, 0))

    q, k, v = tokens(0, 100, bias)
    weights = np.exp(q[20:, 0].astype(np.float64) @ k[:, 0].T / 80**0.5) * np.tri(80, 100, 20)
    expected = weights @ v[:, 0] / weights.sum(1, keepdims=True)
    with cache.step({sequence: 80}) as step:
        for layer, bound in enumerate(ERRORS.values()):
            out = sw.attention(step=step, layer=layer, query=q[20:], key=k[20:], value=v[20:])
            assert np.linalg.norm(out[:, 0] - expected) < bound * np.linalg.norm(expected)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("storage", ERRORS)
def test_a_reader_that_follows_the_docs_finds_what_read_gives(storage, interleaved):
    rope = sw.Rope(dims=32, interleaved=interleaved)
    cache = sw.Cache([sw.Layer(1, 80, storage=storage, rope=rope)])
    sequence, (_, k, v) = cache.new_sequence(), tokens(0, 70, 300)
    k[..., 70] -= 40
    with cache.step({sequence: 70}) as step:
        step.store(0, key=k, value=v)
    fields, tensors = format1.read(sequence.to_bytes())
    assert fields["version"] == "2"
    scales = tensors["layers.0.key_scales"]
    keys = format1.decode(storage, tensors["layers.0.keys"], scales, 80)
    format1.add_outliers(keys, tensors["layers.0.key_outliers"], scales, 32, interleaved)
    np.testing.assert_allclose(sequence.read(0)[1], keys, atol=1e-4)
    assert np.abs(keys - k)[..., 32:].std() < ERRORS[storage]


def test_any_outliers_in_a_file_are_read_within_the_head():
    cache = sw.Cache(LAYERS)
    fields, tensors = format1.read((FIXTURES / "format2/outliers.safetensors").read_bytes())
    words = np.random.default_rng(0).integers(2**32, size=(20, 1, 3), dtype=np.uint32) | 1
    sequence = cache.load(format1.write(fields, tensors | {"layers.0.key_outliers": words}))
    q, k, v = tokens(20, 1, 300)
    _, keys, values = sequence.read(0)
    scores = np.concatenate([keys, k])[:, 0].astype(np.float64) @ q[0, 0] * 1e-3
    step = cache.step({sequence: 1})
    out = sw.attention(step=step, layer=0, query=q, key=k, value=v, scale=1e-3)
    step.abort()
    expected = np.exp(scores) @ np.concatenate([values, v])[:, 0] / np.exp(scores).sum()
    np.testing.assert_allclose(out[0, 0], expected, atol=0.02)
