"""The methods of a SinkwellCache that convert, join and split it."""

import copy
from collections.abc import Iterable
from typing import Any, Self

import torch
from transformers.cache_utils import DynamicCache

from ..._errors import ArgumentError, StateError, shown
from .._calls.guest import BatchGuest
from .._chunks.inputs import checked_text
from .._chunks.intake import Intake
from .._media.arguments import placeholders
from .._model.function import function_of
from .._model.transfers import CPU
from .._text.batch import Batch
from .._text.sources import Source
from .from_stock import Held, rows_from_stock, stock_columns
from .joining import join_batches, split_batch
from .tensors import is_in_this_process, read_row, stores, token_columns
from .to_stock import cross_to_stock, to_stock


class OpenContents(BatchGuest):
    def _with_batch(self, batch: Batch) -> Self:
        """A cache for the same model."""
        raise NotImplementedError

    @property
    def self_attention_cache(self) -> Self:
        """As in an EncoderDecoderCache, once it has read an encoder's output."""
        self._sources()
        return self

    @property
    def cross_attention_cache(self) -> DynamicCache:
        """A copy, which is kept until a reset, since Whisper asks again for each row and layer."""
        batch, sources = self._batch, self._sources()
        if batch.cross_copy is None or batch.cross_copy[0] != sources:
            batch.cross_copy = sources, cross_to_stock(sources)
        return batch.cross_copy[1]

    def _sources(self) -> list[Source]:
        if sources := [row.source for row in self._batch.rows if row.source]:
            return sources
        raise AttributeError("This SinkwellCache has not read the output of an encoder.")

    def attention_mask(self) -> torch.Tensor:
        """[rows, columns] for what the cache has seen: 1 for a token, and 0 for padding."""
        rows = [token_columns(row) for row in self._batch.rows]
        mask = torch.stack(rows) if rows else torch.zeros(0, 0, device=CPU)
        return mask.to(self._batch.pool.devices[0], torch.int64)

    def to_dynamic(self) -> DynamicCache:
        """A copy of the contents, from which the model goes on with its own attention.

        Raises:
            ArgumentError: That attention would see other keys, as it would beyond a `window`.
        """
        batch, decoder = self._own_batch("to_dynamic"), self._bound("to_dynamic").decoder
        self._require_stock_form("to_dynamic")
        if difference := batch.difference(function_of(decoder)):
            raise StateError(
                f"to_dynamic: the model has changed since it read this text: {difference}."
            )
        return to_stock(batch, decoder)

    @classmethod
    def from_dynamic(
        cls,
        model: torch.nn.Module,
        cache: DynamicCache,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        **options: Any,
    ) -> Self:
        """A new cache with a copy of what this model, as it is now, has put into a stock one.

        `input_ids` and `attention_mask` are the text that it has read. They may go on beyond that,
        as the result of `generate` does. `options` are those of the constructor.
        """
        made = cls(model, **options)  # type: ignore[call-arg]
        batch = made._own_batch("from_dynamic")
        made._require_stock_form("from_dynamic")
        columns = stock_columns(cache, batch.pool.layers)
        text = {"input_ids": input_ids, "attention_mask": attention_mask}
        marks, is_token = checked_text("from_dynamic", text, made._traits.embeds_types)
        if marks.shape[1] < columns:
            raise ArgumentError(
                f"from_dynamic: input_ids has {marks.shape[1]} columns, but the cache has read "
                f"{columns}. Give the whole text."
            )
        _refuse_media(made._bound("from_dynamic").runner.intake, marks[:, :columns])
        if columns:
            rows = rows_from_stock(
                cache, batch.pool, marks[:, :columns], is_token[:, :columns], made._read_alone
            )
            batch.replace(batch.pool, rows, function_of(made._bound("from_dynamic").decoder))
        return made

    @classmethod
    def join(cls, caches: Iterable[Self]) -> Self:
        """One cache with the rows of all these, which stay as they are. No page is copied.

        Shorter rows get padding on the left, which `attention_mask()` shows. An empty cache gives
        one row that is all padding.
        """
        parts = list(caches) if isinstance(caches, Iterable) and not isinstance(caches, cls) else []
        if not parts or not all(isinstance(part, OpenContents) for part in parts):
            raise ArgumentError(
                f"join: caches is {shown(parts or caches)}, but must be a list of SinkwellCaches."
            )
        for number, part in enumerate(parts):
            if part._bound("join").decoder is not parts[0]._bound("join").decoder:
                raise ArgumentError(
                    f"join: cache {number} was made for another model than cache 0."
                )
        batches = [part._own_batch("join") for part in parts]
        return parts[0]._with_batch(join_batches(batches, parts[0]._traits.rope_border))

    def split(self) -> list[Self]:
        """A cache for each row, without its padding. This one stays, and no page is copied."""
        return [
            self._with_batch(each) for each in split_batch(self._batch, self._traits.rope_border)
        ]

    def _require_stock_form(self, call: str) -> None:
        profile = self._bound(call).runner.profile
        if profile.has_indexer:
            raise ArgumentError(
                f"{call}: this model has an indexer, whose keys are not converted. "
                "Give the model the text afresh."
            )
        if profile.changes_keys:
            raise ArgumentError(
                f"{call}: this model changes its keys after it has cached them, so sinkwell "
                "stores them in another form than a DynamicCache does."
            )

    def _own_batch(self, call: str) -> Batch:
        self._batch.require_no_tree(call)
        if not is_in_this_process(self._batch.pool):
            raise ArgumentError(
                f"{call}: the model's layers are split over several ranks, which keep their own "
                "keys. Load it in one process."
            )
        return self._batch

    def _read_alone(self, ids: torch.Tensor) -> Held:
        """The keys and values that the model makes for a text of one row."""
        binding, alone = self._bound("from_dynamic"), copy.copy(self)
        with torch.no_grad():
            binding.decoder(input_ids=ids[None], **{binding.runner.cache_argument: alone})
        pool, (row,) = alone._batch.pool, alone._batch.rows
        return {
            i: read_row(pool, row, i)[1] for i, layer in enumerate(pool.layers) if stores(layer)
        }


def _refuse_media(intake: Intake, ids: torch.Tensor) -> None:
    if placeholders(ids, intake).any():
        raise ArgumentError(
            "from_dynamic: input_ids has image tokens or the like, and a DynamicCache does not say "
            "what they stand for. Give the model that input afresh."
        )
