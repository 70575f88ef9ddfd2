"""These run on a GPU, or with SINKWELL_EMULATED_CORE on the binding of the emulated back end.

That works in the host's memory. For a test that takes `device`, every PyTorch tensor is then passed
off as a CUDA one. A test that takes `gpu` gets simulated GPUs beside the CPU.
"""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
sys.path += [str(HERE), str(HERE.parent / "gpu"), str(HERE.parent / "python" / "flash")]
pytest.register_assert_rewrite("any_gpu")

import emulated  # noqa: E402

# isort: split
import waits  # noqa: E402

from sinkwell import _torch_gpu  # noqa: E402

EMULATED = emulated.CORE
OWN = {"holds": _torch_gpu.holds, "stream_of": _torch_gpu.stream_of}
if EMULATED:
    _torch_gpu.holds = torch.is_tensor
    _torch_gpu.stream_of = lambda tensor: ("cuda", 0)


@pytest.fixture
def kind():
    return "cuda"


@pytest.fixture
def gpus():
    """For another process to enter."""
    return emulated.gpus


@pytest.fixture
def device():
    torch.manual_seed(0)
    return "cpu" if EMULATED else "cuda"


@pytest.fixture
def real_gpu(device):
    if EMULATED:
        pytest.skip("PyTorch's own streams, graphs and devices need a GPU")
    return device


@pytest.fixture
def simulation(monkeypatch):
    """None on a real GPU."""
    for name, function in OWN.items():
        monkeypatch.setattr(_torch_gpu, name, function)
    with emulated.gpus() as simulated, torch.no_grad():
        yield simulated


@pytest.fixture
def gpu(simulation):
    return torch.device("cuda:0")


@pytest.fixture
def second(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return torch.device("cuda:1")


@pytest.fixture
def record_waits(simulation):
    return partial(waits.recorded, simulation)
