"""Feeds a case's tokens to a cache, and compares each result with that of one whole step."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._attention import attention
from .._core import Cache, Sequence, Step, Tree
from .._errors import Error
from .cases import TAIL, Case
from .devices import Device
from .tokens import Floats, Tokens


class MismatchError(Error):
    """A result that breaks a promise."""


class Trial:
    """A token is named by its row in `Tokens`, which for one of the text is its position.

    Attributes:
        whole: [tokens, heads, value_dim + 1]: the outputs, each followed by its lse, of the text in
            one step.
        start, end: The positions of the text's tail.
    """

    def __init__(self, case: Case, device: Device) -> None:
        self.case, self._device = case, device
        self.tokens = Tokens(case)
        self.start, self.end = case.tokens - TAIL, case.tokens
        self.cache = self.new_cache()
        with self.cache.step({self.cache.new_sequence(): self.end}) as step:
            self.whole = self._attend(step, list(range(self.end)))

    def new_cache(self) -> Cache:
        return Cache([self.case.layer], rewind=TAIL, device=self._device.name)

    def holding(self, length: int) -> Sequence:
        """A new sequence with the text's beginning. One query for each KV head makes that cheap."""
        sequence = self.cache.new_sequence()
        if length:
            with self.cache.step({sequence: length}) as step:
                stored = self._keys_and_values(list(range(length)))
                attention(step=step, layer=0, query=stored["key"], **stored)
        return sequence

    def feed(
        self,
        batch: Mapping[Sequence, Iterable[int]],
        *,
        tree: Tree | None = None,
        accept: int | list[int] | None = None,
        since: int = 0,
    ) -> None:
        """One step. Raises unless the text's tokens from position `since` on get the same bits."""
        parts = {sequence: list(part) for sequence, part in batch.items()}
        rows = [row for part in parts.values() for row in part]
        with self.cache.step({each: tree or len(part) for each, part in parts.items()}) as step:
            results = self._attend(step, rows)
            if accept is not None:
                for sequence in parts:
                    step.accept(sequence, accept)
        compared = np.array(rows) >= since
        positions = np.array(rows)[compared]
        found, expected = results[compared], self.whole[positions]
        differs = (found.view(np.uint32) != expected.view(np.uint32)).any(axis=(1, 2))
        if differs.any():
            raise MismatchError(
                f"{differs.sum()} of a step's {len(rows)} tokens differ from the text in one step, "
                f"by up to {np.abs(found - expected).max():.2g}. "
                f"The first is at position {positions[differs][0]}."
            )

    def _keys_and_values(self, rows: list[int]) -> dict[str, Any]:
        arrays = {"key": self.tokens.key}
        if not self.case.layer.values_in_keys:
            arrays["value"] = self.tokens.value
        return {name: self._device.put(x[rows], self.case.dtype) for name, x in arrays.items()}

    def _attend(self, step: Step, rows: list[int]) -> Floats:
        case, tokens, put = self.case, self.tokens, self._device.put
        # Memory that is used again could still hold the right answer.
        blank = np.full((len(rows), case.heads, case.value_dim), np.nan, np.float32)
        results = attention(
            step=step,
            layer=0,
            query=put(tokens.query[rows], case.dtype),
            **self._keys_and_values(rows),
            softcap=case.softcap,
            sinks=None if tokens.sinks is None else put(tokens.sinks, "f32"),
            alibi_slopes=None if tokens.slopes is None else put(tokens.slopes, "f32"),
            out=put(blank, case.dtype),
            return_lse=True,
        )
        out, lse = map(self._device.get, results)
        return np.concatenate([out, lse[..., None]], axis=-1)
