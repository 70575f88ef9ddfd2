"""Measures the machine's read bandwidth and arithmetic peak with the loops of limits.cpp."""

import ctypes
import mmap
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

# Operations in one instruction.
OPERATIONS = {"portable": 8, "avx2": 16, "avx512": 32, "avx512bf16": 64}
ROUNDS = 8_000_000
# Interleaved streams and prefetch distances in floats: which reads fastest depends on the machine.
READ_PATTERNS = [(streams, ahead) for streams in (1, 2, 4, 8) for ahead in (0, 512)]


class Limits:
    """Each probe is a function that runs once on all threads and returns its rate."""

    def __init__(self, library: Path, isas: list[str], threads: int, cold_bytes: int) -> None:
        self._library = ctypes.CDLL(str(library.resolve()))
        self._isas = isas
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)
        memory = mmap.mmap(-1, cold_bytes, flags=mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            memory.madvise(mmap.MADV_HUGEPAGE)  # as the cache does for its pages
        self._data = np.frombuffer(memory, np.float32)
        np.random.default_rng(0).random(dtype=np.float32, out=self._data)

    def bandwidth_probes(self) -> dict[str, Callable[[], float]]:
        """Bytes per second."""
        widest = [isa for isa in self._isas if isa != "avx512bf16"][-1]
        return {
            f"{streams} streams, prefetch {4 * ahead}": partial(self._read, widest, streams, ahead)
            for streams, ahead in READ_PATTERNS
        }

    def peak_probes(self, storage: str) -> dict[str, Callable[[], float]]:
        """Operations per second, for the instructions that hold `storage` exactly."""
        usable = [isa for isa in self._isas if isa != "avx512bf16" or storage == "bf16"]
        return {isa: partial(self._peak, isa) for isa in usable}

    def _read(self, isa: str, streams: int, ahead: int) -> float:
        # An odd length keeps the streams from falling into the same cache sets.
        count = (len(self._data) // self._threads // (64 * streams) - 1 | 1) * 64 * streams
        seconds, sums = self._run(f"read_{isa}", count, count, streams, ahead)
        if any(abs(total / count - 0.5) > 0.05 for total in sums):
            raise RuntimeError("the bandwidth probe did not read all its data")
        return 4 * count * self._threads / seconds

    def _peak(self, isa: str) -> float:
        seconds, _ = self._run(f"peak_{isa}", 0, ROUNDS)
        chains: int = self._library.chains()
        return ROUNDS * chains * OPERATIONS[isa] * self._threads / seconds

    def _run(self, name: str, stride: int, *arguments: int) -> tuple[float, list[float]]:
        """The mean time that a thread spends in the loop, and each thread's result."""
        function = getattr(self._library, name)
        function.restype = ctypes.c_float

        def one(thread: int) -> tuple[float, float]:
            data = ctypes.c_void_p(self._data[thread * stride :].ctypes.data)
            start = time.perf_counter()
            result = function(data, *map(ctypes.c_int64, arguments))
            return time.perf_counter() - start, result

        times, results = zip(*self._pool.map(one, range(self._threads)), strict=True)
        return sum(times) / len(times), list(results)
