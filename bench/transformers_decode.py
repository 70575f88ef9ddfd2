"""Times `generate`'s decoding with a SinkwellCache and with stock transformers, without a window.

Run it on an idle machine. No prompt is read: every cache is seeded with the same keys and values,
those of a short real text, repeated and rotated to their places. Each contender's first logits are
checked against ours. Stock runs in each of its settings, short of torch.compile, and ours is
compared both with its default and with its fastest.
"""

import argparse
import copy
import os
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from pydoc_data.topics import topics
from typing import Any

import torch
from flags import model_parser, positive
from paired import LEGEND, speedup
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import sinkwell as sw
from sinkwell.cli.shared.model import use_threads
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._text.history import send_for_marks
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, StaticCache, logging

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# The largest relative difference of logits that rounding explains.
TOLERANCES = {"f32": 1e-3, "bf16": 0.1}
# The text that `generate` is given repeats this token.
TOKEN = 260
SAMPLE = 128
WARM_UP = 3
OURS = "sinkwell"
DEFAULT = "sdpa"
# For each layer, keys and values of [1, kv_heads, tokens, dim].
Seed = list[tuple[torch.Tensor, torch.Tensor]]


def seed_of(model: Any, sample: torch.Tensor, context: int) -> Seed:
    cache = model(sample, logits_to_keep=1).cache
    # The first token draws much of the attention, and stays the only one of its kind.
    source = torch.cat([torch.tensor([0]), 1 + torch.arange(context - 1) % (SAMPLE - 1)])
    angles = model.model.rotary_emb(torch.zeros(()), (torch.arange(context) - source)[None])
    seed = []
    for layer in cache.layers:
        keys = layer.keys[:, :, source]
        seed.append((apply_rotary_pos_emb(keys, keys, *angles)[0], layer.values[:, :, source]))
    return seed


def seeded_ours(model: Any, seed: Seed) -> SinkwellCache:
    cache = SinkwellCache(model, max_forward=seed[0][0].shape[2])
    is_token = torch.ones(1, seed[0][0].shape[2], dtype=torch.bool)

    def store(groups: list[Any]) -> None:
        for index, states in enumerate(seed):
            key, value = (each[0].transpose(0, 1) for each in states)
            sw.attention(step=groups[0].step, layer=index, query=key, key=key, value=value)

    marks = send_for_marks({"input_ids": torch.full(is_token.shape, TOKEN)})
    cache._batch.step(is_token, marks, store)
    return cache


def seeded_stock(cache: Any, seed: Seed) -> Any:
    for index, (key, value) in enumerate(seed):
        cache.update(key, value, index)
    return cache


def contenders(model: Any, seed: Seed, tokens: int) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    """Each one's name, its attention, and what makes its cache afresh."""
    ours, config = seeded_ours(model, seed), model.config
    length = seed[0][0].shape[2] + tokens + 1
    yield OURS, "sdpa", lambda: copy.copy(ours)
    for attention in ("sdpa", "eager"):
        yield attention, attention, lambda: seeded_stock(DynamicCache(config=config), seed)
        yield (
            f"{attention}, static cache",
            attention,
            lambda: seeded_stock(StaticCache(config=config, max_cache_len=length), seed),
        )


def decode(model: Any, cache: Any, tokens: int) -> tuple[list[float], torch.Tensor]:
    """The seconds from each token to the next, and the first token's logits."""
    times: list[float] = []

    def note_time(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        times.append(time.perf_counter())
        return scores

    ids = torch.full((1, int(cache.get_seq_length()) + 1), TOKEN)
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        cache=cache,
        max_new_tokens=tokens + 1,
        eos_token_id=None,
        do_sample=False,
        logits_processor=[note_time],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return [later - earlier for earlier, later in pairwise(times)], output.logits[0]


def measure(
    models: tuple[Any, Any], seed: Seed, tolerance: float, args: argparse.Namespace
) -> dict[str, list[float]]:
    """Each contender's median milliseconds a token, in each round."""
    entrants = list(contenders(models[0], seed, max(args.tokens, WARM_UP)))
    expected = torch.empty(0)

    def take_turn(
        name: str, attention: str, make_cache: Callable[[], Any], tokens: int
    ) -> list[float]:
        nonlocal expected
        model = models[name != OURS]
        model.set_attn_implementation(attention)
        steps, logits = decode(model, make_cache(), tokens)
        expected = logits if name == OURS else expected
        if not (error := (logits - expected).norm() / expected.norm()) <= tolerance:
            raise SystemExit(f"The logits of {name} differ from ours by {error:.1%}.")
        return steps

    # A first round warms up, and drops stock settings that are far behind.
    least = {entrant[0]: min(take_turn(*entrant, WARM_UP)) for entrant in entrants}
    best = min(seconds for name, seconds in least.items() if name != OURS)
    entrants = [e for e in entrants if e[0] in (OURS, DEFAULT) or least[e[0]] < 1.2 * best]
    times: dict[str, list[float]] = defaultdict(list)
    shuffler = random.Random(0)
    for _ in range(args.rounds):
        for entrant in shuffler.sample(entrants, len(entrants)):
            times[entrant[0]].append(1e3 * statistics.median(take_turn(*entrant, args.tokens)))
    return times


def arguments() -> argparse.Namespace:
    parser = model_parser(__doc__)
    add = parser.add_argument
    add("--contexts", type=positive, nargs="+", default=[128, 8000])
    add("--dtypes", choices=DTYPES, nargs="+", default=list(DTYPES))
    add("--tokens", type=positive, default=3, help="to time in each round")
    add("--rounds", type=positive, default=30)
    add("--threads", type=positive, default=2)
    return parser.parse_args()


@torch.inference_mode()
def main() -> None:
    args = arguments()
    # Otherwise stock copies each KV head for its query heads whenever it has a mask.
    os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
    logging.disable_progress_bar()
    use_threads(args.threads)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    sample = tokenizer(topics["objects"][:2000], return_tensors="pt").input_ids[:, :SAMPLE]
    reader = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    if reader.config.model_type != "llama":
        raise SystemExit(f"--model is a {reader.config.model_type}, but must be a llama.")
    print(f"{args.model}, {sw.info()['isa']}, {args.threads} threads, PyTorch {torch.__version__}")
    print(f"Median ms a token, over {args.rounds} interleaved rounds of {args.tokens}.\n{LEGEND}\n")
    headings = ["dtype", "context", OURS, "stock's default", "ratio", "stock's fastest", "ratio"]
    print(f"| {' | '.join(headings)} |\n{'| --- ' * len(headings)}|")
    for name in args.dtypes:
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=DTYPES[name])
        # The same weights in modules of its own, so that stock never passes through the adapter.
        stock = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        for context in args.contexts:
            seed = [
                (k.to(model.dtype), v.to(model.dtype)) for k, v in seed_of(reader, sample, context)
            ]
            times = measure((model, stock), seed, TOLERANCES[name], args)
            ours = times.pop(OURS)
            medians = {setting: statistics.median(own) for setting, own in times.items()}
            best = min(medians, key=medians.__getitem__)
            row = [name, f"{context:,}", f"{statistics.median(ours):.1f}"]
            row += [f"{medians[DEFAULT]:.1f}", speedup(ours, times[DEFAULT])]
            row += [f"{medians[best]:.1f} ({best})", speedup(ours, times[best])]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
