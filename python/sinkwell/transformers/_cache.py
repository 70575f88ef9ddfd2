"""The cache object that transformers is given."""

import operator
from collections.abc import Callable
from typing import Any, Self

import torch
from transformers.cache_utils import Cache as HostCache
from transformers.cache_utils import CacheLayerMixin

from .._autograd import forbid_backward
from .._core import Cache
from .._errors import ArgumentError
from .._layer import Storage
from ._attention import note_update
from ._batch import Batch
from ._chunks import hidden_states, run_in_chunks
from ._inputs import checked_inputs
from ._layout import decoder_of, learned_positions, plan_layers
from ._reminder import streamed
from ._takeover import Guest, attach


class _LayerView(CacheLayerMixin):
    """What transformers expects to find for each layer. The pages are the batch's."""

    is_croppable = True
    supports_early_init = False

    def __init__(self, index: int, batch: Batch) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._index = index
        self._batch = batch

    def lazy_initialization(self, *_: Any, **__: Any) -> None:
        pass

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        note_update(self._index, key_states, value_states)
        return key_states, value_states

    def get_seq_length(self) -> int:
        return self._batch.columns

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._batch.columns + query_length, 0

    def get_max_length(self) -> int:
        return -1

    get_max_cache_shape = get_max_length


class SinkwellCache(HostCache, Guest):
    """Goes into `generate` or `forward` as `past_key_values`, and makes them attend with sinkwell.

    Later releases of transformers call that argument `cache`. Both names work.

    Args:
        model: A loaded model on the CPU. With any other cache it behaves as before.
        sink_tokens: How many first tokens stay visible beside `window`. 4 unless given.
        window: How many recent tokens each query sees. None follows the model's own layers.
        storage: "f32", "f16", "bf16", or a (key, value) pair. The model's dtype unless given.
        streaming: Measure distances inside the cache, so that text can run past the model's
            context length. On when there is a `window`, unless False.
        rewind: How many tokens `crop` can take back once the window has filled.
        max_forward: Longer inputs go through the model in chunks of this many tokens.
        max_bytes: The most that the cache's pages may take.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        sink_tokens: int | None = None,
        window: int | None = None,
        storage: Storage | None = None,
        streaming: bool | None = None,
        rewind: int = 64,
        max_forward: int = 512,
        max_bytes: int | None = None,
    ) -> None:
        self._decoder = decoder_of(model)
        if max_forward is None:
            raise ArgumentError("SinkwellCache: max_forward is None, but must be a chunk length.")
        layers = plan_layers(
            self._decoder,
            sink_tokens=sink_tokens,
            window=window,
            storage=storage,
            streaming=streaming,
        )
        self._rotates = layers[0].rope is not None
        self._max_forward = max_forward
        pool = Cache(layers, max_forward=max_forward, rewind=rewind, max_bytes=max_bytes)
        self._adopt(Batch(pool), len(layers))

    def _adopt(self, batch: Batch, layers: int) -> None:
        self._batch = batch
        super().__init__(layers=[_LayerView(index, batch) for index in range(layers)])
        attach(self._decoder, self)

    @property
    def bytes_in_use(self) -> int:
        """The bytes of pages that this cache and its copies hold, shared ones once."""
        return self._batch.pool.bytes_in_use

    @property
    def batch_size(self) -> int:
        return len(self._batch.rows) or -1

    def reset(self) -> None:
        """Forget everything."""
        self._batch.rows = []

    def crop(self, tokens_to_remove: int) -> None:
        """Forget the last n columns, given as -n."""
        count, seen = -operator.index(tokens_to_remove), self._batch.columns
        if not 0 <= count <= seen:
            raise ArgumentError(
                f"crop: the argument is {-count}, but must be from {-seen} to 0: "
                "minus the number of tokens to remove."
            )
        self._batch.truncate(seen - count)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        """Keep these rows. Repeated ones share their pages."""
        if self._batch.rows:
            try:
                rows = torch.arange(len(self._batch.rows))[indices].reshape(-1).tolist()
            except IndexError as error:
                raise ArgumentError(f"SinkwellCache: no such rows: {error}.") from None
            self._batch.rows = self._batch.select(rows).rows

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self._batch.rows)).repeat_interleave(repeats))

    def __copy__(self) -> Self:
        """A fork for the same model, in the same pool."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._adopt(self._batch.select(range(len(self._batch.rows))), len(self.layers))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"SinkwellCache({self._batch.columns} tokens seen, {self.bytes_in_use} bytes)"

    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        if decoder is not self._decoder:
            raise ArgumentError("SinkwellCache: this cache was made for another model.")
        as_dict = arguments.pop("return_dict", decoder.config.return_dict)
        inputs = checked_inputs(arguments, decoder.config, self._batch, learned_positions(decoder))
        output = run_in_chunks(forward, inputs, self._batch, self._max_forward, self._rotates)
        streamed.set(self._rotates)
        if torch.is_grad_enabled():
            sources = [*decoder.parameters(), *inputs.per_token.values()]
            for state in hidden_states(output):
                forbid_backward(state, sources)
        return output.to_tuple() if as_dict is False else output
