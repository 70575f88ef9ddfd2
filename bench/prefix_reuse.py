"""Times the first token after a shared prefix, weighs forks of it, and times saving and loading it.

Run it on an idle machine.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import torch
from flags import positive, windowed_parser

import sinkwell as sw
from sinkwell.cli.shared.model import Model, load_model, use_threads
from sinkwell.transformers import SinkwellCache, SinkwellPrefixes

QUESTIONS = (
    "\n\nQuestion: What is the text above about? Answer in one sentence.\nAnswer:",
    "\n\nQuestion: Name one rule that the text gives, and say why it holds.\nAnswer:",
    "\n\nQuestion: Which statement does the text explain at the greatest length?\nAnswer:",
)
FORKS = 64
FILE_ROUNDS = 9


def ids_of(model: Model, text: str) -> torch.Tensor:
    return torch.tensor([model.tokenizer(text, add_special_tokens=False).input_ids])


def first_token(model: Model, ids: torch.Tensor, cache: SinkwellCache) -> int:
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 1, "do_sample": False}
    return int(model.network.generate(ids, cache=cache, **options)[0, -1])


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    del result  # only now, so that freeing it is not timed
    return elapsed


def report_first_token(
    model: Model, prefixes: SinkwellPrefixes, prefix: torch.Tensor, window: int
) -> None:
    print("| question | cold | tokens reused | with the index | sooner | first token |")
    print("| --- " * 6 + "|")
    for question in QUESTIONS:
        ids = torch.cat([prefix, ids_of(model, question)], 1)
        start = time.perf_counter()
        expected = first_token(model, ids, SinkwellCache(model.network, window=window))
        middle = time.perf_counter()
        cache = prefixes.lookup(ids)
        reused = cache.get_seq_length()
        token = first_token(model, ids, cache)
        cold, warm = middle - start, time.perf_counter() - middle
        print(
            f"| {ids.shape[1] - prefix.shape[1]} tokens | {cold:.2f} s | {reused:,} | "
            f"{warm * 1e3:.0f} ms | {cold / warm:.0f}x | "
            f"{'same' if token == expected else 'differs'} |",
            flush=True,
        )


def report_forks(model: Model, prefixes: SinkwellPrefixes, prefix: torch.Tensor) -> None:
    ids = torch.cat([prefix, prefix[:, :1]], 1)
    first = prefixes.lookup(ids)
    one = first.bytes_in_use
    forks = [prefixes.lookup(ids) for _ in range(FORKS)]
    print(f"\n{FORKS} copies of the prefix would take {FORKS * one / 2**20:,.0f} MiB.\n")
    print(f"| {FORKS} forks | add | of the copies |\n| --- | --- | --- |")

    def report(when: str) -> None:
        added = first.bytes_in_use - one
        print(f"| {when} | {added / 2**20:,.1f} MiB | {added / (FORKS * one):.1%} |", flush=True)

    report("as they are found")
    for token, fork in enumerate(forks):
        model.network(torch.tensor([[token]]), cache=fork)
    report("after a token of their own each")


def report_files(name: str, saved: Path) -> None:
    """Loads go into new caches, and read from the system's file cache, as the copies do."""
    layers = sw.inspect_saved(saved).layers
    sequence = sw.Cache(layers, rewind=64).load(saved)
    target = saved.with_name("target")

    def durable_copy() -> None:
        shutil.copyfile(saved, target)
        with target.open("rb") as file:
            os.fsync(file.fileno())

    calls: list[Callable[[], object]] = [
        lambda: sequence.save(target),
        durable_copy,
        lambda: sw.Cache(layers, rewind=64).load(saved),
        lambda: shutil.copyfile(saved, target),
    ]
    rounds = []
    for _ in range(FILE_ROUNDS):
        times = []
        for call in calls:
            times.append(seconds(call))
            target.unlink(missing_ok=True)
        rounds.append(times)
    size = saved.stat().st_size
    save, durable, load, plain = (
        size / statistics.median(t) / 1e9 for t in zip(*rounds, strict=True)
    )
    print(
        f"| {name} | {size / 2**20:.0f} MiB | {save:.2f} | {durable:.2f} | {save / durable:.2f}x | "
        f"{load:.2f} | {plain:.2f} | {load / plain:.2f}x |",
        flush=True,
    )


def arguments() -> argparse.Namespace:
    parser = windowed_parser(__doc__, window=512)
    add = parser.add_argument
    add("--prefix", type=positive, default=4000, help="tokens that the requests share")
    add("--folder", type=Path, default=Path(), help="where to write: on a disk, not in memory")
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error("--folder must exist")
    return args


@torch.inference_mode()
def main() -> None:
    args = arguments()
    use_threads(args.threads)
    model = load_model(args.model, args.dtype)
    prefix = ids_of(model, " ".join(" ".join(topics.values()).split()[: args.prefix]))
    prefix = prefix[:, : args.prefix]
    print(f"{args.model}, a prefix of {prefix.shape[1]:,} tokens, a window of {args.window}")
    print(
        f"{sw.info()['isa']}, {args.dtype}, {args.threads} threads, PyTorch {torch.__version__}\n"
    )

    # An earlier request had the prefix, and went on otherwise.
    prefixes = SinkwellPrefixes(SinkwellCache(model.network, window=args.window))
    earlier = torch.cat([prefix, ids_of(model, " Go on. " * 40)], 1)
    cache = prefixes.lookup(earlier, marks=[prefix.shape[1]])
    first_token(model, earlier, cache)
    prefixes.insert(cache)
    cache.reset()
    report_first_token(model, prefixes, prefix, args.window)
    report_forks(model, prefixes, prefix)

    print(f"\nGB/s, the median of {FILE_ROUNDS} interleaved rounds. A save ends with fsync.\n")
    print("| cache | file | save | copy and fsync | ratio | load | copy | ratio |")
    print("| --- " * 8 + "|")
    caches = {"the window": prefixes.lookup(earlier[:, : prefix.shape[1] + 1])}
    caches["full attention, int8"] = SinkwellCache(model.network, storage="int8")
    first_token(model, prefix, caches["full attention, int8"])
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for name, cache in caches.items():
            cache.save(Path(folder, "saved"))
            report_files(name, Path(folder, "saved"))


if __name__ == "__main__":
    main()
