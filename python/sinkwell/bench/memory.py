"""Memory whose page size is chosen, and not left to an allocator."""

import mmap
from typing import Literal

# Only Linux takes advice on huge pages.
ADVICE = {"huge": "MADV_HUGEPAGE", "small": "MADV_NOHUGEPAGE"}


def mapped(size: int, pages: Literal["huge", "small"]) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(getattr(mmap, ADVICE[pages], mmap.MADV_NORMAL))
    return memory
