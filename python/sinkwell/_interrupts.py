"""Changes of state that Ctrl-C cannot leave half made.

Python may raise KeyboardInterrupt between any two of its instructions: also in a `finally` block,
and on the way into or out of a `with` block.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast

# A callable that runs no Python code: a native method, or a `partial` of one or of `setattr`.
Change: TypeAlias = Callable[[], object]

_Result = TypeVar("_Result")
_Method = TypeVar("_Method", bound=Callable[..., Any])


def at_once(changes: Iterable[Change]) -> None:
    """Makes the changes in one native loop, which no signal handler enters.

    Only the first of them may fail.
    """
    list(map(operator.call, list(changes)))


def ending_with(tidy: Callable[[], object], work: Callable[[], _Result]) -> _Result:
    """As `try: return work()` with `finally: tidy()`, but an interrupted `tidy` runs again."""
    try:
        result = work()
        tidy()
    except BaseException:
        tidy()
        raise
    return result


def locked(method: _Method) -> _Method:
    """Runs the method `with self.lock`, but no interrupt leaves the lock held."""

    @wraps(method)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        lock = self.lock
        taken: list[bool] = []

        def work() -> Any:
            at_once([lock.acquire, partial(taken.append, True)])
            return method(self, *args, **kwargs)

        return ending_with(lambda: at_once([lock.release, taken.clear] if taken else []), work)

    return cast(_Method, run)
