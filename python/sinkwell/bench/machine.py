"""The machine's read bandwidth and arithmetic peaks, and the limit that they set."""

import mmap
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._core import info
from .._errors import DeviceError
from . import _native
from .storage import Storage
from .timing import Timer
from .workloads import Workload

READ = "read"
# Interleaved streams, and words to prefetch ahead: which reads fastest depends on the machine.
READ_PATTERNS = [(streams, ahead) for streams in (1, 2, 4, 8) for ahead in (0, 256)]
PEAK_ROUNDS = 50_000
PEAK_TASKS_PER_THREAD = 32
TRIES = 2

# The factors that hold a storage type exactly, beside f32.
EXACT_FACTORS = {"bf16": {"bf16"}, "fp8": {"bf16"}, "int8": {"bf16", "int8"}}
EXACT_FACTORS["int4"] = EXACT_FACTORS["int8"]

# For each kernel, the one that it builds on and the instructions that it adds.
KERNELS: dict[str, tuple[str | None, set[str]]] = {
    "portable": (None, {"SSE multiply and add", "NEON FMA"}),
    "avx2": ("portable", {"AVX2 FMA", "AVX2 vpmaddubsw sequence"}),
    "avxvnni": ("avx2", {"AVX-VNNI int8 dot"}),
    "avx512": ("avx2", {"AVX-512 FMA", "AVX-512 vpmaddubsw sequence"}),
    "avx512vnni": ("avx512", {"AVX-512 VNNI int8 dot"}),
    "avx512bf16": ("avx512vnni", {"AVX-512 bf16 dot"}),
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
    """The first of `values` that fill two vectors of 64 bytes."""
    if kind == "int8":
        return values[:128].astype(np.int8).tobytes()
    if kind == "bf16":
        return (values[:64].view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return values[:32].tobytes()


@dataclass(frozen=True)
class Probe:
    name: str
    call: Callable[[], object]
    # The bytes or operations of one call.
    amount: int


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
    """Picks the fastest probes. They are then timed in turn with the workloads."""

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
        self._peaks = [(peak.factors, self._peak_probe(peak)) for peak in peaks]
        # Per second, from the trials that choose among the probes.
        self.trials = {probe.name: _rate(probe) for _, probe in self._peaks}

    def probes(self, work: Workload, storage: Storage) -> dict[str, Probe]:
        """Those whose rates `limit` needs."""
        peaks: dict[str, Probe] = {name: self._fastest_peak(name) for name in storage}
        return peaks | {READ: self._fastest_read} if work.cold else peaks

    def _fastest_peak(self, storage: str) -> Probe:
        exact = {"f32", *EXACT_FACTORS.get(storage, ())}
        probes = [probe for factors, probe in self._peaks if factors in exact]
        return max(probes, key=lambda probe: self.trials[probe.name])

    def _peak_probe(self, peak: _native.Peak) -> Probe:
        values = np.random.default_rng(0).uniform(-100, 100, 128).astype(np.float32)
        factors, tasks = factor_bytes(values, peak.factors), PEAK_TASKS_PER_THREAD * self._threads
        call = partial(peak.run, factors, PEAK_ROUNDS, tasks, self._threads)
        return Probe(peak.name, call, peak.operations * PEAK_ROUNDS * tasks)

    @cached_property
    def _fastest_read(self) -> Probe:
        chunks = -(-self._cold // (8 * _native.CHUNK_WORDS))
        memory = mmap.mmap(-1, 8 * chunks * _native.CHUNK_WORDS, flags=mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            memory.madvise(mmap.MADV_HUGEPAGE)  # as the cache does for its pages
        words = np.frombuffer(memory, np.uint64)
        np.random.default_rng(0).random(out=words.view(np.float64))
        total = int(words.sum())

        def read(streams: int, ahead: int) -> None:
            if _native.read(words, streams, ahead, self._threads) != total:
                raise DeviceError("bench: the bandwidth probe did not read what was written.")

        probes = [Probe(READ, partial(read, *pattern), words.nbytes) for pattern in READ_PATTERNS]
        return max(probes, key=_rate)


def _rate(probe: Probe) -> float:
    return probe.amount / Timer(probe.call).best_of(TRIES)
