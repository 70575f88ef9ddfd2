"""Times lookups, inserts, evictions and accepts while what surrounds them grows.

The times are the process's processor time on one thread, and include the Python call.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
from flags import positive

import sinkwell as sw

FULL = sw.Layer(1, 1, storage="f32")
WINDOW = sw.Layer(1, 1, window=32, storage="f32")
MODELS = {
    "full": [FULL],
    "window": [WINDOW],
    "chunk": [sw.Layer(1, 1, chunk=48, storage="f32")],
    "full and window": [FULL, WINDOW],
}
PAGE = 64
PROMPT = list(range(2 * PAGE))
BATCH = 20
ROUNDS = 9


def microseconds(calls: Sequence[Callable[[], object]]) -> float:
    """For one call. What they return is freed afterwards."""
    start = time.process_time()
    results = [call() for call in calls]
    return (time.process_time() - start) * 1e6 / len(results)


def print_row(*cells: object) -> None:
    shown = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def print_head(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


class Server:
    """A cache with room for so many pages of each layer, and its index."""

    def __init__(self, layers: list[sw.Layer], pages: int, interval: int | None = None) -> None:
        probe = sw.Cache(layers)
        self.layers = layers
        self.page_bytes = probe.bytes_needed({probe.new_sequence(): 1})
        self.pages = pages
        self.cache = sw.Cache(layers, max_bytes=pages * self.page_bytes)
        self.index = sw.PrefixIndex(self.cache, interval=interval)

    def read(self, tokens: list[int], mark: int = 0) -> sw.Sequence:
        sequence = self.index.lookup(tokens)
        self.index.mark(sequence, mark)
        zeros = np.zeros((len(tokens) - sequence.length, 1, 1), np.float32)
        with self.cache.step({sequence: len(zeros)}) as step:
            for layer in range(len(self.layers)):
                sw.attention(step=step, layer=layer, query=zeros, key=zeros, value=zeros)
        return sequence

    def reserve(self, pages: int) -> sw.Step:
        return self.cache.step({self.cache.new_sequence(): pages * PAGE})

    def vacant_pages(self) -> int:
        taken = self.cache.bytes_in_use + self.index.stats()["idle_bytes"]
        return self.pages - -(-taken // self.page_bytes)


def questions() -> Iterator[list[int]]:
    """Texts that share the prompt, and have 40 tokens of their own."""
    return (PROMPT + [number] * 40 for number in count(len(PROMPT)))


def among_entries(layers: list[sw.Layer], entries: int) -> list[float]:
    server, texts = Server(layers, entries + 2 * BATCH * ROUNDS), questions()
    for _ in range(entries):
        text = next(texts)
        server.index.insert(server.read(text, mark=len(PROMPT)), text)
    lookups, inserts = [], []
    for _ in range(ROUNDS):
        batch = [next(texts) for _ in range(BATCH)]
        lookups.append(microseconds([partial(server.index.lookup, text) for text in batch]))
        inserts.append(
            microseconds([partial(server.index.insert, server.read(text), text) for text in batch])
        )
    evictions = []
    for _ in range(ROUNDS):
        filler = server.reserve(server.vacant_pages())
        evictions.append(microseconds([partial(server.reserve, 1)] * BATCH))
        filler.abort()
    return [statistics.median(times) for times in (lookups, inserts, evictions)]


def insert_of(layers: list[sw.Layer], tokens: int) -> float:
    times, text = [], list(range(tokens))
    for _ in range(3):
        server = Server(layers, tokens, interval=PAGE)
        times.append(microseconds([partial(server.index.insert, server.read(text), text)]))
    return statistics.median(times)


def accept_among(sequences: int) -> list[float]:
    cache = sw.Cache([FULL])
    listed = [cache.new_sequence() for _ in range(sequences)]
    step = cache.step(dict.fromkeys(listed, 2))
    times = []
    for order in (listed, listed[::-1], random.Random(0).sample(listed, sequences)):
        calls = [partial(step.accept, sequence, 1) for sequence in order]
        times.append(statistics.median(microseconds(calls) for _ in range(ROUNDS)))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=positive, default=100_000, help="entries, tokens, sequences")
    most = parser.parse_args().most
    sizes = [max(1, most // part) for part in (100, 10, 1)]
    sw.set_threads(1)

    print_head(
        f"Microseconds for a text of {len(PROMPT)} shared tokens and 40 of its own.",
        *("layers", "entries", "lookup", "insert", "a step that evicts"),
    )
    for name, layers in MODELS.items():
        for size in sizes:
            print_row(name, f"{size:,}", *among_entries(layers, size))

    print_head(
        f"Microseconds for one insert, with a checkpoint every {PAGE} tokens.",
        *("layers", *(f"{size:,} tokens" for size in sizes)),
    )
    for name, layers in MODELS.items():
        print_row(name, *(insert_of(layers, size) for size in sizes))

    print_head("Microseconds for one accept.", "sequences", "in order", "reversed", "shuffled")
    for size in sizes:
        print_row(f"{size:,}", *accept_among(size))


if __name__ == "__main__":
    main()
