import pytest

import sinkwell as sw


@pytest.fixture(autouse=True)
def _default_threads():
    yield
    sw.set_threads(None)
