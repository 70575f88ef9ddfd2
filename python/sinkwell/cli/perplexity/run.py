"""`sinkwell perplexity`."""

import argparse
from dataclasses import replace

from ..._errors import ArgumentError
from ..._output_file import check_writable
from ...distributed import Shard
from ...transformers._planning import DEFAULT_SINK_TOKENS
from ..shared.model import Model, Policy, load_from_flags
from ..shared.table import print_rows
from ..shared.text_file import read_text
from .scoring import Reading, score

# Without a window, time grows with the square of the length, so that comparison stops early.
LONGEST_COMPARISON = 16384


def _print_table(readings: list[Reading]) -> None:
    def row(reading: Reading) -> list[str]:
        count = len(reading.losses)
        return [
            reading.label,
            f"{count + 1:,}",
            f"{reading.perplexity():,.2f}",
            f"{reading.perplexity(slice(count * 3 // 4, None)):,.2f}",
            f"{reading.peak_bytes / 2**20:,.1f}",
        ]

    print_rows(["policy", "tokens", "perplexity", "last quarter", "cache MiB"], map(row, readings))


def _comparisons(model: Model, policy: Policy, tokens: int) -> dict[Policy, int]:
    """Others of the same size or without recall, each with the number of tokens that it reads."""
    if policy.window is None:
        return {}
    size = policy.sink_tokens + policy.window
    sink_tokens = 0 if policy.sink_tokens else min(DEFAULT_SINK_TOKENS, size - 1)
    other = Policy(sink_tokens, model.fit_window(size - sink_tokens), policy.streaming)
    if policy.recall:
        other = replace(policy, recall=None)
    return {other: tokens, Policy(): min(tokens, model.context_length * 3 // 2, LONGEST_COMPARISON)}


def run(args: argparse.Namespace, shard: Shard | None = None) -> None:
    text = read_text(args.file, args.encoding)
    if args.plot:
        check_writable(args.plot)
    model, policy = load_from_flags(args, shard)
    ids = model.tokeniser_for(text, trusting=args.control_tokens).ids(text, args.max_tokens)
    if len(ids) < 2:
        raise ArgumentError(f"{args.file} is too short: perplexity needs at least two tokens.")
    model.check_length(len(ids) - 1, "Set --max-tokens")

    runs = {policy: len(ids), **(_comparisons(model, policy, len(ids)) if args.plot else {})}
    for each, tokens in runs.items():
        model.check_room(each, tokens - 1)
    model.warn_of_length(policy, len(ids) - 1, is_window_given=args.window is not None)
    readings = [
        score(model, model.new_cache(each, length=tokens), ids[:tokens], str(each))
        for each, tokens in runs.items()
    ]
    _print_table(readings)
    if args.plot:
        from .plot import draw

        draw(readings, f"{args.model} on {args.file.name}", model.context_length, args.plot)
