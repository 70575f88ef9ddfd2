"""The back end under ggml's own scheduler. tests/llama_cpp has what needs llama.cpp's programs."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from ggml_graphs import Engine, Graph, back_end_for

from sinkwell.cli import main

LLAMA_CPP = Path(sys.prefix) / "llama.cpp"  # `make test-python` builds its ggml
KEYS = 768


@pytest.fixture(scope="module")
def back_end():
    return back_end_for(LLAMA_CPP / "source")


@pytest.fixture(scope="module")
def engine(back_end):
    return Engine(LLAMA_CPP / "build", back_end, 2)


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


LOAD = """
import ctypes, sys
ggml = ctypes.CDLL(sys.argv[1])
ggml.ggml_backend_load_all()
print(ggml.ggml_backend_dev_count())
"""


def load_in_a_program(back_end, **variables):
    """How many devices it then has, and what it says."""
    command = [sys.executable, "-c", LOAD, LLAMA_CPP / "build/bin/libggml.so"]
    environment = os.environ | {"GGML_BACKEND_PATH": str(back_end), **variables}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return int(run.stdout), run.stderr


def test_the_variable_loads_it(back_end):
    devices, said = load_in_a_program(back_end)
    assert devices == 2
    assert "not in use" not in said


@pytest.mark.parametrize("function", ["version", "commit"])
def test_in_another_ggml_it_says_so_and_stays_out(engine, back_end, tmp_path, function):
    own = getattr(engine.ggml, function)().split(b"-")[0]
    library = back_end.read_bytes()
    assert own in library
    other = tmp_path / back_end.name
    other.write_bytes(library.replace(own, b"9" * len(own)))
    devices, said = load_in_a_program(other)
    assert devices == 1
    assert "the back end is not in use: it was built for ggml" in said
    assert "9" * len(own) in said
    assert "for ggml 0.9.6 or later" in said


def test_a_kernel_that_does_not_exist_keeps_it_out(back_end):
    devices, said = load_in_a_program(back_end, SINKWELL_ISA="z80")
    assert devices == 1
    assert 'SINKWELL_ISA is "z80"' in said


def test_a_ggml_that_is_too_old_is_refused_with_the_oldest_that_works(tmp_path, capsys):
    for name in ("CMakeLists.txt", "include/ggml.h", "src/ggml-backend-impl.h"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        text = (LLAMA_CPP / "source/ggml" / name).read_text()
        (tmp_path / name).write_text(text.replace("GGML_TENSOR_FLAG_COMPUTE", ""))
    assert main(["ggml", str(tmp_path)]) == 1
    said = capsys.readouterr().err
    assert "is too old. The back end needs ggml 0.9.6 or later" in said
    assert "compiler" not in said


def test_a_folder_without_ggml_is_refused(tmp_path, capsys):
    assert main(["ggml", str(tmp_path)]) == 1
    assert "Name the source tree" in capsys.readouterr().err
