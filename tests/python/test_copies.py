"""Values and errors survive `copy` and `pickle`, as they must to reach another process."""

import copy
import pickle

import pytest

import sinkwell as sw
from sinkwell import borrowed

LAYER = sw.Layer(2, 8, window=4, storage=("int8", "int4"), rope=sw.Rope(frequencies=[0.5]))
pytestmark = pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)


def test_values(again):
    info = sw.inspect_saved(sw.Cache([LAYER, None]).new_sequence().to_bytes(metadata={"a": "b"}))
    for value in (LAYER, LAYER.rope, info, borrowed.Entry(1, 2, page_table=[3])):
        assert again(value) == value
    assert hash(again(LAYER)) == hash(LAYER)


def test_errors(again):
    cache = sw.Cache([LAYER], max_bytes=1)
    request = {cache.new_sequence(): 1}
    with pytest.raises(sw.CapacityError) as raised:
        cache.step(request)
    assert again(raised.value).shortfall == cache.bytes_needed(request) - 1
    kinds = (sw.Error, sw.ArgumentError, sw.StateError, sw.FormatError, sw.DeviceError)
    for error in (raised.value, *(kind("words") for kind in kinds)):
        assert (type(again(error)), str(again(error))) == (type(error), str(error))
