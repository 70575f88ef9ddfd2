"""Writes the docs' page of models from the verdicts."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping

import transformers

from .judge import PIECES, TOKENS, TOLERANCE, Verdict

INTRODUCTION = """\
sinkwell keeps no list of models. It [learns each by watching it](transformers.md#models), so a type
that is not here may work too. This page is written by `make sweep`, which tried the {total}
causal-LM types of transformers {version}. **{work} of them work with a `SinkwellCache`, and
{stream} of those can stream.** None was accepted and then gave a wrong result.

Each type was a small random model of four layers, in float32 on a CPU. It read {tokens} tokens in
{pieces} pieces, past its windows, and its logits had to be within {tolerance:.2%} of those of its
eager attention. It also generated from a padded batch, and read the same pieces with streaming
positions. Unless it has a recurrent state, it then had to give the same logits for a repeating text
far beyond its context. A real checkpoint may have settings that the default config lacks, such as
LongRoPE or an indexer, and is judged by itself when you make its first cache.
"""


def cause_in(message: str) -> str:
    """Without what is particular to one model, so that types with the same cause share a row."""
    if found := re.search(
        r"SinkwellCache: \S+ (.*), so it cannot (use streaming|be given a window)", message
    ):
        return f"It {found[1]}."
    cause = message.partition("cannot use this cache. ")[2].partition(" With a cache of its own")[0]
    cause = re.sub(r"Its layer \d+", "A layer", cause or message.removeprefix("SinkwellCache: "))
    cause = re.sub(r"forward of this \w+ takes no cache.*", "forward takes no cache.", cause)
    return re.sub(r"(failed in the probe):.*", r"\1.", cause).replace("|", "/")


def page(verdicts: Mapping[str, Verdict], not_tried: list[str]) -> str:
    streams = [name for name, each in verdicts.items() if each == Verdict()]
    refused = {name: each.refusal for name, each in verdicts.items() if each.refusal}
    works = {name: v.why_not_streaming for name, v in verdicts.items() if v.why_not_streaming}
    introduction = INTRODUCTION.format(
        total=len(verdicts) + len(not_tried),
        version=transformers.__version__,
        work=len(streams) + len(works),
        stream=len(streams),
        tokens=TOKENS,
        pieces=len(PIECES),
        tolerance=TOLERANCE,
    )
    return "\n\n".join([
        "# Models of transformers",
        *map(_paragraph, introduction.split("\n\n")),
        "## These work and can stream",
        _paragraph(_listed(streams) + "."),
        "## These work but cannot stream",
        "Unless they have an indexer, they can still have a window, with `streaming=False`.",
        _table(works),
        "## These are refused",
        "Some of them run with [the attention alone](transformers-attention.md).",
        _table(refused),
        "## These were not tried",
        _paragraph(
            "No small model could be made that reads text by itself, with the tests' packages: "
            f"{_listed(not_tried)}."
        ),
    ]) + "\n"  # fmt: skip


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 116, break_on_hyphens=False, break_long_words=False)


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(messages: Mapping[str, str]) -> str:
    by_cause = defaultdict(list)
    for name, message in messages.items():
        by_cause[cause_in(message)].append(name)
    rows = (f"| {cause} | {_listed(names)} |" for cause, names in sorted(by_cause.items()))
    return "\n".join(["| why | types |", "| --- | --- |", *rows])
