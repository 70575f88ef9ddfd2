"""Readies `select` for the binding."""

from typing import Any

import numpy as np

from ._errors import ArgumentError, shown
from ._frameworks import as_array, require_plain
from ._limits import check_count

MOST_IDS = 2**28


def selection(select: Any, select_block: int) -> tuple[object, int] | None:
    """The ids are copied, so that no other thread can change one between its check and its use."""
    if select is None:
        return None if type(select_block) is int and select_block == 1 else (None, select_block)
    require_plain("attention: select", select)
    check_count("attention: select", select, MOST_IDS)
    ids = as_array(select)
    if ids.ndim != 3 or (
        ids.size and not (ids.dtype.kind in "iu" and np.can_cast(ids.dtype, "i8"))
    ):
        raise ArgumentError(
            f"attention: select is {shown(select)}, but must be integers that fit int64, of shape "
            "[tokens, kv_heads or 1, ids]."
        )
    return ids.astype(np.int64), select_block
