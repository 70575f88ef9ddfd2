import sys

import pytest
import torch

from sinkwell.bench import timing


@pytest.fixture(autouse=True)
def _brief_samples(monkeypatch):
    """No test here looks at how long anything really takes."""
    monkeypatch.setattr(timing, "SAMPLE_SECONDS", 1e-4)
    monkeypatch.setattr(timing, "IDLE_SECONDS", 1e-4)
    monkeypatch.setattr(timing, "PATIENCE_SECONDS", 1e-4)
    monkeypatch.setattr("sinkwell.bench.machine.PEAK_ROUNDS", 10)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def _without_vllm(monkeypatch):
    """The tests are the same whether or not it is installed."""
    monkeypatch.setitem(sys.modules, "vllm", None)
