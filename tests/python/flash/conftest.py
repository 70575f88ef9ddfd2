import sys

import pytest


@pytest.fixture
def uninstall():
    """A function that undoes `install`. It also runs after the test."""

    def remove():
        for name in [name for name in sys.modules if name.startswith("flash_attn")]:
            del sys.modules[name]

    yield remove
    remove()
