"""What a run found."""

import statistics
from dataclasses import dataclass, field

import numpy as np

from .machine import Limit
from .workloads import MAIN_WORKLOADS


@dataclass(frozen=True)
class Result:
    workload: str
    # A way into sinkwell, such as "cache" or "paged+sinks", or a peer.
    contender: str
    # Sinkwell's storage, or the peer's best setting.
    setting: str
    width: str
    # Seconds for one attention call, in each repeat.
    samples: list[float]
    # The relative L2 distance of its output from that of sinkwell with f32 storage.
    difference: float
    # None for a peer.
    limit: Limit | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.quantile(self.samples, (0.25, 0.75))
        return float(low), float(high)

    @property
    def share(self) -> float | None:
        """Of the limit."""
        return self.limit.seconds / self.median if self.limit else None

    @property
    def bytes_per_second(self) -> float | None:
        """Of the visible keys and values, where they come from memory."""
        return self.limit.bytes / self.median if self.limit and self.limit.bandwidth else None

    @property
    def operations_per_second(self) -> float | None:
        return self.limit.operations / self.median if self.limit else None


@dataclass(frozen=True)
class Omission:
    """What did not run. An empty workload or width stands for all."""

    contender: str
    reason: str
    workload: str = ""
    width: str = ""


@dataclass(frozen=True)
class Setup:
    version: str
    processor: str
    kernel: str
    # SINKWELL_ISA chose the kernel, and the peaks are those of its instruction set.
    forced: bool
    has_int8_dot: bool
    has_bf16_dot: bool
    # The peaks include AMX's.
    has_tiles: bool
    threads: int
    repeats: int
    cold_bytes: int
    # Each peer's version.
    peers: dict[str, str]
    # The variables that change how threads wait and where they run.
    environment: dict[str, str]


@dataclass
class Report:
    setup: Setup
    results: list[Result] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    # Each instruction's operations per second, from the trial that picks the fastest.
    trials: dict[str, float] = field(default_factory=dict)
    # For each chosen probe and read pattern: bytes or operations per second, before and after
    # each sample, in turn.
    rates: dict[str, list[float]] = field(default_factory=dict)
    # Idle threads went on spinning into another contender's turn.
    disturbed: bool = False

    @property
    def own(self) -> list[Result]:
        return [result for result in self.results if result.limit]

    @property
    def storages(self) -> list[str]:
        return list(dict.fromkeys(result.setting for result in self.own))

    def find(self, workload: str, storage: str, contender: str = "cache") -> Result | None:
        wanted = (workload, storage, contender)
        return next((r for r in self.own if (r.workload, r.setting, r.contender) == wanted), None)

    def speedups(self, own: Result) -> dict[str, float]:
        """How many times as fast as each peer at the same width."""
        return {
            peer.contender: peer.median / own.median
            for peer in self.results
            if not peer.limit and (peer.workload, peer.width) == (own.workload, own.width)
        }

    def leads(self, storage: str) -> dict[str, float]:
        """For each main workload that a peer ran, the speed-up over the fastest."""
        found = (self.find(workload, storage) for workload in MAIN_WORKLOADS)
        return {
            own.workload: min(speedups.values())
            for own in found
            if own and (speedups := self.speedups(own))
        }

    def mean_leads(self) -> dict[str, float]:
        """For each storage, the geometric mean of its leads."""
        return {
            storage: statistics.geometric_mean(leads.values())
            for storage in self.storages
            if (leads := self.leads(storage))
        }
