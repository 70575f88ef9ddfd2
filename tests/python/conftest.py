import signal

import pytest

import sinkwell as sw


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_interrupts():
    """A process that was started in the background would ignore it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    sw.set_threads(None)
