"""Reads the values of flags: each of these is a `type` for argparse, or makes one."""

import argparse
import math
import re
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, get_args

from ..._attention_sink import parse_attention_sink
from ..._errors import ArgumentError
from ..._layer import StorageName

# As a window: impose none, and follow the model's own layers.
OWN_LAYERS = "none"
STORAGES: tuple[StorageName, ...] = get_args(StorageName)
IMAGE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
LARGEST_COUNT = 2**40
COUNT_UNITS = {"": 1, "k": 2**10, "m": 2**20}
BYTE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}


def count(least: int, most: int = LARGEST_COUNT) -> Callable[[str], int]:
    """Also as counts are printed, 8,192, and as context lengths are given: 8k is the same."""

    def parse(text: str) -> int:
        found = re.fullmatch(r"(\d+|\d{1,3}(?:,\d{3})+)([km]?)", text.lower())
        value = int(found[1].replace(",", "")) * COUNT_UNITS[found[2]] if found else None
        if value is None or not least <= value <= most:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return value

    return parse


def window(text: str) -> int | str:
    return OWN_LAYERS if text == OWN_LAYERS else count(1)(text)


def number(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return value

    return parse


def size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text.lower())
    total = int(Fraction(found[1]) * BYTE_UNITS.get(found[2], 0)) if found else 0
    if not 0 < total < 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512MiB, 1.5GiB or 2GB")
    return total


def device(text: str) -> str:
    if not re.fullmatch(r"cpu|(cuda|xpu)(:(0|[1-9][0-9]?))?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not cpu, cuda, cuda:N, xpu or xpu:N")
    return text


def list_of(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [parse(part.strip()) for part in text.split(",")]


def image(text: str, advice: str = "") -> Path:
    if Path(text).suffix.lower() not in IMAGE_FORMATS:
        raise argparse.ArgumentTypeError(
            f"{text!r} must end in one of {', '.join(IMAGE_FORMATS)}{advice}"
        )
    return Path(text)


def storage(text: str) -> str | tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if len(names) > 2 or not set(names) <= set(STORAGES):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not one of {', '.join(STORAGES)}, or two of them as KEYS,VALUES"
        )
    return names if len(names) == 2 else names[0]


def attention_sink(text: str) -> tuple[int, int]:
    try:
        return parse_attention_sink(text)
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
