"""How an error on one rank is told to the others."""

from typing import Any

from .._errors import ArgumentError, CapacityError, DeviceError, Error, FormatError, StateError


class ShardError(Error):
    """Another rank has failed. If `lost`, it has died, hung or left, and the split is over."""

    def __init__(self, message: str, lost: bool = False) -> None:
        super().__init__(message)
        self.lost = lost


_REFUSALS = {kind.__name__: kind for kind in (ArgumentError, DeviceError, FormatError, StateError)}


def in_words(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    return ": ".join(filter(None, (type(error).__name__, str(error))))


def to_report(error: Exception, rank: int) -> dict[str, Any]:
    return {
        "kind": type(error).__name__ if isinstance(error, Error) else None,
        "message": f"rank {rank}: {in_words(error)}",
        "shortfall": error.shortfall if isinstance(error, CapacityError) else 0,
    }


def from_report(report: dict[str, Any]) -> Error:
    """A refusal keeps its class. Anything else becomes a ShardError."""
    if report["kind"] == CapacityError.__name__:
        return CapacityError(report["message"], report["shortfall"])
    return _REFUSALS.get(report["kind"], ShardError)(report["message"])
