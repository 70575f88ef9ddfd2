"""One layer's pages, with MLX's arrays of [batch, heads, tokens, dim] going in and out."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self, cast

import mlx.core as mx

from .._attention import attention
from .._core import Cache, Sequence
from .._errors import ArgumentError, StateError
from .._layer import Layer, Storage
from ._rows import FLOATS, as_numpy, rows_of, sequence_of
from ._state import Tokens


@mx.custom_function
def _without_backward(out: mx.array, *_: mx.array) -> mx.array:
    return out


@_without_backward.vjp
def _(*_: object) -> NoReturn:
    raise StateError("sinkwell's attention has no backward pass. Train without its caches.")


@dataclass(frozen=True)
class Contents:
    """Never changed: a change is made to forks, which share the pages that it leaves alone."""

    layer: Layer
    rewind: int
    # That of the model, as a key of FLOATS.
    dtype: str
    pool: Cache
    # One for each row of the batch.
    sequences: list[Sequence]

    @classmethod
    def empty(
        cls, rule: Layer, storage: Storage | None, rewind: int, keys: mx.array, values: mx.array
    ) -> Self:
        """With room for the likes of these keys and values."""
        names: dict[mx.Dtype, Any] = {dtype: name for name, dtype in FLOATS.items()}
        if keys.dtype not in names:
            raise ArgumentError(f"keys are {keys.dtype}, but must be float32, float16 or bfloat16.")
        batch, heads, _, dim = keys.shape
        storage = storage or names[keys.dtype]
        layer = replace(
            rule, kv_heads=heads, head_dim=dim, value_dim=values.shape[3], storage=storage
        )
        pool = Cache([layer], rewind=rewind)
        sequences = [pool.new_sequence() for _ in range(batch)]
        return cls(layer, rewind, names[keys.dtype], pool, sequences)

    @property
    def length(self) -> int:
        return self.sequences[0].length

    @property
    def floor(self) -> int:
        """The shortest length that it can be trimmed to."""
        return self.length - self.sequences[0].rewindable

    def tokens(self) -> Tokens:
        rows = zip(*(rows_of(self.layer, each) for each in self.sequences), strict=True)
        dtype = FLOATS[self.dtype]
        keys, values = (mx.stack(list(each)).swapaxes(1, 2).astype(dtype) for each in rows)
        return Tokens(keys, values, self.length)

    def holding(self, tokens: Tokens) -> Self:
        rows = zip(tokens.keys.swapaxes(1, 2), tokens.values.swapaxes(1, 2), strict=True)
        sequences = [sequence_of(self.pool, self.layer, *row, tokens.length) for row in rows]
        return replace(self, sequences=sequences)

    def trimmed(self, count: int) -> Self:
        forks = [each.fork() for each in self.sequences]
        for each in forks:
            each.rewind(count)
        return replace(self, sequences=forks)

    def __reduce__(self) -> tuple[Any, ...]:
        saved = [each.to_bytes() for each in self.sequences]
        return _unpickled, (self.layer, self.rewind, self.dtype, saved)

    def attend(
        self,
        queries: mx.array,
        keys: mx.array,
        values: mx.array,
        scale: float,
        sinks: mx.array | None,
    ) -> tuple[mx.array, Self]:
        """The result, and the contents with these keys and values added."""
        batch, _, count, _ = keys.shape
        if len(self.sequences) != batch or queries.shape[::2] != (batch, count):
            raise ArgumentError(
                f"queries are {list(queries.shape)} and keys {list(keys.shape)}, but both must "
                f"be [{len(self.sequences)}, heads, tokens, dim] for this cache."
            )
        inputs = (queries, keys, values)
        query, key, value = (as_numpy(x.swapaxes(1, 2).flatten(0, 1)) for x in inputs)
        logits = None if sinks is None else as_numpy(sinks)
        forks = [each.fork() for each in self.sequences]
        with self.pool.step(dict.fromkeys(forks, count)) as step:
            out = attention(
                step=step, layer=0, query=query, key=key, value=value, scale=scale, sinks=logits
            )
        result = mx.unflatten(mx.array(out), 0, (batch, count)).swapaxes(1, 2)
        result = cast(mx.array, _without_backward(result.astype(queries.dtype), *inputs))
        return result, replace(self, sequences=forks)


def _unpickled(layer: Layer, rewind: int, dtype: str, saved: list[bytes]) -> Contents:
    pool = Cache([layer], rewind=rewind)
    return Contents(layer, rewind, dtype, pool, [pool.load(each) for each in saved])
