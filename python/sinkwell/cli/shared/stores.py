"""The stores of --prefix-store, and the index in front of them."""

import argparse
import warnings
from typing import Any

from ..._errors import ArgumentError, StoreWarning
from ..._prefixes.disk_store import DiskStore
from ..._prefixes.redis_store import RedisStore
from ..._prefixes.store import Store
from .flags import FOLDER_BYTES
from .terminal import note

# What prefixes may hold without --max-bytes. With no limit, they would fill the memory.
PREFIX_BYTES = 2 << 30


def stores_from_flags(args: argparse.Namespace) -> list[Store]:
    """Checks what it can at once, before a model is loaded."""
    names: list[str] = args.prefix_store
    if args.prefix_store_bytes and all("://" in name for name in names):
        raise ArgumentError(
            "--prefix-store-bytes applies to a folder of --prefix-store, and there is none. "
            "A server has its own maxmemory."
        )
    if names:
        _show_warnings_as_notes()
    limit = args.prefix_store_bytes or FOLDER_BYTES
    return [RedisStore(name) if "://" in name else DiskStore(name, limit) for name in names]


def _show_warnings_as_notes() -> None:
    others = warnings.showwarning

    def show(message: Any, category: Any, *rest: Any, **more: Any) -> None:
        if category is StoreWarning:
            note(f"warning: {message}")
        else:
            others(message, category, *rest, **more)

    warnings.showwarning = show
