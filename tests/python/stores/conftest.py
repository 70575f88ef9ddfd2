import pytest
from valkey_server import Valkey

import sinkwell as sw
from stored_texts import DictStore


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as server:
        yield server


@pytest.fixture(params=["disk", "valkey", "memory", "own"])
def store(request, tmp_path):
    if request.param == "valkey":
        return sw.RedisStore(request.getfixturevalue("valkey").url)
    if request.param == "disk":
        return sw.DiskStore(tmp_path)
    return sw.MemoryStore(1 << 30) if request.param == "memory" else DictStore()
