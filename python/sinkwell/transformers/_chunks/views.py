"""The layers that a model finds in its cache during a chunk. Keys and values are in pages."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin, LinearAttentionLayer

from transformers import cache_utils

from .._model.transfers import moved
from .._text.rows import INDEXED, State
from .attention import note_update

# Where transformers keeps an indexer's keys. Its older releases have another form, or none.
IndexerLayer: Any = getattr(cache_utils, "DynamicCompressedLayer", type("NoLayer", (), {}))
# For each kind of state, the attribute of transformers' layer that has it.
_HOLDERS = {
    "conv": "conv_states",
    "recurrent": "recurrent_states",
    INDEXED: "compressed_states",
    "tail": "compression_tails",
}


class LayerView(CacheLayerMixin):
    is_croppable = True
    supports_early_init = False

    def __init__(self, index: int, columns: Callable[[], int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._index = index
        self._columns = columns

    def lazy_initialization(self, *_: Any, **__: Any) -> None:
        pass

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return note_update(self._index, key_states, value_states)

    def get_seq_length(self) -> int:
        return self._columns()

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._columns() + query_length, 0

    def get_max_length(self) -> int:
        return -1


class _StatefulView(LayerView, LinearAttentionLayer, IndexerLayer):  # type: ignore[misc, unused-ignore]
    """The state is in transformers' own layers. Some models attend in the same layer too."""

    is_compileable = False
    lazy_initialization = LinearAttentionLayer.lazy_initialization  # type: ignore[assignment]

    def __init__(
        self, index: int, columns: Callable[[], int], states: int, device: torch.device
    ) -> None:
        LayerView.__init__(self, index, columns)
        LinearAttentionLayer.__init__(self, number_of_states=states)
        self.compressed_states: dict[str, torch.Tensor] = {}
        self.compression_tails: dict[str, torch.Tensor] = {}
        # transformers would copy this count there itself, and so wait for a GPU in every chunk.
        if (count := getattr(self, "cumulative_length_linear", None)) is not None:
            self.cumulative_length_linear = torch.zeros_like(count, device=device)


def layer_views(count: int, columns: Callable[[], int]) -> list[Any]:
    return [LayerView(index, columns) for index in range(count)]


def put_states(
    views: list[Any], layers: Mapping[int, torch.device], count: int, rows: list[State]
) -> None:
    """Gives these layers `count` states each: copies of the rows', which the model will change.

    A state from a file, a pickle or a prefix index is still on the host.
    """
    for layer, device in layers.items():
        views[layer] = _StatefulView(layer, views[layer].get_seq_length, count, device)
    for name in rows[0]:
        place, kind, index = name.split(".")
        view = views[int(place)]
        stacked = torch.stack([moved(row[name], layers[int(place)]) for row in rows])
        if update := getattr(view, f"update_{kind}_state", None):
            update(stacked, int(index))
        else:
            getattr(view, _HOLDERS[kind])[index] = stacked


def take_states(views: list[Any], layers: Iterable[int], rows: int) -> list[State]:
    stacked = {
        f"{layer}.{kind}.{index}": state
        for layer in layers
        for kind, holder in _HOLDERS.items()
        for index, state in getattr(views[layer], holder).items()
        if state is not None
    }
    return [{name: state[row] for name, state in stacked.items()} for row in range(rows)]
