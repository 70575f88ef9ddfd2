import pytest

from vllm_replay import back_end


@pytest.fixture
def host():
    with back_end() as made:
        yield made
