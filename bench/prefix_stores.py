"""Times the stores behind a prefix index: a first token, loading, decode beside writes, and a miss.

Run it on an idle machine. It starts a Valkey server of its own, which shares the machine.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import redis
import torch
from flags import positive, windowed_parser
from paired import LEGEND, speedup
from prefix_reuse import QUESTIONS, first_token, ids_of, seconds
from valkey_server import Valkey

import sinkwell as sw
from sinkwell.cli.shared.model import Model, load_model, use_threads
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

# Those of Llama 3 8B.
LAYERS = [sw.Layer(8, 128, storage="bf16")] * 32
ROUNDS = 9
DECODE_ROUNDS, DECODE_TOKENS = 30, 16
ENTRIES = 100_000


def store_of(place: str) -> sw.Store:
    return sw.RedisStore(place) if "://" in place else sw.DiskStore(place)


def forget_files(folder: str) -> None:
    """Has the next read go to the disk."""
    os.sync()
    for path in Path(folder).glob("prefixes/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def long_text(model: Model, tokens: int) -> torch.Tensor:
    return ids_of(model, " ".join(" ".join(topics.values()).split()[:tokens]))[:, :tokens]


@torch.inference_mode()
def answer(
    args: argparse.Namespace, window: int | None, places: list[str], question: str
) -> tuple[float, int, int]:
    """In a new process: the seconds to the first token, that token, and the tokens reused."""
    use_threads(args.threads)
    model = load_model(args.model, args.dtype)
    ids = torch.cat([long_text(model, args.prefix), ids_of(model, question)], 1)
    first_token(model, ids[:, -8:], SinkwellCache(model.network))  # PyTorch's own first call
    prefixes = SinkwellPrefixes(
        SinkwellCache(model.network, window=window), stores=map(store_of, places)
    )
    start = time.perf_counter()
    cache = prefixes.lookup(ids, marks=[args.prefix])
    reused = cache.get_seq_length()
    token = first_token(model, ids, cache)
    elapsed = time.perf_counter() - start
    prefixes.insert(cache)
    prefixes.flush()
    return elapsed, token, reused


def report_first_token(args: argparse.Namespace, folder: str, url: str) -> None:
    print("| cache | from | computed | tokens reused | with the store | sooner | first token |")
    print("| --- " * 7 + "|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for window in (None, args.window):
            run = partial(answer, args, window)
            pool.submit(run, [folder, url], " Go on.").result()
            cold, expected, _ = pool.submit(run, [], QUESTIONS[0]).result()
            forget_files(folder)
            for name, place in (("disk", folder), ("Valkey", url)):
                warm, token, reused = pool.submit(run, [place], QUESTIONS[0]).result()
                print(
                    f"| {f'window {window}' if window else 'full attention'} | {name} | "
                    f"{cold:.2f} s | {reused:,} | {warm * 1e3:.0f} ms | {cold / warm:.0f}x | "
                    f"{'same' if token == expected else 'differs'} |",
                    flush=True,
                )


def filled(tokens: int, *places: str) -> tuple[sw.PrefixIndex, sw.Sequence]:
    cache = sw.Cache(LAYERS)
    sequence = cache.new_sequence()
    rows = np.random.default_rng(0).standard_normal((tokens, 8, 128), np.float32)
    with cache.step({sequence: tokens}) as step:
        for layer in range(len(LAYERS)):
            step.store(layer, key=rows, value=rows)
    return sw.PrefixIndex(cache, stores=map(store_of, places)), sequence


def report_loading(args: argparse.Namespace, folder: str, url: str) -> None:
    """A plain read has as many threads as a load, and also keeps what it has read."""
    index, sequence = filled(args.prefix, folder, url)
    index.insert(sequence, range(args.prefix))
    assert index.flush()
    size = index.stats()["store_bytes_written"] / 2
    del index, sequence
    files, server = (
        list(Path(folder).glob("prefixes/*")),
        redis.Redis.from_url(url, socket_read_size=1 << 20),
    )
    keys = list(server.scan_iter())

    def load(place: str) -> sw.PrefixIndex:
        index = sw.PrefixIndex(sw.Cache(LAYERS), stores=[store_of(place)], timeout=60)
        assert index.lookup(range(args.prefix + 1)).length == args.prefix
        return index

    def read_each(read: Callable[[Any], object], entries: list[Any]) -> object:
        with ThreadPoolExecutor(args.threads) as pool:
            return list(pool.map(read, entries))

    read_files = partial(read_each, Path.read_bytes, files)
    cases: dict[str, tuple[str, Callable[[], object], Callable[[], object]]] = {
        "the disk": (folder, read_files, partial(forget_files, folder)),
        "the system's file cache": (folder, read_files, list),
        "Valkey": (url, partial(read_each, server.get, keys), list),
    }
    print(f"\n| {size / 2**20:.0f} MiB from | load, GB/s | plain read, GB/s | ratio |")
    print("| --- " * 4 + "|")
    for name, (place, read, prepare) in cases.items():
        times: tuple[list[float], list[float]] = [], []
        for _ in range(ROUNDS):
            calls: list[Callable[[], object]] = [partial(load, place), read]
            for call, taken in zip(calls, times, strict=True):
                time.sleep(0.2)  # for the last load's thread, which touches what it has read
                prepare()
                taken.append(seconds(call))
        ours, plain = (size / statistics.median(each) / 1e9 for each in times)
        print(f"| {name} | {ours:.2f} | {plain:.2f} | {speedup(*times)} |", flush=True)


@torch.inference_mode()
def report_decode(args: argparse.Namespace, folder: str, url: str) -> None:
    """The writer has work throughout the rounds that have one."""
    model = load_model(args.model, args.dtype)
    cache = SinkwellCache(model.network, window=args.window)
    first_token(model, long_text(model, args.window), cache)

    def decode() -> None:
        for _ in range(DECODE_TOKENS):
            model.network(torch.tensor([[1]]), cache=cache)

    print("\n| decode while writing to | speed | written meanwhile, MB/s |\n| --- | --- | --- |")
    for name, place in (("disk", folder), ("Valkey", url)):
        index, sequence = filled(args.prefix, place)
        alone, beside, written = [], [], 0
        for turn in range(DECODE_ROUNDS):
            alone.append(seconds(decode))
            before = index.stats()["store_bytes_written"]
            index.insert(sequence, range(args.prefix), namespace=str(turn))
            beside.append(seconds(decode))
            written += index.stats()["store_bytes_written"] - before
            assert index.flush()
            empty(folder, url)
        rate = written / sum(beside) / 1e6
        print(f"| {name} | {speedup(beside, alone)} | {rate:.0f} |", flush=True)


def report_miss(args: argparse.Namespace, folder: str, url: str) -> None:
    print(f"\n| a miss among {ENTRIES:,} entries | median, ms | 99th percentile, ms |")
    print("| --- " * 3 + "|")
    random = np.random.default_rng(0)
    for name, place in (("disk", folder), ("Valkey", url)):
        store = store_of(place)
        for _ in range(ENTRIES):
            store.put(random.bytes(32).hex(), bytes(68))
        os.sync()
        index = sw.PrefixIndex(sw.Cache(LAYERS), stores=[store])
        texts = random.integers(50_000, size=(500, args.prefix)).tolist()
        times = [seconds(partial(index.lookup, text)) * 1e3 for text in texts]
        print(f"| {name} | {np.median(times):.2f} | {np.percentile(times, 99):.2f} |", flush=True)


def empty(folder: str, url: str) -> None:
    for path in Path(folder).glob("prefixes/*"):
        path.unlink()
    with redis.Redis.from_url(url) as server:
        server.flushall()


REPORTS = {
    "first-token": report_first_token,
    "loading": report_loading,
    "decode": report_decode,
    "miss": report_miss,
}


def main() -> None:
    parser = windowed_parser(__doc__, window=512)
    add = parser.add_argument
    add("--prefix", type=positive, default=4000, help="the tokens that are stored")
    add("--folder", type=Path, default=Path(), help="where to write: on a disk, not in memory")
    add("--only", choices=REPORTS, help="one of the tables")
    args = parser.parse_args()
    use_threads(args.threads)
    print(f"{args.model}, {sw.info()['isa']}, {args.dtype}, {args.threads} threads. {LEGEND}\n")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder, Valkey(Path(folder)) as valkey:
        for name in [args.only] if args.only else REPORTS:
            REPORTS[name](args, folder, valkey.url)
            empty(folder, valkey.url)


if __name__ == "__main__":
    main()
