"""This process's place among those that torchrun has started, and the flags that go by rank."""

import argparse
import os
from dataclasses import dataclass
from typing import TypeVar

from ..._errors import ArgumentError

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    ranks: int = 1
    # The same, counted on this host.
    local_rank: int = 0
    local_ranks: int = 1

    def limits(self, args: argparse.Namespace) -> tuple[int | None, int | None]:
        """This rank's --max-bytes and --max-forward."""
        return self._own("--max-bytes", args.max_bytes), self._own(
            "--max-forward", args.max_forward
        )

    def device(self, args: argparse.Namespace) -> str:
        return self._own("--device", args.device) or "cpu"

    def _own(self, flag: str, values: list[_Value] | None) -> _Value | None:
        """This rank's value of a flag that takes one for all, or one for each."""
        if values is None:
            return None
        if len(values) not in (1, self.ranks):
            wanted = f"one, or one for each of the {self.ranks} ranks"
            raise ArgumentError(
                f"{flag} has {len(values)} values. "
                f"Give {wanted if self.ranks > 1 else 'one, or start several ranks with torchrun'}."
            )
        return values[self.rank % len(values)]


def current_launch() -> Launch:
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    values = [os.environ.get(name, "") for name in names]
    return Launch(*map(int, values)) if all(map(str.isdecimal, values)) else Launch()
