"""These run on a GPU, or with SINKWELL_EMULATED_CORE on the binding of the emulated back end.

That works in the host's memory, so every PyTorch tensor is then passed off as a CUDA one.
"""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[1] / "python" / "flash"))

EMULATED = os.environ.get("SINKWELL_EMULATED_CORE")
if EMULATED:
    os.environ["SINKWELL_EMULATE_IN_HOST_MEMORY"] = "1"
    spec = importlib.util.spec_from_file_location("sinkwell._core", EMULATED)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    from sinkwell import _cuda

    _cuda.holds = torch.is_tensor
    _cuda.stream_of = lambda tensor: 0


@pytest.fixture
def device():
    torch.manual_seed(0)
    return "cpu" if EMULATED else "cuda"


@pytest.fixture
def gpu(device):
    if EMULATED:
        pytest.skip("PyTorch's own streams, graphs and devices need a GPU")
    return device
