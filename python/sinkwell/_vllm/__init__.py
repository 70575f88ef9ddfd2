"""sinkwell as vLLM's attention back end. vLLM calls `register` in each of its processes."""

import os

from .._errors import ArgumentError
from .._extras import require_extra

NAME = "SINKWELL"
VARIABLE = "SINKWELL_VLLM"
_CHOSEN = f"{__name__}.backends.Chosen"


def register() -> None:
    """Does nothing unless the variable selects sinkwell."""
    value = os.environ.get(VARIABLE) or "0"
    if value not in ("0", "1"):
        raise ArgumentError(f"{VARIABLE} is {value!r}, but must be 1 to use sinkwell, or 0.")
    if value == "0":
        return
    require_extra(f"{VARIABLE}=1", "vllm", ["vllm"])
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    if NAME not in AttentionBackendEnum.__members__:
        register_backend(NAME, _CHOSEN)
    # The CPU platform ignores a name that it does not know, and some models insist on a name. So
    # all names lead here, and what sinkwell lacks is declined and not quietly left to another.
    for member in AttentionBackendEnum:
        register_backend(member, _CHOSEN)
