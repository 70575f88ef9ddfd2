"""What the commands ask of torch.cuda, against mocks with PyTorch's own signatures."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import sinkwell as sw
from sinkwell import _gpu

FUNCTIONS = ("device_count", "set_device", "get_device_properties", "Event", "CUDAGraph", "graph")


@pytest.fixture
def cuda(monkeypatch):
    cuda = mock.Mock()
    for name in FUNCTIONS:
        cuda.attach_mock(mock.create_autospec(getattr(torch.cuda, name)), name)
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    cuda.device_count.return_value = 2
    facts = SimpleNamespace(name="Mock", major=9, minor=0, L2_cache_size=50)
    cuda.get_device_properties.return_value = facts
    monkeypatch.setattr(_gpu, "Cache", lambda layers, device: None)
    return cuda


def test_the_device_that_is_named_becomes_the_current_one(cuda):
    gpu = _gpu.Gpu("cuda:1")
    assert (gpu.name, gpu.processor, gpu.l2_bytes) == ("cuda:1", "Mock (sm_90)", 50)
    cuda.set_device.assert_called_once_with(1)


def test_a_pytorch_that_lacks_the_device_is_refused(cuda):
    cuda.device_count.return_value = 0
    with pytest.raises(sw.DeviceError, match="finds 0 CUDA devices"):
        _gpu.Gpu("cuda")


def test_only_the_counted_calls_lie_between_the_events(cuda):
    order, event = [], cuda.Event.return_value
    event.record.side_effect = lambda: order.append("event")
    event.elapsed_time.side_effect = lambda end: order.append("read") or 250.0
    event.synchronize.side_effect = lambda: order.append("wait")
    assert _gpu.Gpu("cuda").seconds(lambda: order.append("call"), 2) == 0.25
    assert order == ["call", "event", "call", "call", "event", "wait", "read"]


def test_a_call_is_made_inside_the_capture(cuda):
    order, capture = [], cuda.graph.return_value
    capture.__enter__.side_effect = lambda: order.append("begin")
    capture.__exit__.side_effect = lambda *_: order.append("end")
    replay = _gpu.Gpu("cuda").capture(lambda: order.append("call"))
    assert (order, replay) == (["begin", "call", "end"], cuda.CUDAGraph.return_value.replay)
