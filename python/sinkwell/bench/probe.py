"""A measure of the machine, which takes its turns among the contenders."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .timing import Timer


@dataclass(frozen=True, eq=False)
class Probe:
    name: str
    # Ways to do the same work, by name. In each round the fastest counts.
    calls: Mapping[str, Callable[[], object]]
    # The bytes or operations of one call.
    amount: int


class Gauge:
    """A probe's timers, to be interleaved with others."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.timers = [Timer(call) for call in probe.calls.values()]

    def rates_of_calls(self) -> dict[str, list[float]]:
        """Per second, in each round."""
        return {
            name: [self._probe.amount / seconds for seconds in timer.samples]
            for name, timer in zip(self._probe.calls, self.timers, strict=True)
        }

    def rates(self) -> list[float]:
        """The best of each round."""
        return [max(rates) for rates in zip(*self.rates_of_calls().values(), strict=True)]
