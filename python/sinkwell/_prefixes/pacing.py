"""Keeps a writer out of the way of steps that use every core.

A low priority would do that too, but a step could then wait long for a GIL that the writer holds.
"""

import os
import time

# The writer's share of one core while the process has use for all.
SHARE = 0.025
# It looks at the cores after so many seconds of its own work, and of sleep.
WORK, SLEEP = 0.005, 0.02


class Pace:
    """For one thread."""

    def __init__(self, longest_pause: float) -> None:
        self._longest_pause = longest_pause
        self._cores = len(os.sched_getaffinity(0))
        self._times = _times()

    def keep(self) -> None:
        if (worked := time.thread_time() - self._times[1]) < WORK:
            return
        ends = time.monotonic() + min(worked / SHARE, self._longest_pause)
        # While it worked, it had one of the cores itself.
        is_busy = self._cores_of_others() > max(self._cores - 1.5, 0.25)
        while is_busy and time.monotonic() < ends:
            time.sleep(SLEEP)
            is_busy = self._cores_of_others() > self._cores - 0.75

    def _cores_of_others(self) -> float:
        """How many the process's other threads have used since the last call."""
        before, self._times = self._times, _times()
        wall, own, process = (now - then for now, then in zip(self._times, before, strict=True))
        return (process - own) / wall


def _times() -> tuple[float, float, float]:
    return time.monotonic(), time.thread_time(), time.process_time()
