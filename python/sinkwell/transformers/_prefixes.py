"""A prefix index that hands out SinkwellCaches."""

import copy
from array import array
from collections.abc import Iterable
from typing import Any

import safetensors.torch
import torch

from .._errors import ArgumentError, shown
from .._limits import MOST_ITEMS, check_count, listed
from .._prefixes.index import PrefixStats, checked_stores
from .._prefixes.store import Store
from .._prefixes.tiers import FLUSH_SECONDS
from ._cache import SinkwellCache
from ._model.function import Function, function_of
from ._model.identity import Identities
from ._model.rope import changing_rope_type, rotaries_of
from ._text.history import History
from ._text.rows import Row, changes_among


class SinkwellPrefixes:
    """Starts each text from the longest prefix that the model has read before.

    Args:
        cache: The caches from `lookup` have its options, and share its pool and its `max_bytes`.
        interval: With a window, a checkpoint is kept every so many tokens.
        max_bytes: The most that checkpoints may hold.
        stores: Where prefixes outlive the process. Only the very same model finds them there.
        timeout: The most seconds for which a lookup waits for the stores.
    """

    def __init__(
        self,
        cache: SinkwellCache,
        *,
        interval: int | None = 1024,
        max_bytes: int | None = None,
        stores: Iterable[Store] = (),
        timeout: float = 5.0,
    ) -> None:
        _require_cache("SinkwellPrefixes", cache)
        binding = cache._bound("SinkwellPrefixes")
        self._decoder = binding.decoder
        if not cache._batch.columns:
            binding.plan_again(cache._batch, cache._traits.policy)
        if kind := changing_rope_type(*rotaries_of(self._decoder)):
            raise ArgumentError(
                f"SinkwellPrefixes: RoPE of type {kind!r} depends on the text's length, so texts "
                "with a common prefix do not have common keys."
            )
        self._recurrent = bool(binding.runner.recurrent)
        stores = checked_stores(stores)
        self._identities = Identities(self._decoder) if stores else None
        if self._identities:
            self._identities.of(function_of(self._decoder))  # now, and not in the first request
        self._index = cache._batch.pool.new_index(
            # A state is known only between forwards, so checkpoints inside one would be of no use.
            interval=None if self._recurrent else interval,
            max_bytes=max_bytes,
            stateful=self._recurrent,
            stores=stores,
            timeout=timeout,
        )
        self._empty = copy.copy(cache)
        self._empty.reset()

    def lookup(
        self,
        input_ids: torch.Tensor,
        *,
        marks: Iterable[int] = (),
        namespace: str = "",
        **inputs: Any,
    ) -> SinkwellCache:
        """A new cache that holds the longest known prefix of the text, short of its last token.

        Args:
            input_ids: One text without padding, as [tokens] or [1, tokens].
            marks: Lengths at which to keep a checkpoint, such as that of the system prompt.
            namespace: Only what was inserted under the same one is found, and only what the model
                read with its present weights and adapters.
            **inputs: The rest of a processor's output, such as `pixel_values`. The model's towers
                run on it, so that only a prefix with the same images is found.
        """
        tokens = _one_text("lookup", input_ids).tolist()
        shifts: list[int] = []
        if inputs:
            whole = input_ids.view(1, -1)
            tokens, shifts = self._empty._bound("lookup").marks_of(
                inputs | {"input_ids": whole}, self._empty._batch
            )
        if not isinstance(marks, Iterable) or getattr(marks, "ndim", 1) == 0:
            raise ArgumentError(f"lookup: marks is {shown(marks)}, but must list lengths.")
        marks = listed("lookup: marks", marks, MOST_ITEMS)
        if self._recurrent and marks:
            raise ArgumentError(
                "lookup: this model's recurrent state is known only between forwards. "
                "Give no marks, but read the text up to each and insert the cache there."
            )
        function = function_of(self._decoder)
        namespace = self._namespace("lookup", function, namespace)
        sequence, state = self._index.lookup(tokens, namespace=namespace, return_state=True)
        for length in () if self._recurrent else (*marks, len(tokens)):
            self._index.mark(sequence, length)
        history = History(array("q", tokens[: sequence.length]))
        row = Row(sequence, [], history, safetensors.torch.load(state) if state else {})
        row.shifts = changes_among(shifts[: sequence.length], 0, 0)
        row.compact()
        cache = copy.copy(self._empty)
        cache._batch.replace(cache._batch.pool, [row], function)
        return cache

    def insert(
        self, cache: SinkwellCache, input_ids: torch.Tensor | None = None, *, namespace: str = ""
    ) -> bool:
        """Lets lookups find what a cache of one row has read. False if there is no room for that.

        `input_ids` is the text, without padding. It is needed only from 32,768 tokens on.
        """
        _require_cache("insert", cache)
        row = cache._batch.only_row("insert")
        row.require_no_source("insert")
        length = row.sequence.length
        if input_ids is not None:
            text = _one_text("insert", input_ids)
            if row.history.shared_with(text) != length:
                raise ArgumentError(
                    f"insert: input_ids does not begin with the {length:,} tokens of the cache."
                )
            tokens = text[:length].tolist()
        elif row.history.digested:
            raise ArgumentError(
                f"insert: the cache no longer has the ids of all its {length:,} tokens. "
                "Give the text as input_ids."
            )
        else:
            tokens = row.history.recent.tolist()
        state = row.state_bytes() if self._recurrent else None
        namespace = self._namespace("insert", cache._function(), namespace)
        return self._index.insert(row.sequence, tokens, namespace=namespace, state=state)

    def flush(self, timeout: float = FLUSH_SECONDS) -> bool:
        """Waits until every store has what was inserted. False if one lacks some of it."""
        return self._index.flush(timeout)

    def stats(self) -> PrefixStats:
        """Counts of lookups, hits, checkpoints and bytes."""
        return self._index.stats()

    def clear(self) -> None:
        """Drop every checkpoint. The stores keep theirs."""
        self._index.clear()

    def _namespace(self, call: str, function: Function, name: object) -> str:
        """Each function has namespaces of its own."""
        if not isinstance(name, str):
            raise ArgumentError(f"{call}: namespace is {shown(name)}, but must be a string.")
        return (self._identities.of(function) if self._identities else function.key) + name


def _require_cache(call: str, cache: object) -> None:
    if not isinstance(cache, SinkwellCache):
        raise ArgumentError(
            f"{call}: cache is a {type(cache).__name__}, but must be a SinkwellCache."
        )


def _one_text(call: str, ids: object) -> torch.Tensor:
    if isinstance(ids, torch.Tensor) and ids.ndim and ids.shape[:-1] in ((), (1,)):
        check_count(f"{call}: input_ids", ids)
        return ids.flatten().cpu()
    found = list(ids.shape) if isinstance(ids, torch.Tensor) else f"a {type(ids).__name__}"
    raise ArgumentError(f"{call}: input_ids is {found}, but must be a tensor of [1, tokens].")
