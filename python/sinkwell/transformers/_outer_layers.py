"""What a user finds in `cache.layers`. It gives copies, and refuses what it could only ignore."""

from typing import Any, NoReturn

import torch

from .._errors import StateError
from ._chunks.views import LayerView
from ._contents.tensors import is_in_this_process, layer_tensors, stores
from ._text.batch import Batch


class NoTensorsError(StateError, AttributeError, TypeError):
    """Also what `hasattr` and a test for an iterable expect."""


def refuse_tensors(what: str) -> NoReturn:
    raise NoTensorsError(
        f"SinkwellCache: {what}, because keys and values lie in pages. A layer's keys and values "
        "are copies. To change them, go through to_dynamic and from_dynamic. The cache itself has "
        "crop, reset, batch_select_indices, join and split."
    )


def _tensor(name: str, part: int) -> Any:
    def read(layer: "_OuterLayer") -> torch.Tensor | None:
        batch, index = layer._batch, layer._index
        if not (batch.columns and stores(batch.pool.layers[index])):
            return None
        if not is_in_this_process(batch.pool):
            raise NoTensorsError(
                f"SinkwellCache: a layer's {name} cannot be read, because the model is split over "
                "several ranks. Load it in one process."
            )
        dtype = torch.float32 if layer._decoder is None else layer._decoder.dtype
        return layer_tensors(batch, index, dtype)[part]

    def write(layer: "_OuterLayer", value: object) -> None:
        if layer.get_seq_length() or value is not None:
            refuse_tensors(f"a layer's {name} cannot be set")

    return property(read, write)


def _refusal(what: str) -> Any:
    return lambda *_, **__: refuse_tensors(what)


class _OuterLayer(LayerView):
    keys = _tensor("keys", 0)
    values = _tensor("values", 1)
    reset = crop = reorder_cache = _refusal("a layer cannot be changed by itself")
    batch_select_indices = batch_repeat_interleave = reset

    def __init__(self, index: int, batch: Batch, decoder: Any) -> None:
        self._decoder = decoder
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

    def __init__(self, batch: Batch, decoder: Any) -> None:
        """A cache from a pickle has no decoder."""
        super().__init__(_OuterLayer(i, batch, decoder) for i in range(len(batch.pool.layers)))
