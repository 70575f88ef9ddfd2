"""Reads what the user says to `sinkwell chat`, from a terminal or a pipe."""

import io
import json
import sys
import unicodedata
from contextlib import suppress
from typing import Any

from ..._errors import ArgumentError, FormatError
from ..shared.text_file import has_undecoded_bytes

PROMPT, CONTINUATION = "> ", ". "
# Lines that the up arrow can bring back.
HISTORY = 100


class Messages:
    def __init__(self, encoding: str | None) -> None:
        self.is_typed = sys.stdin is not None and sys.stdin.isatty()
        self._editor: Any = None
        self._encoding = encoding
        self._pipe: io.TextIOWrapper | None = None
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ArgumentError(
                f"--encoding {encoding} is not a text encoding known here."
            ) from None
        if self.is_typed and sys.stdout.isatty():
            with suppress(ImportError):
                import readline

                # A pasted text is then one message, however many lines it has.
                readline.parse_and_bind("set enable-bracketed-paste on")
                self._editor = readline

    def next(self) -> str | None:
        """A line, with those that follow a closing backslash. None at the end of the input."""
        lines: list[str] = []
        while (line := self._line(CONTINUATION if lines else PROMPT)) is not None:
            lines.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                break
        text = "\n".join(lines).replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text or has_undecoded_bytes(text):
            raise self._not_text()
        return unicodedata.normalize("NFC", text) if lines else None

    def _line(self, prompt: str) -> str | None:
        try:
            return self._typed(prompt) if self.is_typed else self._piped()
        except UnicodeError:
            raise self._not_text() from None

    def _typed(self, prompt: str) -> str | None:
        try:
            if self._editor is None:
                print(prompt, end="", file=sys.stderr, flush=True)
                return input()
            while self._editor.get_current_history_length() > HISTORY:
                self._editor.remove_history_item(0)
            return input(prompt)
        except EOFError:
            print(file=sys.stderr)
            return None

    def _piped(self) -> str | None:
        if sys.stdin is None:
            return None
        if self._pipe is None:
            data: Any = sys.stdin.buffer
            # Each line is answered before the next is read, so only the first bytes can tell.
            encoding = self._encoding or json.detect_encoding(data.peek(4)[:4])
            self._pipe = io.TextIOWrapper(data, encoding, "surrogateescape")
        line = self._pipe.readline()
        return line.lstrip("\ufeff").removesuffix("\n") if line else None

    def _not_text(self) -> FormatError:
        if self.is_typed:
            return FormatError("that is not text in this terminal's locale, so it was not sent.")
        return FormatError(
            f"the input is not {self._encoding or 'UTF-8'} text. Name its encoding with --encoding."
        )
