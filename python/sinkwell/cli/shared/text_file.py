"""Reads text files as people save them."""

import re
import sys
import unicodedata
from pathlib import Path

import chardet

from ..._errors import ArgumentError, FormatError
from .terminal import note

UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# Latin-1 with printable characters, such as curly quotes, in place of controls. With more code
# pages to choose from, a short Western text is at times taken for Cyrillic or Chinese.
WESTERN = "cp1252"
# Logs hold bells, backspaces and escape sequences, and DOS files an end mark. Yet chardet takes
# them for signs of a binary file, so it is shown spaces instead.
WITHOUT_TERMINAL_CODES = bytes.maketrans(b"\a\b\x1a\x1b", b"    ")
DOCUMENTS = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive (such as .docx or .epub)",
    b"\x1f\x8b": "gzip data",
    b"{\\rtf": "rich text (RTF)",
}
# Control characters that are not layout, escape sequences or an end-of-file mark.
BINARY_CONTROLS = [chr(code) for code in range(32) if chr(code) not in "\t\n\v\f\r\x1a\x1b"]
MOST_CONTROLS = 0.1


def has_undecoded_bytes(text: str) -> bool:
    return re.search("[\ud800-\udfff]", text) is not None


def argument_or_file(text: str, path: Path | None, encoding: str | None, flag: str) -> str:
    """A prompt from the command line, or else from the file that `flag` names."""
    if path is not None:
        return read_text(path, encoding)
    if has_undecoded_bytes(text):
        raise ArgumentError(f"the prompt is not valid in this locale. Use {flag} and --encoding.")
    return text


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with "\\n" for every line end, composed accents and no byte-order mark."""
    data = _bytes_of(path)
    chosen = encoding or _encoding_of(path, data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise ArgumentError(f"--encoding {chosen} is not a text encoding known here.") from None
    except UnicodeError as error:
        raise FormatError(
            f"{path} is not valid {chosen} at byte {getattr(error, 'start', 0)}. "
            "Repair it, or name its encoding with --encoding."
        ) from None
    controls = sum(map(text.count, BINARY_CONTROLS))
    if "\0" in text or controls > MOST_CONTROLS * len(text) or has_undecoded_bytes(text):
        raise FormatError(
            f"{path} holds NUL or other control bytes, so it is not text, or needs --encoding."
        )
    # The last of these is the end-of-file mark of DOS tools.
    text = re.sub("\r+\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a")
    if not text or text.isspace():
        raise FormatError(f"{path} is empty: it holds no text.")
    if not encoding and chosen not in UNICODE:
        note(
            f"{path} is not UTF-8; reading it as Latin-1 (Windows-1252), as in "
            f'"{_excerpt(text)}". Any part that is in UTF-8 or another encoding comes out '
            "garbled: then repair the file, or give --encoding."
        )
    return unicodedata.normalize("NFC", text)


def _bytes_of(path: Path) -> bytes:
    try:
        if str(path) != "-":
            return path.read_bytes()
        return sys.stdin.buffer.read() if sys.stdin else b""
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}.") from None


def _encoding_of(path: Path, data: bytes) -> str:
    for signature, kind in DOCUMENTS.items():
        if data.startswith(signature):
            raise FormatError(f"{path} is {kind}, not plain text. Convert it first.")
    found = chardet.detect(
        data.translate(WITHOUT_TERMINAL_CODES),
        max_bytes=len(data) + 1,
        include_encodings=(*UNICODE, WESTERN),
        no_match_encoding="utf-8",  # so that decoding says where it is damaged
        compat_names=False,
    )
    if found["encoding"] is None:
        raise FormatError(
            f"{path} holds control bytes ({found['mime_type']}), so it is not text, "
            "or needs --encoding."
        )
    return found["encoding"]


def _excerpt(text: str) -> str:
    """The text around its longest run beyond ASCII, which is where a wrong reading shows."""
    runs = re.finditer("[^\0-\x7f]{1,4}", text)
    longest = max(runs, key=lambda run: len(run[0]), default=None)
    start = longest.start() if longest else 0
    return text[max(0, start - 20) : start + 24].strip()
