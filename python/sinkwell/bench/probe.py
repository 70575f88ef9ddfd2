"""Measures of the machine, which are read around a contender's samples."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from .timing import Timer


@dataclass(frozen=True, eq=False)
class Probe:
    name: str
    # Ways to do the same work, by name. In each reading the fastest counts.
    calls: Mapping[str, Callable[[], object]]
    # The bytes or operations of one call.
    amount: int

    def read(self) -> dict[str, float]:
        """Each call's rate per second, and the best of them under the probe's own name."""
        rates = {}
        for name, call in self.calls.items():
            start = time.perf_counter()
            call()
            rates[name] = self.amount / (time.perf_counter() - start)
        return rates | {self.name: max(rates.values())}


class ProbedTimer(Timer):
    """Reads some probes right before and right after each sample.

    A virtual processor that has rested may wake on another core, with another bandwidth. So only a
    reading with no rest between it and a sample tells of that sample's machine.
    """

    def __init__(self, call: Callable[[], object], probes: Iterable[Probe]) -> None:
        super().__init__(call)
        self._probes = list(dict.fromkeys(probes))
        # By the names in `Probe.read`: the rates before and after each sample, in turn.
        self.rates: dict[str, list[float]] = {}

    def typical_rates(self) -> dict[Probe, float]:
        """Those that give the median sample the median of the samples' own shares."""
        typical = {}
        for probe in self._probes:
            rates = self.rates[probe.name]
            amounts = [
                (before + after) / 2 * seconds
                for before, after, seconds in zip(
                    rates[::2], rates[1::2], self.samples, strict=True
                )
            ]
            typical[probe] = statistics.median(amounts) / statistics.median(self.samples)
        return typical

    def _warm_and_time(self) -> float:
        self._read_probes()
        seconds = super()._warm_and_time()
        self._read_probes()
        return seconds

    def _read_probes(self) -> None:
        for probe in self._probes:
            for name, rate in probe.read().items():
                self.rates.setdefault(name, []).append(rate)
