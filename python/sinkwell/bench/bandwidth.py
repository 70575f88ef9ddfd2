"""The probe of read bandwidth: the fastest of many ways to read memory."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._errors import DeviceError
from . import _native
from .memory import mapped
from .probe import Probe
from .timing import fastest

READ = "read"
DISTANCES = (512, 2048, 8192)
# The rounds of each heat, and how many patterns it leaves. The last ones are all part of every
# reading, since the fastest changes with what else uses the memory.
HEATS = ((3, 16), (7, 4))


class Pattern(NamedTuple):
    loop: _native.ReadLoop
    # The bytes that it prefetches ahead.
    distance: int

    def __str__(self) -> str:
        loop = self.loop
        prefetch = f"{loop.hint} {self.distance} B ahead" if loop.hint else "no prefetch"
        return f"{READ} {loop.streams} x {64 * loop.lines} B, {prefetch}"


def patterns() -> list[Pattern]:
    return [
        Pattern(loop, distance)
        for loop in _native.read_loops()
        for distance in (DISTANCES if loop.hint else (0,))
    ]


def read_probe(size: int, threads: int) -> Probe:
    """Reads at least `size` bytes of random data, in huge pages as the cache has."""
    chunks = -(-size // (8 * _native.CHUNK_WORDS))
    words = np.frombuffer(mapped(8 * chunks * _native.CHUNK_WORDS, "huge"), np.uint64)
    np.random.default_rng(0).random(out=words.view(np.float64))
    total = int(words.sum())

    def read(pattern: Pattern) -> None:
        if pattern.loop.run(words, pattern.distance, threads) != total:
            raise DeviceError("bench: the bandwidth probe did not read what was written.")

    calls: dict[str, Callable[[], object]] = {str(p): partial(read, p) for p in patterns()}
    for rounds, count in HEATS:
        calls = {name: calls[name] for name in fastest(calls, rounds)[:count]}
    return Probe(READ, calls, words.nbytes)
