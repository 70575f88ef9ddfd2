"""The refusals. The binding raises these for the C++ classes of the same names."""

import reprlib
from contextlib import suppress


class Error(Exception):
    """Every refusal. The call that raises one leaves every sequence as it was."""


class ArgumentError(Error, ValueError):
    """A value, shape or combination of options that the call does not accept."""


class CapacityError(Error):
    """A step that needs `shortfall` more bytes than `max_bytes`, or the machine, has room for."""

    def __init__(self, message: str, shortfall: int = 0) -> None:
        super().__init__(message)
        self.shortfall = shortfall


class StateError(Error):
    """A call at the wrong time: on a freed sequence, an ended step, a layer already attended."""


class FormatError(Error):
    """A file that cannot be read as what it should be."""


class DeviceError(Error):
    """A device or an instruction set that this build or this machine does not have."""


class VersionError(Error, ImportError):
    """A release of a host that sinkwell cannot work with."""


class StoreWarning(RuntimeWarning):
    """A prefix store has failed, which only costs time."""


def shown(value: object) -> str:
    """A short repr for a message, even of an integer that is too long to print."""
    with suppress(Exception):
        return reprlib.repr(value)
    return f"an unprintable {type(value).__name__}"
