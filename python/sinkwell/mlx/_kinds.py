"""The two caches that users make, in place of mlx-lm's."""

from collections.abc import Sequence
from typing import Any, Self

from mlx_lm.models import cache as stock

from .._errors import ArgumentError, FormatError, shown
from .._layer import Storage
from ._batch import BatchCache, mixed_batch
from ._cache import DEFAULT_REWIND, LayerCache
from ._state import plain_tokens, rotating_tokens
from ._takeover import take_over


class _HostedCache(LayerCache):
    """Wraps MLX and mlx-lm when the first one is made or unpickled, and knows of batches."""

    def __init__(self, window: int | None, keep: int, storage: Storage | None, rewind: int) -> None:
        super().__init__(window, keep, storage, rewind)
        take_over()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        take_over()

    @classmethod
    def merge(cls, caches: Sequence[LayerCache]) -> Any:
        """A batch whose rows are copies of these, for mlx-lm's `BatchGenerator`."""
        for each in caches:
            if not isinstance(each, LayerCache):
                raise mixed_batch(each)
        return BatchCache(caches)


# mlx-lm's files name the class of each cache, so these two have the names of those they replace.


class KVCache(_HostedCache):
    """Full attention, in place of mlx-lm's `KVCache` and `QuantizedKVCache`.

    Args:
        storage: A storage type of `Layer`, or a (key, value) pair. The keys' dtype unless given.
    """

    def __init__(self, *, storage: Storage | None = None) -> None:
        super().__init__(None, 0, storage, 0)

    @classmethod
    def from_state(cls, state: tuple[Any, ...]) -> Self:
        """A cache with the `state` of one of this name, from either library."""
        cache = cls()
        cache.state = state
        return cache

    @property
    def state(self) -> tuple[Any, ...]:
        """That of mlx-lm's class: a copy, in the model's dtype."""
        return tuple(self._tokens() or (None, None, 0))

    @state.setter
    def state(self, state: tuple[Any, ...]) -> None:
        self._restore(plain_tokens(_stock_with(stock.KVCache, state)))


class RotatingKVCache(_HostedCache):
    """Each query sees the `keep` first tokens and the latest `max_size - keep`, however they come.

    Args:
        max_size: The most tokens that a query sees, itself included.
        keep: How many of those are the text's first.
        storage: A storage type of `Layer`, or a (key, value) pair. The keys' dtype unless given.
        rewind: How many tokens can be trimmed once the window has filled.
    """

    def __init__(
        self,
        max_size: int,
        keep: int = 0,
        *,
        storage: Storage | None = None,
        rewind: int = DEFAULT_REWIND,
    ) -> None:
        is_whole = all(hasattr(each, "__index__") for each in (max_size, keep))
        if not (is_whole and 0 <= keep < max_size):
            raise ArgumentError(
                f"RotatingKVCache: max_size is {max_size!r} and keep is {keep!r}, but they must be "
                "whole numbers with 0 <= keep < max_size."
            )
        super().__init__(int(max_size - keep), int(keep), storage, rewind)

    @classmethod
    def from_state(cls, state: tuple[Any, ...]) -> Self:
        """A cache with the `state` of one of this name, from either library."""
        cache = cls(1)
        cache.state = state
        return cache

    @property
    def keep(self) -> int:
        return self._rule.sink_tokens

    @property
    def max_size(self) -> int:
        return self.keep + (self._rule.window or 0)

    @property
    def state(self) -> tuple[Any, ...]:
        """That of mlx-lm's class: a copy, in the model's dtype and in the order of time."""
        keys, values, length = self._tokens() or (None, None, 0)
        return keys, values, length, self.keep, self.max_size, 0 if keys is None else keys.shape[2]

    @state.setter
    def state(self, state: tuple[Any, ...]) -> None:
        theirs = _stock_with(stock.RotatingKVCache, state)
        fresh = RotatingKVCache(
            theirs.max_size, theirs.keep, storage=self._storage, rewind=self._rewind
        )
        fresh._restore(rotating_tokens(theirs))
        self.__dict__.update(fresh.__dict__)


def _stock_with(kind: Any, state: object) -> Any:
    try:
        return kind.from_state(state)
    except (TypeError, ValueError):
        raise FormatError(
            f"state is {shown(state)}, but must be that of a {kind.__name__}."
        ) from None
