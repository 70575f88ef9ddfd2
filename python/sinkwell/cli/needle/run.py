"""`sinkwell needle`."""

import argparse
from dataclasses import replace
from pydoc_data.topics import topics

from ..._output_file import check_writable
from ..shared.model import Model, Policy, load_from_flags
from ..shared.table import print_rows
from ..shared.text_file import read_text
from .finding import Findings, search
from .haystack import haystack


def _policies(model: Model, policy: Policy, length: int) -> list[Policy]:
    """The one that was asked for, its window alone, and within its context the model's own."""
    own = [Policy()] if length <= model.context_length else []
    return list(dict.fromkeys([policy, replace(policy, recall=None), *own]))


def _row(findings: Findings) -> list[str]:
    found = findings.found.int()
    return [
        f"{findings.length:,}",
        str(findings.policy),
        f"{found.sum()} of {found.numel()}",
        f"{findings.losses.mean():.2f}",
        " ".join(map(str, found.sum(0).tolist())),
    ]


def run(args: argparse.Namespace) -> None:
    text = read_text(args.file, args.encoding) if args.file else " ".join(topics.values())
    if args.plot:
        check_writable(args.plot)
    model, policy = load_from_flags(args, None)
    lengths = sorted(set(args.lengths))
    tokeniser = model.tokeniser_for(text, trusting=args.control_tokens)
    filler = tokeniser.ids(text, lengths[-1] * args.texts, start_token=False)
    if not policy.streaming:
        model.check_length(lengths[-1], "Lower --lengths")
    for length in lengths:
        for each in _policies(model, policy, length):
            model.check_room(each, length)
    model.warn_of_length(policy, lengths[-1], is_window_given=args.window is not None)

    results = []
    for length in lengths:
        seeds = (f"{args.seed} {length} {number}" for number in range(args.texts))
        texts = [haystack(tokeniser, filler, length, args.depths, seed) for seed in seeds]
        results += [search(model, each, length, texts) for each in _policies(model, policy, length)]
    headings = ["tokens", "policy", "found", "loss", "found by depth, oldest first"]
    print_rows(headings, map(_row, results), text=(1, 4))
    if args.plot:
        from .plot import draw

        draw(results, args.model, args.plot)
