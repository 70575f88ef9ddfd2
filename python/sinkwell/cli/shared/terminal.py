"""Keeps other people's text from acting on the terminal."""

import re
import sys

# Control characters other than tab and newline, the surrogates of undecodable file names, and two
# characters that an SVG file may not hold.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def note(text: str) -> None:
    """A mistake or a warning."""
    print(f"sinkwell: {one_line(text)}", file=sys.stderr)
