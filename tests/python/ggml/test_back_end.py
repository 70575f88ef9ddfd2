"""The back end under ggml's own scheduler. tests/llama_cpp has what needs llama.cpp's programs."""

import copy
import ctypes
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ggml_graphs import Engine, Graph, back_end_path

LLAMA_CPP = Path(sys.prefix) / "llama.cpp"  # `make test-python` builds its ggml
KEYS = 768


@pytest.fixture(scope="module")
def engine():
    return Engine(LLAMA_CPP / "build", back_end_path(), 2)


def cache_of(engine, graph, array, name="f16"):
    return graph.cache(array.shape, name, engine.stored(array.astype(np.float32), name))


def probe_layers(engine, graph, count, dim=32):
    """Keys are 0 and a value is its row, so an output is the mean visible row."""
    rows = np.arange(KEYS).reshape(1, KEYS, 1, 1) * np.ones(dim)
    return [(cache_of(engine, graph, 0 * rows), cache_of(engine, graph, rows))] * count


def seeing(*rows):
    mask = np.full((1, 1, KEYS), -np.inf)
    mask[..., list(rows)] = 0
    return mask


@pytest.mark.parametrize("key_type", ["f32", "f16", "bf16", "q8_0", "q4_0"])
@pytest.mark.parametrize(
    ("value_type", "options"),
    [("f16", {"max_bias": 8}), ("q8_0", {"softcap": 2}), ("q4_0", {}), ("bf16", {})],
)
def test_it_is_handed_attention_and_agrees_with_ggml(engine, key_type, value_type, options):
    rng = np.random.default_rng(0)
    query = rng.standard_normal((2, 5, 6, 64), np.float32)
    distance = np.arange(KEYS - 105, KEYS - 100)[:, None] - np.arange(KEYS)
    windows = np.array([KEYS, 200]).reshape(2, 1, 1)
    mask = np.where((distance >= 0) & (distance < windows), -distance * bool(options), -np.inf)
    with (
        closing(Graph(engine, with_back_end=False)) as stock,
        closing(Graph(engine, with_back_end=True)) as ours,
    ):
        keys = cache_of(engine, stock, rng.standard_normal((2, KEYS, 2, 64)), key_type)
        values = cache_of(engine, stock, rng.standard_normal((2, KEYS, 2, 96)), value_type)
        sinks = cache_of(engine, stock, rng.standard_normal((1, 1, 1, 6)), "f32")
        for graph in (stock, ours):
            graph.build(query.shape, KEYS, [(keys, values)], sinks=sinks, **options)
            graph.set(query, mask)
            graph.run()
        assert (stock.backends(), ours.backends()) == ({"CPU"}, {"sinkwell"})
        expected = stock.outputs(96)
        error = np.linalg.norm(ours.outputs(96) - expected) / np.linalg.norm(expected)
    # The bound of ggml's own tests. Both round queries to 8 bits for quantised keys.
    assert error**2 < 5e-4


def test_every_layer_follows_a_mask_that_is_filled_anew(engine):
    query = np.ones((1, 1, 2, 32), np.float32)
    with closing(Graph(engine, with_back_end=True)) as graph:
        for count in (3, 1, 4):
            graph.build(query.shape, KEYS, probe_layers(engine, graph, count))
            for rows in ((0, 10), (500, 700, 600), (count,)):
                graph.set(query, seeing(*rows))
                graph.run()
                assert graph.backends() == {"sinkwell"}
                assert (graph.outputs(32) == np.mean(rows)).all()


def test_a_head_that_is_too_long_is_left_to_ggml(engine):
    query = np.ones((1, 1, 1, 1056), np.float32)
    with closing(Graph(engine, with_back_end=True)) as graph:
        graph.build(query.shape, KEYS, probe_layers(engine, graph, 1, 1056))
        graph.set(query, seeing(2, 4))
        graph.run()
        assert graph.backends() == {"CPU"}
        assert (graph.outputs(1056) == 3).all()


@pytest.mark.parametrize(
    ("place", "taken_by"), [(3, "sinkwell"), (4, "sinkwell"), (5, "CPU"), (15, "CPU")]
)
def test_a_parameter_that_is_no_known_hint_leaves_the_node_to_ggml(engine, place, taken_by):
    ggml = engine.ggml
    first_parameter = 84  # bytes into a tensor

    def with_parameter(*arguments):
        node = ggml.flash_attn_ext(*arguments)
        ctypes.c_int32.from_address(node + first_parameter + 4 * place).value = 10
        return node

    changed = copy.copy(engine)
    changed.ggml = SimpleNamespace(**vars(ggml) | {"flash_attn_ext": with_parameter})
    with closing(Graph(changed, with_back_end=True)) as graph:
        graph.build((1, 1, 1, 32), KEYS, probe_layers(engine, graph, 1))
        assert graph.backends() == {taken_by}
