"""These need the environment that `make test-vllm` makes."""

import os

import pytest

os.environ |= {
    "SINKWELL_VLLM": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="rewrite tests/fixtures/vllm")


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """A function that gives the back end's calls so far."""
    from vllm_calls import read_watched

    monkeypatch.setenv("WATCH_FILE", str(path := tmp_path / "calls"))
    path.touch()
    return lambda: list(read_watched(path))


@pytest.fixture
def start():
    """Starts an engine in this process."""
    from vllm import LLM
    from vllm.distributed import cleanup_dist_env_and_memory

    engines = []
    usual = {"dtype": "float32", "enforce_eager": True, "max_model_len": 512, "max_num_seqs": 4}

    def start(model, **options):
        engines.append(LLM(str(model), **usual | {"kv_cache_memory_bytes": 2**28} | options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.llm_engine.engine_core.shutdown()
    cleanup_dist_env_and_memory()
