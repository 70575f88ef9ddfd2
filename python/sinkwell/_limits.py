"""Refuses sizes that would take all memory. A view or an iterator can be any size at no cost."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any, NoReturn, TypeVar

from ._errors import ArgumentError, CapacityError

# As in python/binding/arguments.h and flash/shapes.cpp.
MOST_ITEMS = 2**24
MOST_SEQUENCES = 2**20
# What NumPy and PyTorch raise when they cannot allocate, among other things.
ALLOCATION_ERRORS = (MemoryError, RuntimeError, ValueError)
_NO_MEMORY = ("can't allocate memory", "out of memory", "overflow", "is too big")

_Item = TypeVar("_Item")


def check_count(name: str, values: Any, most: int = MOST_ITEMS) -> None:
    """Of an array, a tensor or anything with a length."""
    shape = getattr(values, "shape", None)
    try:
        count = math.prod(shape) if isinstance(shape, tuple) else len(values)
    except OverflowError:
        count = most + 1
    except TypeError:
        return
    if count > most:
        raise ArgumentError(
            f"{name} has more than {most} items, which is the most that it may have."
        )


def listed(name: str, values: Iterable[_Item], most: int) -> list[_Item]:
    items = list(islice(values, most + 1))
    check_count(name, items, most)
    return items


def reraise(what: str, error: Exception) -> NoReturn:
    """As a CapacityError, if it says that memory ran out."""
    if isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY):
        raise CapacityError(f"there is no memory for {what}. Check the sizes.") from error
    raise error
