"""One layer's cache, with the methods that mlx-lm calls."""

import copy
import operator
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import mlx.core as mx

from .._core import Cache, peak_bytes
from .._errors import ArgumentError, StateError, shown
from .._layer import Layer, Storage, StorageName
from ._contents import Contents
from ._origin import Origin
from ._stand_ins import Keys, Mask, Values
from ._state import Tokens

DEFAULT_REWIND = 64
DEFAULT_GROUP_SIZE = 64
STORAGE_OF_BITS: dict[int, StorageName] = {8: "int8", 4: "int4"}


@dataclass
class _Floor:
    """The shortest length that some layers can all be trimmed to."""

    length: int = 0


class LayerCache:
    """It must never have an attribute `bits`, by which mlx-lm knows its own quantised cache."""

    def __init__(self, window: int | None, keep: int, storage: Storage | None, rewind: int) -> None:
        self._rule = Layer(1, 1, window=window, sink_tokens=keep, storage=storage or "f32")
        Cache([self._rule], rewind=rewind)  # for its refusals
        self._storage = None if storage is None else self._rule.storage
        self._rewind = rewind
        self._group_size = DEFAULT_GROUP_SIZE
        self._contents: Contents | None = None
        self._origin: Origin | None = None
        self._floor = _Floor()
        # From `update_and_fetch` until attention, or else the next use of the cache, stores them.
        self._pending: Keys | None = None

    @property
    def offset(self) -> int:
        """The tokens seen, those that have left the window included. Lowering it trims."""
        return self._length + (0 if self._pending is None else self._pending.new.shape[2])

    @offset.setter
    def offset(self, offset: int) -> None:
        if _count("offset", offset) > self.offset:
            raise ArgumentError(
                f"offset cannot be raised from {self.offset:,} to {offset:,}. Set state instead."
            )
        self.trim(self.offset - offset)

    @property
    def keys(self) -> mx.array | None:
        """A copy, as in `state`."""
        return self.keys_and_values()[0]

    @keys.setter
    def keys(self, keys: object) -> None:
        _refuse_assignment("keys")

    @property
    def values(self) -> mx.array | None:
        """A copy, as in `state`."""
        return self.keys_and_values()[1]

    @values.setter
    def values(self, values: object) -> None:
        _refuse_assignment("values")

    def keys_and_values(self) -> tuple[mx.array, mx.array] | tuple[None, None]:
        """Copies, as in `state`."""
        tokens = self._tokens()
        return (tokens.keys, tokens.values) if tokens else (None, None)

    @property
    def nbytes(self) -> int:
        """At most this much is held. Pages that are shared with copies count for each."""
        if (held := self._settled()) is None or not self._length:
            return 0
        peak = peak_bytes([held.layer], context=self._length, max_forward=1, rewind=self._rewind)
        return min(held.pool.bytes_in_use, peak * len(held.sequences))

    def size(self) -> int:
        window = self._rule.window
        return self.offset if window is None else min(self.offset, self._rule.sink_tokens + window)

    def empty(self) -> bool:
        return self.offset == 0

    def make_mask(
        self,
        N: int,  # noqa: N803
        window_size: int | None = None,
        return_array: bool = False,
    ) -> Mask:
        return Mask((self.offset,), window_size)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[Keys, Values]:
        """Stand-ins, which only `mx.fast.scaled_dot_product_attention` takes."""
        if not (isinstance(keys, mx.array) and isinstance(values, mx.array)):
            raise ArgumentError(
                f"update_and_fetch: keys are a {type(keys).__name__} and values a "
                f"{type(values).__name__}, but both must be arrays of MLX."
            )
        if keys.ndim != 4 or values.shape[:-1] != keys.shape[:-1]:
            raise ArgumentError(
                f"update_and_fetch: keys are {list(keys.shape)} and values {list(values.shape)}, "
                "but both must be [batch, kv_heads, tokens, dim]."
            )
        self._settled()
        self._pending = Keys(keys, Values(values), self._attend)
        return self._pending, self._pending.values

    def is_trimmable(self) -> bool:
        # Were this ever False, mlx-lm's speculative decoding would silently keep rejected drafts.
        return True

    def trim(self, n: int) -> int:
        """Forgets the last `n` tokens, or refuses: mlx-lm would not notice a shorter trim."""
        held, length = self._settled(), self._length
        n = min(_count("trim: n", n), length)
        if held is None or n == length:
            self._restore(None)
        elif n > (most := length - self._floor.length):
            raise ArgumentError(
                f"trim: cannot take back {n:,} tokens, only {most:,}, because older keys have left "
                "the window. Make the cache with a larger rewind, or start a new one."
            )
        elif n:
            self._contents = held.trimmed(n)
        return n

    def to_quantized(self, group_size: int = DEFAULT_GROUP_SIZE, bits: int = 4) -> Self:
        """A cache in int8 or int4. Each head of a token has one scale: groups are for files."""
        if bits not in tuple(STORAGE_OF_BITS):
            raise ArgumentError(f"to_quantized: bits (kv_bits) is {bits}, but must be 8 or 4.")
        # mlx-lm goes on asking after every token.
        if self._storage == STORAGE_OF_BITS[bits]:
            return self
        twin = copy.copy(self)
        twin._storage, twin._group_size = STORAGE_OF_BITS[bits], _count("group_size", group_size)
        twin._restore(self._tokens(), self._floor, self._origin)
        return twin

    def __copy__(self) -> Self:
        """A fork: pages are shared until one side writes."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__getstate__(), _floor=replace(self._floor))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = self.__copy__()
        twin._floor = copy.deepcopy(self._floor, memo)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        self._settled()
        return self.__dict__

    @property
    def _length(self) -> int:
        return self._contents.length if self._contents else 0

    def _new_contents(self, keys: mx.array, values: mx.array) -> Contents:
        return Contents.empty(self._rule, self._storage, self._rewind, keys, values)

    def _settled(self) -> Contents | None:
        """The contents, with any keys that attention was never given."""
        if keys := self._pending:
            self._attend(keys.new, keys, scale=1.0, mask="causal")
        return self._contents

    def _tokens(self) -> Tokens | None:
        held = self._settled()
        return held.tokens() if held and held.length else None

    def _restore(
        self, tokens: Tokens | None, floor: _Floor | None = None, origin: Origin | None = None
    ) -> None:
        """Without a `floor`, this layer's trims no longer depend on any other layer."""
        floor = floor or _Floor()
        held = tokens and self._new_contents(tokens.keys, tokens.values).holding(tokens)
        floor.length = max(floor.length, held.floor if held else 0)
        self._contents, self._floor, self._origin, self._pending = held, floor, origin, None

    def _attend(
        self,
        queries: mx.array,
        keys: Keys,
        *,
        scale: float,
        mask: object = None,
        sinks: mx.array | None = None,
        stream: object = None,
        **others: object,
    ) -> mx.array:
        if keys is not self._pending:
            raise ArgumentError(
                "these keys have been attended once already, but sinkwell's caches cannot be "
                "shared between layers. Use mlx-lm's own."
            )
        self._pending = None
        if others:
            raise ArgumentError(f"sinkwell's caches cannot honour {', '.join(others)}.")
        self._check_mask(mask, keys.new.shape[2])
        held = self._contents or self._new_contents(keys.new, keys.values.new)
        out, held = held.attend(queries, keys.new, keys.values.new, scale, sinks)
        self._floor.length = max(self._floor.length, held.floor)
        # Only the model's own call sees the tokens, and it says so afterwards.
        origin = replace(self._origin, text=None) if self._origin else None
        self._contents, self._origin = held, origin
        return out

    def _check_mask(self, mask: object, count: int) -> None:
        if not isinstance(mask, Mask):
            if not ((isinstance(mask, str) and mask == "causal") or (mask is None and count <= 1)):
                kind = "no mask" if mask is None else "a mask of its own"
                raise ArgumentError(
                    f"attention was given {kind}, but sinkwell's caches are causal and apply "
                    "their own window. Pass the cache's make_mask, or use mlx-lm's own caches."
                )
        elif mask.offsets != (self._length,):
            raise StateError(
                f"one layer of this cache has seen {mask.offsets[0]:,} tokens and another "
                f"{self._length:,}. Trim every layer alike, or make a new cache."
            )
        elif mask.window_size and (
            self._rule.window is None
            or self._rule.sink_tokens + self._rule.window > mask.window_size
        ):
            raise ArgumentError(
                f"the model gives this layer a window of {mask.window_size:,}, so its cache needs "
                "a max_size of at most that. sinkwell.mlx.make_prompt_cache chooses so."
            )


def _count(name: str, value: Any) -> int:
    if isinstance(value, mx.array) and value.size == 1:
        value = value.item()
    if not hasattr(value, "__index__") or value < 0:
        raise ArgumentError(f"{name} is {shown(value)}, but must be a whole number, 0 or more.")
    return operator.index(value)


def _refuse_assignment(name: str) -> NoReturn:
    raise ArgumentError(f"{name} cannot be set on sinkwell's caches. Set state, or call trim.")


def trim_together(caches: list[LayerCache]) -> None:
    """Has the first of these layers refuse a trim that a later one would have to refuse."""
    floor = _Floor(max((held.floor for each in caches if (held := each._contents)), default=0))
    for each in caches:
        each._floor = floor
