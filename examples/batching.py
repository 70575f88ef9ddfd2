"""Continuous batching in a cache that is too small for all its requests.

Requests fetch their prefixes ahead, start when there is room, and are swapped out when there is
none. The model is a toy whose next token is a hash of attention's output, so one wrong bit would
change the text. Run it twice with the same folder, and the second run starts from the store.
"""

import argparse
import zlib
from collections import Counter, deque
from concurrent.futures import wait
from dataclasses import dataclass

import numpy as np

import sinkwell as sw

LAYERS = [sw.Layer(kv_heads=2, head_dim=64, storage="f16")]
QKV = np.random.default_rng(0).standard_normal((3, 1000, 2, 64), np.float32)
SYSTEM_PROMPT = list(range(500))
NEW_TOKENS = 150


@dataclass(eq=False)
class Request:
    tokens: list[int]
    end: int


def forward(cache: sw.Cache, batch: dict[sw.Sequence, Request]) -> None:
    """Reads what each request has not read yet, and appends its next token."""
    new = {sequence: request.tokens[sequence.length :] for sequence, request in batch.items()}
    counts = {sequence: len(tokens) for sequence, tokens in new.items()}
    query, key, value = QKV[:, np.concatenate(list(new.values()))]
    with cache.step(counts) as step:
        out = sw.attention(step=step, layer=0, query=query, key=key, value=value)
    for request, end in zip(batch.values(), np.cumsum(list(counts.values())), strict=True):
        request.tokens.append(zlib.crc32(out[end - 1].tobytes()) % 1000)


def serve(cache: sw.Cache, index: sw.PrefixIndex, requests: list[Request]) -> Counter[str]:
    waiting = deque((request, index.prefetch(request.tokens)) for request in requests)
    swapped: deque[tuple[Request, sw.Swapped]] = deque()
    running: dict[sw.Sequence, Request] = {}
    pin, counts = None, Counter[str]()

    def has_room(size: int) -> bool:
        """Beside the next step, and with a page to spare."""
        step = cache.bytes_needed({s: len(r.tokens) - s.length for s, r in running.items()})
        spare = cache.bytes_needed({cache.new_sequence(): 1}) if size else 0
        return step + size + spare <= (cache.bytes_available or 0)

    while waiting or swapped or running:
        while not has_room(0):
            sequence, request = running.popitem()
            swapped.append((request, index.swap_out(sequence, request.tokens)))
            counts["swaps"] += 1
        if swapped:
            if has_room(swapped[0][1].bytes_needed):
                request, saved = swapped.popleft()
                running[index.swap_in(saved)] = request
        elif waiting and (waiting[0][1].done() or (not running and wait([waiting[0][1]]))):
            tokens = waiting[0][0].tokens
            unknown = len(tokens) - index.match(tokens, in_memory=True)
            size = index.bytes_needed(tokens, in_memory=True)
            if has_room(size + cache.bytes_needed({cache.new_sequence(): unknown})):
                sequence = index.lookup(tokens, in_memory=True)
                running[sequence] = waiting.popleft()[0]
                counts["tokens reused"] += sequence.length
        forward(cache, running)
        for sequence, request in list(running.items()):
            if len(request.tokens) in (request.end - NEW_TOKENS + 1, request.end):
                index.insert(sequence, request.tokens[:-1])
                pin = pin or index.pin(SYSTEM_PROMPT, in_memory=True)
            if len(request.tokens) == request.end:
                del running[sequence]
                sequence.free()
    return counts


def new_requests() -> list[Request]:
    prompts = [SYSTEM_PROMPT + [500 + i] * (20 + 7 * i) for i in range(12)]
    return [Request(prompt, len(prompt) + NEW_TOKENS) for prompt in prompts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where prefixes are stored")
    cache = sw.Cache(LAYERS, max_bytes=sw.peak_bytes(LAYERS, context=1500, max_forward=1500))
    index = sw.PrefixIndex(cache, stores=[sw.DiskStore(parser.parse_args().folder, 1 << 30)])
    counts = serve(cache, index, batched := new_requests())
    print(f"{dict(counts)}, and {index.stats()['store_hits']} prefixes from the store")

    for request, expected in zip(batched, new_requests(), strict=True):
        alone = sw.Cache(LAYERS)
        batch = {alone.new_sequence(): expected}
        while len(expected.tokens) < expected.end:
            forward(alone, batch)
        assert request.tokens == expected.tokens
    print("Each text is the one that its request gets alone.")


if __name__ == "__main__":
    main()
