"""Gives the time and the memory of calls at a usual size, and at ten times that size.

Each runs in a new process, on one thread, with a layer of 8 query heads on 2 KV heads of 64. Memory
is the rise of the process's peak during the call.
"""

import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import sinkwell as sw

FULL = sw.Layer(2, 64, rope=sw.Rope())
WINDOWED = replace(FULL, window=508, sink_tokens=4, streaming=True)
ROUNDS = 5
RANDOM = np.random.default_rng(0)

Call = Callable[[], object]


def normal(tokens: int, heads: int = 2) -> Any:
    return RANDOM.standard_normal((tokens, heads, 64), np.float32)


def store(cache: sw.Cache, sequence: sw.Sequence, keys: Any) -> None:
    with cache.step({sequence: len(keys)}) as step:
        step.store(0, key=keys, value=keys)


def filled(length: int, layer: sw.Layer = FULL) -> tuple[sw.Cache, sw.Sequence]:
    cache = sw.Cache([layer])
    store(cache, sequence := cache.new_sequence(), normal(length))
    return cache, sequence


def attending(
    cache: sw.Cache, tokens: dict[sw.Sequence, int], spans: Any = None, **options: Any
) -> Call:
    query, key = (normal(sum(tokens.values()), heads) for heads in (8, 2))

    def call() -> None:
        with cache.step(tokens, spans=spans) as step:
            sw.attention(step=step, layer=0, query=query, key=key, value=key, **options)

    return call


def selecting(length: int = 2**15, blocks: int = 128, tokens: int = 64) -> Call:
    cache, sequence = filled(length)
    ids = RANDOM.integers(length // 16, size=(tokens, 2, blocks))
    return attending(cache, {sequence: tokens}, select=ids, select_block=16)


def recalling(length: int = 2**15, recall: int = 1024, tokens: int = 64) -> Call:
    cache, sequence = filled(length, replace(WINDOWED, recall=recall))
    return attending(cache, {sequence: tokens})


def spans_in_a_row(count: int) -> Call:
    cache, sequence = filled(512, WINDOWED)
    spans = [(512 + 16 * i, 524 + 16 * i) for i in range(count)]
    return attending(cache, {sequence: 16 * count}, {sequence: spans})


def spans_in_a_batch(count: int) -> Call:
    cache = sw.Cache([FULL])
    batch = {cache.new_sequence(): 2 for _ in range(count)}
    return attending(cache, batch, {sequence: [(0, 2)] for sequence in batch})


def storing(tokens: int, page_folder: str | None = None) -> Call:
    cache = sw.Cache([FULL], page_folder=page_folder)
    return partial(store, cache, cache.new_sequence(), normal(tokens))


def reading(tokens: int) -> Call:
    return partial(filled(tokens)[1].read, 0)


def trimming(tokens: int) -> Call:
    cache, sequence = filled(tokens)
    sequence.free()
    return cache.trim


def writing(tokens: int, folder: str) -> Call:
    cache, sequence = filled(tokens)
    index = sw.PrefixIndex(cache, stores=[sw.DiskStore(folder)])

    def call() -> None:
        index.insert(sequence, np.arange(tokens))
        if not index.flush():
            raise RuntimeError("the store has not taken the text")

    return call


def loading(tokens: int, folder: str) -> Call:
    writing(tokens, folder)()
    index = sw.PrefixIndex(sw.Cache([FULL]), stores=[sw.DiskStore(folder)])

    def call() -> None:
        if index.lookup(np.arange(tokens + 1)).length != tokens or not index.flush():
            raise RuntimeError("the store has not given the text")

    return call


def swapping(tokens: int) -> Call:
    cache, sequence = filled(tokens)
    index = sw.PrefixIndex(cache, max_bytes=0)
    return lambda: index.swap_in(index.swap_out(sequence, np.arange(tokens)))


def pinning(count: int) -> Call:
    cache, sequence = filled(10)
    index, texts = sw.PrefixIndex(cache), [[i] * 10 for i in range(count)]
    for text in texts:
        index.insert(sequence.fork(), text)
    return lambda: [index.pin(text) for text in texts]


# What grows, its usual size, and what makes the call from that size and an empty folder.
CASES: dict[str, tuple[int, Callable[[int, str], Call]]] = {
    "`select`: blocks listed": (128, lambda n, _: selecting(blocks=n)),
    "`select`: tokens in the step": (512, lambda n, _: selecting(tokens=n)),
    "`select`: context": (2**15, lambda n, _: selecting(length=n)),
    "recall: keys recalled": (1024, lambda n, _: recalling(recall=n)),
    "recall: tokens in the step": (512, lambda n, _: recalling(tokens=n)),
    "recall: context": (2**15, lambda n, _: recalling(length=n)),
    "spans in one sequence": (100, lambda n, _: spans_in_a_row(n)),
    "sequences with a span": (1000, lambda n, _: spans_in_a_batch(n)),
    "`store`: tokens": (2**15, lambda n, _: storing(n)),
    "`store` with a `page_folder`: tokens": (2**15, storing),
    "`read`: tokens": (2**15, lambda n, _: reading(n)),
    "`trim`: tokens": (2**15, lambda n, _: trimming(n)),
    "a write to a `DiskStore`: tokens": (2**15, writing),
    "a load from it: tokens": (2**15, loading),
    "a swap out and in: tokens": (2**15, lambda n, _: swapping(n)),
    "pins": (1000, lambda n, _: pinning(n)),
}


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, size: int) -> tuple[float, float]:
    sw.set_threads(1)
    with TemporaryDirectory() as folder:
        call = CASES[name][1](size, folder)
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        before, start = peak_mib(), time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e3, max(0.0, peak_mib() - before)


def main() -> None:
    print("| what grows | usual size | ms | at ten times | MiB | at ten times |")
    print("| --- " * 6 + "|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for name, (size, _) in CASES.items():
            runs = [list(fresh.map(measure, [name] * 2, (size, 10 * size))) for _ in range(ROUNDS)]
            (ms, mib), (more_ms, more_mib) = (
                map(statistics.median, zip(*each, strict=True)) for each in zip(*runs, strict=True)
            )
            times = f"{ms:.3g} | {more_ms:,.{3 if more_ms < 999 else 4}g}"
            print(f"| {name} | {size:,} | {times} | {mib:.1f} | {more_mib:.1f} |", flush=True)


if __name__ == "__main__":
    main()
