"""A store in a folder, with a file for each entry.

Readers take no lock, since a file appears whole, by a rename. Writers take turns under a lock that
the system releases when a process dies. Nothing is synced: a checksum shows what a crash has torn.
"""

import errno
import fcntl
import os
import re
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .._errors import ArgumentError, shown
from .store import Store, check_fits, checked_size

KEY = re.compile("[0-9a-f]{64}")
# A file takes whole blocks of the disk.
BLOCK = 4096
# The bytes in use, and their complement as a check. A writer that dies leaves it too high.
USAGE = struct.Struct("<qq")
# Making room lists the whole folder, so it frees this part of the limit beyond what is needed.
SLACK = 0.1

_open_private = partial(os.open, mode=0o600)


class DiskStore(Store):
    """Keeps prefixes in a folder, which any number of one user's processes may share.

    Args:
        folder: The entries lie in its subfolder `prefixes`. Both are made if need be.
        max_bytes: Beyond it, the entries that were used least recently are deleted.
    """

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int | None = None) -> None:
        name = os.fspath(folder) if isinstance(folder, str | os.PathLike) else None
        if not isinstance(name, str) or not name or "\0" in name:
            raise ArgumentError(f"DiskStore: folder is {shown(folder)}, but must be a path.")
        if "://" in name:
            raise ArgumentError("DiskStore: folder is a URL. Give that to a RedisStore.")
        self._max_bytes = (
            None if max_bytes is None else checked_size("DiskStore: max_bytes", max_bytes)
        )
        self._folder = Path(name).expanduser().absolute() / "prefixes"
        self._start = f"{self._folder}/"  # Joining paths would take most of a miss.
        try:
            self._make_folder()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise ArgumentError(f"{self!r} cannot be used: {error.strerror}.") from None

    def __repr__(self) -> str:
        return f"DiskStore({str(self._folder.parent)!r})"

    def has(self, keys: Sequence[str]) -> list[bool]:
        return [os.access(self._start + key, os.F_OK) for key in keys]

    def touch(self, keys: Sequence[str]) -> list[bool]:
        return [self._touch(key) for key in keys]

    def get(self, key: str) -> bytes | None:
        try:
            return (self._folder / key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, entry: bytes) -> None:
        if not KEY.fullmatch(key):
            raise ArgumentError(f"put: key is {shown(key)}, but must be 64 hexadecimal digits.")
        self._make_folder()  # in case someone has deleted it, to empty the store
        incoming = self._folder / "incoming"
        usage = _open_private(self._folder / "usage", os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(usage, fcntl.LOCK_EX)
            incoming.unlink(missing_ok=True)
            self._reserve(usage, _on_disk(len(entry)))
            try:
                with open(incoming, "xb", opener=_open_private) as file:
                    file.write(entry)
            except OSError:
                incoming.unlink(missing_ok=True)
                raise
            incoming.replace(self._folder / key)
            self._touch(key)
        finally:
            fcntl.flock(usage, fcntl.LOCK_UN)  # A forked child may have the file open too.
            os.close(usage)

    def _make_folder(self) -> None:
        if not self._folder.is_dir():
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
        status = self._folder.stat()
        if status.st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, "its subfolder prefixes belongs to another user")
        if status.st_mode & 0o077:
            with suppress(OSError):  # Some file systems have no permissions.
                self._folder.chmod(0o700)

    def _touch(self, key: str) -> bool:
        now = time.time_ns()  # The system's own stamps are too coarse to order entries.
        try:
            os.utime(self._start + key, ns=(now, now))
        except FileNotFoundError:
            return False
        return True

    def _reserve(self, usage: int, size: int) -> None:
        limit = 2**62 if self._max_bytes is None else self._max_bytes
        check_fits(BLOCK + size, limit)
        used, complement = USAGE.unpack(os.pread(usage, USAGE.size, 0).ljust(USAGE.size, b"\0"))
        if used != ~complement or not BLOCK <= used <= limit - size:
            used = self._shrink_to(int(limit * (1 - SLACK)) - size)
        os.pwrite(usage, USAGE.pack(used + size, ~(used + size)), 0)

    def _shrink_to(self, most: int) -> int:
        """Returns the bytes that are then in use."""
        files = []
        with os.scandir(self._folder) as listed:
            for file in listed:
                if KEY.fullmatch(file.name):
                    with suppress(FileNotFoundError):
                        status = file.stat()
                        files.append((status.st_mtime_ns, file.name, _on_disk(status.st_size)))
        used = BLOCK + sum(size for *_, size in files)
        for _, key, size in sorted(files):
            if used <= most:
                break
            (self._folder / key).unlink(missing_ok=True)
            used -= size
        return used


def _on_disk(size: int) -> int:
    return -(-size // BLOCK) * BLOCK
