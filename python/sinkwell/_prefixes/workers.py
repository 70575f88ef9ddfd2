"""Background threads. Those of a ThreadPoolExecutor would keep a process alive for a hung store."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from .._interrupts import at_once, locked

_Result = TypeVar("_Result")
_every: "weakref.WeakSet[Workers]" = weakref.WeakSet()


class Workers:
    """Up to `most` daemon threads, which exist only while there is work, and take it in order."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._forget()
        _every.add(self)

    def _forget(self) -> None:
        self.lock = threading.Lock()
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads: set[threading.Thread] = set()
        # What has not ended, in order, and the weight of each.
        self.pending: dict[Future[Any], int] = {}
        self.weight = 0

    @locked
    def submit(self, work: Callable[[], _Result], weight: int = 1) -> "Future[_Result]":
        future: Future[_Result] = Future()
        if len(self._threads) < self._most:
            # It waits for the lock. If Ctrl-C comes first, it finds no work and ends.
            thread = threading.Thread(target=self._serve, name="sinkwell-store", daemon=True)
            thread.start()
            self._threads.add(thread)
        at_once(
            [
                partial(self._queue.append, (future, work)),
                partial(self.pending.__setitem__, future, weight),
                partial(setattr, self, "weight", self.weight + weight),
            ]
        )
        return future

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self.lock:
            if not self._queue:
                self._threads.discard(threading.current_thread())
                return False
            future, work = self._queue.popleft()
        end: Callable[[Any], None] | None = None
        if future.set_running_or_notify_cancel():
            try:
                end, outcome = future.set_result, work()
            except BaseException as error:
                end, outcome = future.set_exception, error
        del work  # so that it holds no page once a waiter goes on
        with self.lock:
            self.weight -= self.pending.pop(future, 0)
        if end is not None:
            end(outcome)
        return True


def _forget_in_child() -> None:
    for workers in _every:
        workers._forget()


os.register_at_fork(after_in_child=_forget_in_child)
