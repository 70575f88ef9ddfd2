"""Runs one long stream, and then many sequences at once. Run it on an idle machine."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import sinkwell as sw

HEAD_DIM, SINK_TOKENS, WINDOW, THETA = 64, 4, 1020, 1e4
CHUNKS = (1, 512, 7, 333, 1, 64, 500, 1, 1, 128)
REPORTS = 10
Floats = NDArray[np.float32]


def resident_mib() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def feed(cache: sw.Cache, counts: dict[sw.Sequence, int], tokens: Floats) -> Floats:
    """`tokens` is [queries keys values, tokens, heads, dim]."""
    with cache.step(counts) as step:
        query, key, value = tokens
        out: Floats = sw.attention(step=step, layer=0, query=query, key=key, value=value)
    return out


def streaming_llm(tokens: Floats) -> NDArray[np.float64]:
    """The last token's output in float64, with the tokens rotated at 0, 1, 2, ..."""
    query, key, value = tokens[:, :, 0].astype(np.float64)
    half = HEAD_DIM // 2
    turns = np.exp(1j * np.outer(np.arange(len(key)), THETA ** (-np.arange(half) / half)))
    query, key = ((part[:, :half] + 1j * part[:, half:]) * turns for part in (query, key))
    weights = np.exp((key @ query[-1].conj()).real / np.sqrt(HEAD_DIM))
    return np.asarray(weights @ value / weights.sum())


def report_stream(length: int, random: np.random.Generator) -> None:
    layer = sw.Layer(
        1,
        HEAD_DIM,
        window=WINDOW,
        sink_tokens=SINK_TOKENS,
        storage="f32",
        rope=sw.Rope(THETA),
        streaming=True,
    )
    cache = sw.Cache([layer])
    sequence = cache.new_sequence()
    tokens = random.standard_normal((3, SINK_TOKENS + WINDOW, 1, HEAD_DIM), np.float32)
    expected = streaming_llm(tokens)
    feed(cache, {sequence: SINK_TOKENS}, tokens[:, :SINK_TOKENS])
    print("| tokens | resident | pages | a token in chunks | a decode step | error |")
    print("| --- " * 6 + "|")
    for end in (length // 1000, *(length * i // REPORTS for i in range(1, REPORTS + 1))):
        before, start = sequence.length, time.perf_counter()
        while sequence.length < end:
            for count in CHUNKS:
                feed(cache, {sequence: count}, tokens[:, -count:])
        in_chunks = (time.perf_counter() - start) / (sequence.length - before)
        # The same window after the same sink tokens must give the same output at any position.
        found = feed(cache, {sequence: WINDOW}, tokens[:, SINK_TOKENS:])[-1, 0]
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        steps = [seconds(lambda: feed(cache, {sequence: 1}, tokens[:, :1])) for _ in range(1000)]
        print(
            f"| {sequence.length:,} | {resident_mib():.1f} MiB | {cache.bytes_in_use >> 10} KiB | "
            f"{in_chunks * 1e6:.2f} us | {statistics.median(steps) * 1e6:.1f} us | {error:.1e} |",
            flush=True,
        )


def report_sequences(count: int, random: np.random.Generator) -> None:
    """Forks of one prompt decode together until their windows have wrapped."""
    layer = sw.Layer(1, HEAD_DIM, window=60, sink_tokens=SINK_TOKENS, rope=sw.Rope(THETA))
    cache = sw.Cache([layer])
    prompt = cache.new_sequence()
    feed(cache, {prompt: 50}, random.standard_normal((3, 50, 1, HEAD_DIM), np.float32))
    batch = {prompt.fork(): 1 for _ in range(count)}
    alone, probed = prompt.fork(), count // 2
    tokens = random.standard_normal((3, count, 1, HEAD_DIM), np.float32)
    times, same = [], True
    for _ in range(200):
        tokens = np.roll(tokens, 1, axis=1)
        start = time.perf_counter()
        together = feed(cache, batch, tokens)
        times.append(time.perf_counter() - start)
        by_itself = feed(cache, {alone: 1}, tokens[:, probed : probed + 1])
        same &= together[probed].tobytes() == by_itself.tobytes()
    held, resident = cache.bytes_in_use / 2**20, resident_mib()
    for sequence in (*batch, prompt, alone):
        sequence.free()
    print(
        f"| {count:,} | {statistics.median(times) / count * 1e6:.2f} us | {held:.0f} MiB | "
        f"{resident:.0f} MiB | {'same' if same else 'differ'} | {cache.bytes_in_use} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=20_000_000)
    parser.add_argument("--sequences", type=int, default=10_000)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    report_stream(args.tokens, random)
    print(
        "\n| sequences | a token | pages | resident | bits, against one alone | bytes when freed |"
    )
    print("| --- " * 6 + "|")
    for count in (args.sequences // 100, args.sequences // 10, args.sequences):
        report_sequences(count, random)


if __name__ == "__main__":
    main()
