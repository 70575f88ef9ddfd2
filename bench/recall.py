"""Times recall beside full attention, and `select` against the number of keys that are listed.

A layer has 32 query heads on 8 KV heads of 128, and RoPE. With recall it has 4 sink tokens, a
window of 508 and streaming positions. A call's time includes its store, and the choosing of blocks.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from flags import positive
from paired import LEGEND, speedup

import sinkwell as sw
from sinkwell.bench.timing import Timer, interleave
from sinkwell.cli.shared.values import STORAGES

HEADS, KV_HEADS, DIM = 32, 8, 128
CHUNK = 512
RANDOM = np.random.default_rng(0)


def normal(tokens: int, heads: int) -> Any:
    return RANDOM.standard_normal((tokens, heads, DIM), np.float32)


class Text:
    """One sequence of random keys, of which each block leans its own way, as a real text's do."""

    def __init__(self, layer: sw.Layer, length: int) -> None:
        self._cache = sw.Cache([layer])
        self._sequence = self._cache.new_sequence()
        noise = normal(CHUNK, KV_HEADS)
        for _ in range(length // CHUNK):
            keys = noise + normal(CHUNK // 16, KV_HEADS).repeat(16, 0)
            with self._cache.step({self._sequence: CHUNK}) as step:
                step.store(0, key=keys, value=noise)

    def call(self, tokens: int, select: Callable[[], Any] = lambda: None) -> Callable[[], None]:
        """Its queries change from call to call, so that it reads other blocks each time."""
        queries = [normal(tokens, HEADS) for _ in range(max(1, 256 // tokens))]
        new, out = normal(tokens, KV_HEADS), normal(tokens, HEADS)

        def attend() -> None:
            queries.append(query := queries.pop(0))
            with self._cache.step({self._sequence: tokens}) as step:
                sw.attention(
                    step=step, layer=0, query=query, key=new, value=new, out=out, select=select()
                )
                step.accept(self._sequence, 0)

        return attend


def compare(title: str, calls: dict[str, Callable[[], None]], rounds: int) -> None:
    """The first of the calls is full attention."""
    timers = [Timer(call) for call in calls.values()]
    interleave(timers, rounds, lambda _: None)
    for name, timer in zip(calls, timers, strict=True):
        speed = "" if timer is timers[0] else speedup(timer.samples, timers[0].samples)
        time = statistics.median(timer.samples) * 1e3
        print(f"| {title} | {name} | {time:.3g} | {speed} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--recall", type=positive, nargs="+", default=[512, 2048])
    add("--storage", choices=STORAGES, default="bf16")
    add("--rounds", type=positive, default=7)
    add("--threads", type=positive, default=2)
    args = parser.parse_args()
    sw.set_threads(args.threads)
    full = sw.Layer(KV_HEADS, DIM, storage=args.storage, rope=sw.Rope())
    layers = {"full attention": full} | {
        f"recall {n:,}": replace(full, sink_tokens=4, window=508, streaming=True, recall=n)
        for n in args.recall
    }
    print(f"{sw.info()['isa']}, {args.storage}, {args.threads} threads. {LEGEND}\n")
    print("| workload | keys | ms | speed |\n| --- | --- | --- | --- |")

    def selecting(count: int) -> Callable[[], Any]:
        return lambda: RANDOM.integers(2**17, size=(1, KV_HEADS, count))

    texts = {name: Text(layer, 2**17) for name, layer in layers.items()}
    calls = {name: text.call(1) for name, text in texts.items()}
    calls |= {f"select {n:,}": texts["full attention"].call(1, selecting(n)) for n in (256, 2048)}
    compare("one token at 128k", calls, args.rounds)
    # Half way, a chunk of full attention costs what the mean chunk of the whole prompt does.
    for length in (2**14, 2**15):
        calls = {name: Text(layer, length - CHUNK).call(CHUNK) for name, layer in layers.items()}
        compare(f"the last 512 of {length // 1024}k", calls, args.rounds)


if __name__ == "__main__":
    main()
