"""The arguments of `sinkwell generate`."""

import argparse
from pathlib import Path

from ..shared import values
from ..shared.flags import (
    add_model_flags,
    add_sampling_flags,
    add_split_flags,
    add_store_flags,
    add_text_flags,
)

DEFAULT_DRAFT_TOKENS = 8
MOST_DRAFT_TOKENS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("prompt", nargs="?", metavar="PROMPT", help="the text to continue")
    source.add_argument("--file", type=Path, help="read the prompt from a file, or '-' for stdin")
    add = parser.add_argument
    add("--chat", action="store_true", help="put the prompt in the model's chat template")
    add(
        "--max-new-tokens",
        type=values.count(1),
        default=256,
        metavar="N",
        help="default: %(default)s",
    )
    add("--ignore-eos", action="store_true", help="never stop before --max-new-tokens")
    add_sampling_flags(parser, None)
    add("--prompt-cache", type=Path, metavar="FILE", help="keep the prompt's cache for later runs")
    add_store_flags(parser)
    drafter = parser.add_mutually_exclusive_group().add_argument
    drafter("--draft", metavar="MODEL", help="speculate with a small model of the same tokenizer")
    drafter("--lookup", action="store_true", help="speculate that the text repeats itself")
    add(
        "--draft-tokens",
        type=values.count(1, MOST_DRAFT_TOKENS),
        metavar="N",
        help=f"the most drafts to verify at a time (default: {DEFAULT_DRAFT_TOKENS})",
    )
    add_model_flags(parser)
    add_text_flags(parser)
    add_split_flags(parser)
