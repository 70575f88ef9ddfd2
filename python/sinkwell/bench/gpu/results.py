"""What a run on a GPU found."""

from dataclasses import dataclass, field

from ..results import Omission, Result


@dataclass(frozen=True)
class Timed:
    """One workload. A sample is seconds for a layer on the device, or for a step on the host."""

    study: str
    name: str
    operations: int
    # For each storage, those of the keys and values that a layer's queries see.
    visible_bytes: dict[str, int]
    # Each probe's median in the same rounds, in bytes a second. Only where memory sets the limit.
    probes: dict[str, float]
    own: list[Result]
    peers: list[Result]

    @property
    def bandwidth(self) -> float:
        return max(self.probes.values())

    def bytes_per_second(self, result: Result) -> float:
        storage = result.setting if result in self.own else "bf16"
        return self.visible_bytes[storage] / result.median

    def speedups(self, own: Result) -> dict[str, float]:
        return {peer.contender: peer.median / own.median for peer in self.peers}


@dataclass(frozen=True)
class Setup:
    version: str
    processor: str
    kernel: str
    torch: str
    l2_bytes: int
    repeats: int

    @property
    def on_xpu(self) -> bool:
        return self.kernel == "sycl"


@dataclass
class Report:
    setup: Setup
    workloads: list[Timed] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    # Those of sinkwell's own contenders that were left out because their output was wrong.
    wrong: list[str] = field(default_factory=list)
