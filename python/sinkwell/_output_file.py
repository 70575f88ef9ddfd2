"""Files that are written at the end of long work."""

import os
from pathlib import Path

from ._errors import ArgumentError


def check_writable(path: Path) -> None:
    """Refuses now what would otherwise fail after minutes of work."""
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentError(f"cannot write {path}: it is a folder, or permission is lacking.")
