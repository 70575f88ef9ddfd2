"""The machine's read bandwidth and arithmetic peaks, and the limit that they set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._core import info
from .._errors import DeviceError
from . import _native
from .bandwidth import READ, read_probe
from .probe import Probe
from .storage import Storage
from .timing import Timer
from .workloads import Workload

PEAK_ROUNDS = 50_000
PEAK_TASKS_PER_THREAD = 32
TRIES = 2

# Beside f32, the factors that hold a storage type exactly, and the products that stand for one.
# An f16 is the sum of two bf16. Of the four products of two such sums, the least is left out.
PRODUCTS = {
    "f16": {"bf16": 3},
    "bf16": {"bf16": 1},
    "fp8": {"bf16": 1},
    "int8": {"bf16": 1, "int8": 1},
    "int4": {"bf16": 1, "int8": 1},
}

# For each kernel, the one that it builds on and the instructions that it adds.
KERNELS: dict[str, tuple[str | None, set[str]]] = {
    "portable": (None, {"SSE multiply and add", "NEON FMA"}),
    "avx2": ("portable", {"AVX2 FMA", "AVX2 vpmaddubsw sequence"}),
    "avxvnni": ("avx2", {"AVX-VNNI int8 dot"}),
    "avx512": ("avx2", {"AVX-512 FMA", "AVX-512 vpmaddubsw sequence"}),
    "avx512vnni": ("avx512", {"AVX-512 VNNI int8 dot"}),
    "avx512bf16": ("avx512vnni", {"AVX-512 bf16 dot"}),
    "amx": ("avx512bf16", {"AMX bf16 tiles", "AMX int8 tiles"}),
    "neon": ("portable", set()),
    "neondot": ("neon", {"NEON int8 dot"}),
    "neonbf16": ("neondot", {"NEON bf16 dot"}),
}


def instructions_of(kernel: str) -> set[str]:
    base, added = KERNELS[kernel]
    return added | instructions_of(base) if base else added


def last_level_cache() -> int:
    """The bytes of all last-level caches together, or 0 if the system does not say."""
    sizes: dict[tuple[int, str], int] = {}
    for cache in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index[0-9]*"):
        try:
            level, cpus, size = (
                (cache / name).read_text().strip() for name in ("level", "shared_cpu_list", "size")
            )
            sizes[int(level), cpus] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    last = max((level for level, _ in sizes), default=0)
    return sum(size for (level, _), size in sizes.items() if level == last)


def cold_bytes() -> int:
    return max(256 << 20, 4 * last_level_cache())


def factor_bytes(values: NDArray[np.float32], kind: str) -> bytes:
    """The first of `values` that fill a peak's factors."""
    if kind == "int8":
        stored = values.astype(np.int8).tobytes()
    elif kind == "bf16":
        stored = (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    else:
        stored = values.tobytes()
    return stored[: _native.FACTOR_BYTES]


@dataclass(frozen=True)
class Limit:
    seconds: float
    # What sets it: "memory" or "arithmetic".
    bound: str
    # The bytes and operations that count, and the rates per second that they were divided by.
    bytes: int
    operations: int
    bandwidth: float | None
    peak: float


def limit(work: Workload, storage: Storage, rates: Mapping[str, float]) -> Limit:
    """`rates` has the peak for each storage name, and for a cold workload the READ bandwidth."""
    on_keys, on_values = work.operations()
    arithmetic = on_keys / rates[storage.key] + on_values / rates[storage.value]
    size, bandwidth = (work.visible_bytes(storage), rates[READ]) if work.cold else (0, None)
    memory = size / bandwidth if bandwidth else 0
    operations = on_keys + on_values
    bound = "memory" if memory > arithmetic else "arithmetic"
    return Limit(
        max(memory, arithmetic), bound, size, operations, bandwidth, operations / arithmetic
    )


class Machine:
    """Picks the fastest probes. They are then read around each sample."""

    def __init__(self, threads: int, cold: int) -> None:
        self._threads = threads
        self._cold = cold
        self.forced = bool(os.environ.get("SINKWELL_ISA"))
        peaks = _native.peaks()
        if self.forced:
            peaks = [peak for peak in peaks if peak.name in instructions_of(info()["isa"])]
        if not peaks:
            raise DeviceError("bench: peaks can be measured only on x86-64 and aarch64.")
        self.has_int8_dot = any(peak.name.endswith("int8 dot") for peak in peaks)
        self.has_bf16_dot = any(peak.name.endswith("bf16 dot") for peak in peaks)
        self.has_tiles = any(peak.on_tiles for peak in peaks)
        self._factors = {self._peak_probe(peak): peak.factors for peak in peaks}
        # Per second, from the trials that choose among the probes.
        self.trials = {
            probe.name: probe.amount / Timer(probe.calls[probe.name]).best_of(TRIES)
            for probe in self._factors
        }

    def probes(self, work: Workload, storage: Storage) -> dict[str, Probe]:
        """Those whose rates `limit` needs."""
        peaks: dict[str, Probe] = {name: self._fastest_peak(name) for name in storage}
        return peaks | {READ: self._read} if work.cold else peaks

    def limit(self, work: Workload, storage: Storage, measured: Mapping[Probe, float]) -> Limit:
        """`measured` has the rate of each of the workload's probes."""
        rates = {
            name: measured[probe] / (1 if name == READ else self._products(name)[probe])
            for name, probe in self.probes(work, storage).items()
        }
        return limit(work, storage, rates)

    def _products(self, storage: str) -> dict[Probe, int]:
        """For each instruction that can multiply `storage`, how many of its products that takes."""
        counts = {"f32": 1, **PRODUCTS.get(storage, {})}
        return {probe: counts[kind] for probe, kind in self._factors.items() if kind in counts}

    def _fastest_peak(self, storage: str) -> Probe:
        products = self._products(storage)
        return max(products, key=lambda probe: self.trials[probe.name] / products[probe])

    def _peak_probe(self, peak: _native.Peak) -> Probe:
        random = np.random.default_rng(0)
        values = random.uniform(-100, 100, _native.FACTOR_BYTES).astype(np.float32)
        factors, tasks = factor_bytes(values, peak.factors), PEAK_TASKS_PER_THREAD * self._threads
        call = partial(peak.run, factors, PEAK_ROUNDS, tasks, self._threads)
        return Probe(peak.name, {peak.name: call}, peak.operations * PEAK_ROUNDS * tasks)

    @cached_property
    def _read(self) -> Probe:
        return read_probe(self._cold, self._threads)
