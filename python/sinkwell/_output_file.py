"""Files that are written at the end of long work."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._errors import ArgumentError


def check_writable(path: Path) -> None:
    """Refuses now what would otherwise fail after minutes of work."""
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}.")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentError(f"cannot write {path}: it is a folder, or permission is lacking.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The place to write a file to, so that an earlier one stays whole until the new one is."""
    target = path.resolve()
    # Nothing can take the place of a pipe or a device, or of a file in a read-only folder.
    if (path.exists() and not target.is_file()) or not os.access(target.parent, os.W_OK):
        yield path
    else:
        with staged(target, path.suffix) as partial:
            yield partial


@contextmanager
def staged(target: Path, suffix: str) -> Iterator[Path]:
    """A hidden name beside `target`, whose file takes that one's place if the block ends well."""
    partial = target.with_name(f".{uuid.uuid4().hex}{suffix}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
