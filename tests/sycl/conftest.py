"""The fixtures of `any_gpu`: PyTorch's own XPU, or else a simulated one on SYCL's CPU device.

Only a test that takes one of them imports PyTorch, or is simulated.
"""

import sys
from functools import partial
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path += [str(HERE), str(HERE.parent / "gpu"), str(HERE.parent / "python" / "flash")]
pytest.register_assert_rewrite("any_gpu")


@pytest.fixture
def kind():
    return "xpu"


@pytest.fixture
def gpus():
    import simulated_xpu

    return simulated_xpu.gpus


@pytest.fixture
def simulation(gpus):
    """None on a real GPU."""
    import torch

    torch.manual_seed(0)
    with gpus() as simulated, torch.no_grad():
        yield simulated


@pytest.fixture
def gpu(simulation):
    import torch

    return torch.device("xpu:0")


@pytest.fixture
def device(gpu):
    return gpu


@pytest.fixture
def real_gpu(simulation):
    if simulation:
        pytest.skip("PyTorch's own dispatch and compiler need a GPU")
    return "xpu"


@pytest.fixture
def second(gpu):
    import torch

    if torch.xpu.device_count() < 2:
        pytest.skip("needs two GPUs")
    return torch.device("xpu:1")


@pytest.fixture
def record_waits(simulation):
    import waits

    if simulation is None:
        pytest.skip("torch.xpu does not report its waits")
    return partial(waits.recorded, simulation)
