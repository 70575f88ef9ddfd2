"""Reads sink tokens and a window as ExecuTorch's exporters spell them."""

import operator
import re
from typing import Any

from ._errors import ArgumentError

PAIR = r"\s*(\d{1,18})\s*,\s*(\d{1,18})\s*"


def parse_attention_sink(given: Any) -> tuple[int, int]:
    """From a pair such as (4, 1020), or a text such as "4,1020" or "(4, 1020)"."""
    pair = given
    if isinstance(given, str):
        forms = (PAIR, rf"\({PAIR}\)", rf"\[{PAIR}\]")
        found = next(filter(None, (re.fullmatch(form, given.strip()) for form in forms)), None)
        pair = found and [int(number) for number in found.groups()]
    if isinstance(pair, tuple | list) and len(pair) == 2 and all(map(_is_integer, pair)):
        sink_tokens, window = map(operator.index, pair)
        if sink_tokens >= 0 and window >= 1:
            return sink_tokens, window
    raise ArgumentError(
        f"attention_sink is {given!r}, but must be the sink tokens (0 or more) and the window "
        '(1 or more), as in (4, 1020) or "4,1020".'
    )


def _is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)
