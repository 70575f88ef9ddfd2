"""Memory whose page size is chosen, and not left to an allocator."""

import mmap
from contextlib import suppress
from typing import Literal

ADVICE = {"huge": mmap.MADV_HUGEPAGE, "small": mmap.MADV_NOHUGEPAGE}


def mapped(size: int, pages: Literal["huge", "small"]) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # A kernel that was built without huge pages refuses both.
        memory.madvise(ADVICE[pages])
    return memory
