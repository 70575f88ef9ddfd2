"""What a contender hands over to be checked and timed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from .inputs import Floats, Inputs
from .storage import Width


class UnsupportedError(Exception):
    """A contender cannot run this. The message is the reason, for the report."""


@dataclass(frozen=True)
class Runner:
    # Appends and attends, and can be repeated for ever.
    call: Callable[[], object]
    # The last call's result, as [tokens, heads, value_dim].
    output: Callable[[], Floats]
    # How many attention calls that is.
    attentions: int = 1


Setting = Callable[[Inputs], Runner]


class Peer(Protocol):
    version: str

    def settings(self, inputs: Inputs, width: Width) -> dict[str, Setting]:
        """The ways worth trying, by name. Raises UnsupportedError if there is none."""
