"""Times calls in turn, so that all see the same machine and none sees another's threads."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

SAMPLE_SECONDS = 0.03
# Longer than a tick of the scheduler, which is when other threads' processor time is added up.
IDLE_SECONDS = 0.011
PATIENCE_SECONDS = 0.5
# A slow peer sits out some rounds, so that it takes about this long, but never all but these few.
PEER_SECONDS = 2.5
FEWEST_REPEATS = 3


def settle() -> bool:
    """Waits for idle thread pools to stop spinning. False if they go on."""
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - used < IDLE_SECONDS / 5:
            return True
    return False


class Timer:
    """Takes samples of a call, each the mean of as many calls as fill SAMPLE_SECONDS."""

    def __init__(self, call: Callable[[], object], *, may_sit_out: bool = False) -> None:
        """Makes the call once."""
        self._call = call
        self._may_sit_out = may_sit_out
        self.samples: list[float] = []
        self.disturbed = False
        self.latest = self._mean_over(0)

    def sample(self) -> float:
        self.disturbed |= not settle()
        self.latest = self._warm_and_time()
        return self.latest

    def best_of(self, tries: int) -> float:
        """For choosing among calls. A slow one is not repeated."""
        if tries * self.latest > PEER_SECONDS:
            return self.latest
        return min(self.sample() for _ in range(tries))

    def rounds(self, repeats: int) -> set[int]:
        """Those that it takes part in, evenly spread."""
        affordable = max(FEWEST_REPEATS, math.floor(PEER_SECONDS / self.latest))
        count = min(repeats, affordable) if self._may_sit_out else repeats
        return {(2 * i + 1) * repeats // (2 * count) for i in range(count)}

    def _warm_and_time(self) -> float:
        # Wakes the threads and warms the caches, which a long call does not notice.
        if self.latest < SAMPLE_SECONDS:
            self._mean_over(SAMPLE_SECONDS / 4)
        return self._mean_over(SAMPLE_SECONDS)

    def _mean_over(self, seconds: float) -> float:
        call, clock = self._call, time.perf_counter
        start, calls = clock(), 0
        while True:
            call()
            calls += 1
            if (elapsed := clock() - start) >= seconds:
                return elapsed / calls


def interleave(timers: Sequence[Timer], repeats: int, begin_round: Callable[[int], None]) -> None:
    """Adds to each timer's samples. The order turns round, so that none is always the first."""
    turns = [(timer, timer.rounds(repeats)) for timer in timers]
    for index in range(repeats):
        begin_round(index)
        for timer, rounds in turns:
            if index in rounds:
                timer.samples.append(timer.sample())
        turns.reverse()


def fastest(calls: Mapping[str, Callable[[], object]], rounds: int) -> list[str]:
    """Ranks calls that share their threads and memory, so that one call is a sample.

    Each round has an order of its own, so that a slow spell of the machine falls on other calls.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    shuffler = random.Random(0)
    settle()
    for _ in range(rounds):
        for name in shuffler.sample(list(calls), len(calls)):
            start = time.perf_counter()
            calls[name]()
            samples[name].append(time.perf_counter() - start)
    return sorted(calls, key=lambda name: statistics.median(samples[name]))
