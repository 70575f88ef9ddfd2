"""What the commands ask of torch.xpu, against mocks with PyTorch's own signatures."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import sinkwell as sw
from sinkwell import _gpu

FUNCTIONS = (
    "device_count",
    "set_device",
    "get_device_properties",
    "Event",
    "synchronize",
    "empty_cache",
)


@pytest.fixture
def xpu(monkeypatch):
    xpu = mock.Mock()
    for name in FUNCTIONS:
        xpu.attach_mock(mock.create_autospec(getattr(torch.xpu, name)), name)
        monkeypatch.setattr(torch.xpu, name, getattr(xpu, name))
    xpu.device_count.return_value = 2
    facts = SimpleNamespace(name="Mock", driver_version="1.6", last_level_cache_size=50)
    xpu.get_device_properties.return_value = facts
    monkeypatch.setattr(_gpu, "Cache", lambda layers, device: None)
    return xpu


def test_the_device_that_is_named_becomes_the_current_one(xpu):
    gpu = _gpu.Gpu("xpu:1")
    assert (gpu.name, gpu.processor, gpu.l2_bytes) == ("xpu:1", "Mock (driver 1.6)", 50)
    assert not gpu.has_graphs
    xpu.set_device.assert_called_once_with(1)


def test_a_pytorch_that_lacks_the_device_is_refused(xpu):
    assert (_gpu.pytorch_has("xpu:1"), _gpu.pytorch_has("xpu:2")) == (True, False)
    with pytest.raises(sw.DeviceError, match=r"finds 2 XPU devices\. .* built for XPU"):
        _gpu.Gpu("xpu:2")


def test_the_clock_the_wait_and_the_memory_are_those_of_xpu(xpu):
    xpu.Event.return_value.elapsed_time.return_value = 250.0
    gpu = _gpu.Gpu("xpu")
    assert gpu.seconds(lambda: None, 2) == 0.25
    gpu.wait()
    gpu.release_memory()
    assert xpu.mock_calls[-2:] == [mock.call.synchronize(), mock.call.empty_cache()]
