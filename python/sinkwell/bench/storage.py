"""Storage types, and the widths by which sinkwell is paired with its peers."""

import re
from typing import NamedTuple, Self, get_args

from .._layer import StorageName

NAMES: tuple[StorageName, ...] = get_args(StorageName)


class Width(NamedTuple):
    """Bits per element, scales not counted."""

    key: int
    value: int

    def __str__(self) -> str:
        return str(self.key) if self.key == self.value else f"{self.key},{self.value}"


class Storage(NamedTuple):
    key: StorageName
    value: StorageName

    @classmethod
    def of(cls, storage: StorageName | tuple[StorageName, StorageName]) -> Self:
        return cls(*storage) if isinstance(storage, tuple) else cls(storage, storage)

    @property
    def width(self) -> Width:
        return Width(*(int(re.sub(r"\D", "", name)) for name in self))

    def __str__(self) -> str:
        return self.key if self.key == self.value else f"{self.key},{self.value}"
