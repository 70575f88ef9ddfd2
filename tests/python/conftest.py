import atexit
import gc
import signal

import pytest
import torch

import sinkwell as sw
import thrift  # noqa: F401


def pytest_collection_finish():
    """What has been imported stays, so a test that collects need not look at it."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaked


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_interrupts():
    """A process that was started in the background would ignore it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _seed():
    """The commands seed it from the system, so without this a test's numbers would vary."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    sw.set_threads(None)
