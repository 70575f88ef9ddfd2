"""Reads text files as people save them."""

import codecs
import re
import sys
import unicodedata
from pathlib import Path

from .._errors import ArgumentError, FormatError
from .terminal import one_line

# UTF-32 first: its little-endian mark begins with UTF-16's.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
SIGNATURES = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive (such as .docx or .epub)",
    b"\x1f\x8b": "gzip data",
    b"{\\rtf": "rich text (RTF)",
}
# Western languages have few letters beyond ASCII. Cyrillic, Greek or CJK text has little else.
MOST_ACCENTS = 0.3
# Windows-1252 is Latin-1 with printable characters, such as curly quotes, in place of controls.
WESTERN = "cp1252"
# Control characters that are not layout, escape sequences or an end-of-file mark.
BINARY_CONTROLS = [chr(code) for code in range(32) if chr(code) not in "\t\n\v\f\r\x1a\x1b"]
MOST_CONTROLS = 0.1
# What Latin-1 rarely forms by chance when read as UTF-8: an accented letter, punctuation such as a
# curly quote, or two characters in a row. "ß«" is valid UTF-8, but is none of these.
SURELY_UTF8 = re.compile("[\xa0-\xff\u2000-\u206f]|[^\0-\x7f]{2}")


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
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}.") from None
    chosen = encoding or _detect(path, data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise ArgumentError(f"--encoding {chosen} is not a text encoding known here.") from None
    except UnicodeError as error:
        raise FormatError(
            f"{path} is not valid {chosen} at byte {getattr(error, 'start', 0)}. "
            "Repair it, or name its encoding with --encoding."
        ) from None
    if "\0" in text or sum(map(text.count, BINARY_CONTROLS)) > MOST_CONTROLS * len(text):
        raise FormatError(
            f"{path} holds NUL or other control bytes, so it is not text, or needs --encoding."
        )
    # The last of these is the end-of-file mark of DOS tools.
    text = re.sub("\r+\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a")
    if not text.strip():
        raise FormatError(f"{path} is empty: it holds no text.")
    if chosen == WESTERN and not encoding:
        note = f"{path} is not UTF-8; reading it as Latin-1 (Windows-1252). --encoding overrides."
        print(one_line(note), file=sys.stderr)
    return unicodedata.normalize("NFC", text)


def _detect(path: Path, data: bytes) -> str:
    for signature, kind in SIGNATURES.items():
        if data.startswith(signature):
            raise FormatError(f"{path} is {kind}, not plain text. Convert it first.")
    for mark, encoding in BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data:
        return _wide_encoding(data) or "latin-1"  # which decodes anything, to be refused for NULs
    readable = data.decode("utf-8", "ignore")
    unreadable = len(data) - len(readable.encode())
    cut_in_punctuation = unreadable == 2 and data.endswith(b"\xe2\x80")
    if not unreadable or cut_in_punctuation or 3 * len(SURELY_UTF8.findall(readable)) > unreadable:
        return "utf-8"  # if it is damaged, decoding will say where
    beyond_ascii = len(data) - len(data.decode("ascii", "ignore"))
    if beyond_ascii > max(8, MOST_ACCENTS * len(data)):
        raise FormatError(
            f"{path} is neither UTF-8 nor Latin-1. Name its encoding with --encoding."
        )
    return WESTERN


def _wide_encoding(data: bytes) -> str | None:
    """UTF-16 without a mark shows in the zero high bytes of its ASCII characters."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if max(even, odd) < 10 * min(even, odd) or max(even, odd) < len(data) / 20:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"
