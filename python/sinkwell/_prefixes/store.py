"""What a prefix index asks of a store."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import Any

from .._errors import ArgumentError, shown


class Store(ABC):
    """Keeps byte strings under keys of 64 hexadecimal digits, for as long as it likes.

    Its methods are called from several threads at once, never the caller's own. Whatever they
    raise or return can only cause a miss. Its `repr` names it in warnings.
    """

    @abstractmethod
    def has(self, keys: Sequence[str]) -> Sequence[bool]:
        """Whether it has each of them. This is no use of an entry."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """The entry, or None if it has none."""

    @abstractmethod
    def put(self, key: str, entry: bytes) -> None:
        """Keeps the entry, in place of any that has this key."""

    def touch(self, keys: Sequence[str]) -> Sequence[bool]:
        """As `has`, but counts as a use of each in turn, so that the last one stays longest."""
        return self.has(keys)

    def __repr__(self) -> str:
        return type(self).__name__


def checked_size(name: str, size: Any) -> int:
    if isinstance(size, bool) or not hasattr(size, "__index__") or not 0 <= size < 2**63:
        raise ArgumentError(f"{name} is {shown(size)}, but must be a number of bytes.")
    return operator.index(size)


def checked_seconds(name: str, seconds: Any) -> float:
    if (
        isinstance(seconds, bool)
        or not isinstance(seconds, Real)
        or seconds <= 0
        or not seconds <= 1e6
    ):
        raise ArgumentError(
            f"{name} is {shown(seconds)}, but must be seconds, above 0 and at most 1000000."
        )
    return float(seconds)


def check_fits(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ArgumentError(f"an entry takes {size:,} bytes, but max_bytes is {max_bytes:,}")
