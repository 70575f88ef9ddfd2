"""The file of --prompt-cache. Only one that the same command wrote, and that loads, is replaced."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..._core import inspect_saved
from ..._errors import ArgumentError, FormatError
from ..._output_file import check_writable
from ...transformers import SinkwellCache


class PromptCache:
    """Checks what it can of the file at once, before a model is loaded."""

    def __init__(self, path: Path, command: str) -> None:
        check_writable(path)
        self.path = path
        self._command = command
        # An empty file, as from mktemp, has nothing to lose.
        self._exists = path.exists() and not (path.is_file() and path.stat().st_size == 0)
        # What the command noted when it saved the file.
        self.notes: dict[str, str] = {}
        if self._exists:
            with self._refusing():
                self.notes = inspect_saved(path).metadata
                if self.notes.get("command") != command:
                    raise FormatError(f"{path} was not written by sinkwell {command}.")

    def load(self, cache: SinkwellCache) -> None:
        if self._exists:
            with self._refusing():
                cache.load(self.path)

    def save(self, cache: SinkwellCache, notes: Mapping[str, str] | None = None) -> None:
        try:
            cache.save(self.path, metadata={**(notes or {}), "command": self._command})
        except OSError as error:
            raise ArgumentError(f"cannot write {self.path}: {error.strerror}.") from None

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (ArgumentError, FormatError) as error:
            raise FormatError(
                f"--prompt-cache: {error} The file is left as it is: delete it, or name another."
            ) from None
