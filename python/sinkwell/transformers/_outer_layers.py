"""What a user finds in `cache.layers`. It tells lengths, and refuses what it could only ignore."""

from typing import Any, NoReturn

from .._errors import StateError
from ._chunks.views import LayerView
from ._text.batch import Batch


class NoTensorsError(StateError, AttributeError, TypeError):
    """Also what `hasattr` and a test for an iterable expect."""


def refuse_tensors(what: str) -> NoReturn:
    raise NoTensorsError(
        f"SinkwellCache: {what}, because keys and values lie in pages that only attention uses. "
        "The cache itself has get_seq_length, bytes_in_use, crop, reset, batch_select_indices "
        "and save."
    )


def _tensor(name: str) -> Any:
    def read(layer: "_OuterLayer") -> None:
        if layer.get_seq_length():
            refuse_tensors(f"a layer's {name} cannot be read")

    def write(layer: "_OuterLayer", value: object) -> None:
        if layer.get_seq_length() or value is not None:
            refuse_tensors(f"a layer's {name} cannot be set")

    return property(read, write)


def _refusal(what: str) -> Any:
    return lambda *_, **__: refuse_tensors(what)


class _OuterLayer(LayerView):
    keys = _tensor("keys")
    values = _tensor("values")
    reset = crop = reorder_cache = _refusal("a layer cannot be changed by itself")
    batch_select_indices = batch_repeat_interleave = reset

    def __init__(self, index: int, batch: Batch) -> None:
        self._index = index
        self._batch = batch
        self._columns = lambda: batch.columns

    @property
    def is_initialized(self) -> bool:  # type: ignore[override]
        return self.get_seq_length() > 0

    def offload(self) -> None:
        if self._batch.pool.devices[self._index].type != "cpu":
            refuse_tensors("a layer cannot be offloaded")

    def prefetch(self) -> None:
        """The pages are on the layer's device."""


class OuterLayers(list[Any]):
    __setitem__ = __delitem__ = append = insert = extend = _refusal("layers cannot be replaced")
    pop = remove = clear = reverse = __setitem__

    def __init__(self, batch: Batch) -> None:
        super().__init__(_OuterLayer(index, batch) for index in range(len(batch.pool.layers)))
