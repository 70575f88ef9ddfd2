"""Times a compiled decode step with a SinkwellCache, and with transformers' static cache.

Run it on an idle machine. The caches are seeded as in transformers_decode.py, and the logits of
each round are compared. The static cache is no longer than the text needs, which is its best case,
and its step is compiled anew for each length. Ours is compiled once.
"""

import argparse
import copy
import os
import random
import statistics
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
from flags import model_parser, positive
from paired import LEGEND, speedup
from transformers_decode import (
    DTYPES,
    SAMPLE,
    TOKEN,
    TOLERANCES,
    Seed,
    seed_of,
    seeded_ours,
    seeded_stock,
)

import sinkwell as sw
from sinkwell.cli.shared.model import use_threads
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache, logging


def compiled(model: Any) -> Callable[[torch.Tensor, Any], torch.Tensor]:
    def step(ids: torch.Tensor, cache: Any) -> torch.Tensor:
        logits: torch.Tensor = model(ids, cache=cache).logits
        return logits

    return torch.compile(step, fullgraph=True, dynamic=False)


def decode(step: Any, cache: Any, tokens: int) -> tuple[float, torch.Tensor]:
    """The median milliseconds of a step, and the last logits."""
    ids, times = torch.tensor([[TOKEN]]), []
    # The first step after a copy or a seeding is not timed.
    for _ in range(tokens + 1):
        start = time.perf_counter()
        logits = step(ids, cache)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:]), logits.float()


def measure(
    models: tuple[Any, Any], seed: Seed, tolerance: float, args: argparse.Namespace
) -> list[list[float]]:
    """Our milliseconds in each round, and the static cache's."""
    ours, length = seeded_ours(models[0], seed), seed[0][0].shape[2] + args.tokens + 1
    makers: list[Callable[[], Any]] = [
        lambda: copy.copy(ours),
        lambda: seeded_stock(StaticCache(config=models[1].config, max_cache_len=length), seed),
    ]
    steps, shuffler = [compiled(model) for model in models], random.Random(0)
    rounds = []
    for _ in range(args.rounds + 1):
        found = {i: decode(steps[i], makers[i](), args.tokens) for i in shuffler.sample((0, 1), 2)}
        if not (error := (found[0][1] - found[1][1]).norm() / found[1][1].norm()) <= tolerance:
            raise SystemExit(f"The logits of the static cache differ from ours by {error:.1%}.")
        rounds.append((found[0][0], found[1][0]))
    return [list(times) for times in zip(*rounds[1:], strict=True)]


def arguments() -> argparse.Namespace:
    parser = model_parser(__doc__)
    add = parser.add_argument
    add("--contexts", type=positive, nargs="+", default=[128, 1000, 8000])
    add("--dtype", choices=DTYPES, default="f32")
    add("--tokens", type=positive, default=5, help="to time in each round")
    add("--rounds", type=positive, default=30)
    add("--threads", type=positive, default=2)
    return parser.parse_args()


@torch.no_grad()
def main() -> None:
    args = arguments()
    # Otherwise stock copies each KV head for its query heads whenever it has a mask.
    os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
    logging.disable_progress_bar()
    use_threads(args.threads)
    torch.compiler.config.recompile_limit = len(args.contexts) + 2
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    sample = tokenizer(topics["objects"][:2000], return_tensors="pt").input_ids[:, :SAMPLE]
    reader = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    if reader.config.model_type != "llama":
        raise SystemExit(f"--model is a {reader.config.model_type}, but must be a llama.")
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=DTYPES[args.dtype])
    # The same weights in modules of its own, so that stock never passes through the adapter.
    stock = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    print(f"{args.model}, {sw.info()['isa']}, {args.threads} threads, PyTorch {torch.__version__}")
    print(f"Median ms a step in {args.dtype}, over {args.rounds} interleaved rounds.\n{LEGEND}\n")
    print("| context | sinkwell | static cache | ratio |\n| --- | --- | --- | --- |")
    for context in args.contexts:
        seed = [(k.to(model.dtype), v.to(model.dtype)) for k, v in seed_of(reader, sample, context)]
        ours, theirs = measure((model, stock), seed, TOLERANCES[args.dtype], args)
        medians = " | ".join(f"{statistics.median(each):.1f}" for each in (ours, theirs))
        print(f"| {context:,} | {medians} | {speedup(ours, theirs)} |", flush=True)


if __name__ == "__main__":
    main()
