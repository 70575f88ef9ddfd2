"""The one way in which sinkwell reaches into a host that has no hook for it.

Each adapter lists its `Target`s in one module, and a test compares that list with the host.
"""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._errors import VersionError


@dataclass(frozen=True)
class Target:
    """A name in a host. Nothing is imported or changed until a method is called."""

    # As "package.module:Class.attribute".
    path: str
    # Those of the function that sinkwell was written for, as "self, x, *, y". None for any other
    # object. Only tests compare them, since a release with one more may well work.
    parameters: str | None = None

    @property
    def name(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]

    def exists(self) -> bool:
        try:
            pkgutil.resolve_name(self.path)
        except (AttributeError, ImportError):
            return False
        return True

    def find(self) -> Any:
        try:
            return pkgutil.resolve_name(self.path)
        except (AttributeError, ImportError) as error:
            host = self.path.replace(":", ".").partition(".")[0]
            raise VersionError(
                f"sinkwell needs {self.path}, but this release of {host} has none. "
                "Install an earlier one, or a later sinkwell.",
                name=host,
            ) from error

    def wrap(self, around: Callable[..., Any], owner: object = None) -> None:
        """Has calls go to `around`, which gets the host's function and then the arguments.

        It lasts for the process, so `around` must pass on the calls that are not sinkwell's. To
        wrap again does nothing. Of a property, the getter is wrapped. With an `owner`, it is that
        one's function of the same name.
        """
        found = self.find() if owner is None else getattr(owner, self.name)
        stock: Any = found.fget if isinstance(found, property) else found
        if getattr(stock, "_sinkwell", None) == self.path:
            return

        @functools.wraps(stock)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(stock, *args, **kwargs)

        vars(wrapper)["_sinkwell"] = self.path
        self.replace(found.getter(wrapper) if isinstance(found, property) else wrapper, owner)

    def replace(self, value: object, owner: object = None) -> None:
        """One assignment, so an interrupt leaves either the old value or the new."""
        if owner is None:
            owner = pkgutil.resolve_name(self.path.removesuffix(self.name).removesuffix("."))
        setattr(owner, self.name, value)
