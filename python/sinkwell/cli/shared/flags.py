"""The flags that several commands have."""

import argparse
from collections.abc import Callable
from pathlib import Path

from . import values
from .values import OWN_LAYERS, STORAGES

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_WINDOW = 1020
FOLDER_BYTES = 16 << 30
MOST_RECALL = 65536
DTYPES = ("f32", "f16", "bf16")


def add_threads_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=values.count(1, 1024), metavar="N", help="default: the CPUs available"
    )


def add_storage_flag(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--storage",
        type=values.storage,
        metavar="TYPE",
        help=f"the cache's type: {', '.join(STORAGES)}, or two as KEYS,VALUES (default: {default})",
    )


def add_recall_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recall",
        type=values.count(1, MOST_RECALL),
        metavar="N",
        help="keep all tokens, and have each read the N from before its window that match it best",
    )


def add_model_flags(
    parser: argparse.ArgumentParser,
    sink_tokens: str = "4",
    window: str = f"{DEFAULT_WINDOW} if the model can stream, else {OWN_LAYERS}",
) -> None:
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a hub name or a folder (default: %(default)s)")
    add(
        "--sink-tokens",
        type=values.count(0),
        metavar="N",
        help=f"first tokens to keep (default: {sink_tokens})",
    )
    add(
        "--window",
        type=values.window,
        metavar="N",
        help=f"recent tokens to keep, or '{OWN_LAYERS}' for the model's own layers "
        f"(default: {window})",
    )
    add("--no-streaming", action="store_true", help="use absolute positions with the window")
    add_recall_flag(parser)
    add(
        "--page-folder",
        type=Path,
        metavar="FOLDER",
        help="keep the cache in mapped files there, and not in memory",
    )
    add_storage_flag(parser, "--dtype")
    add(
        "--dtype",
        choices=DTYPES,
        help="the model's type (default: bf16 on a GPU or a processor fast at it, else f32)",
    )
    add(
        "--device",
        type=values.list_of(values.device),
        metavar="DEVICE",
        help="where the model and its cache lie: cpu, cuda[:N] or xpu[:N] (default: cpu)",
    )
    add_threads_flag(parser)


def add_text_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoding", help="the text file's encoding (default: detected)")
    add(
        "--control-tokens",
        action="store_true",
        help="let the text spell the model's control tokens, such as <|im_end|> (default: only a "
        "PROMPT without --chat does)",
    )


def add_limit_flags(add: Callable[..., object]) -> None:
    add(
        "--max-bytes",
        type=values.list_of(values.size),
        metavar="SIZE",
        help="the cache's limit, say 2GiB",
    )
    add(
        "--max-forward",
        type=values.list_of(values.count(1)),
        metavar="N",
        help="chunk length (default: 512)",
    )


def add_store_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prefix-store",
        action="append",
        default=[],
        metavar="FOLDER_OR_URL",
        help="keep what the model has read in a folder, or on a Valkey or Redis server, for later "
        "runs and other processes; may be repeated",
    )
    parser.add_argument(
        "--prefix-store-bytes",
        type=values.size,
        metavar="SIZE",
        help=f"the limit of such a folder (default: {FOLDER_BYTES >> 30}GiB)",
    )


def add_split_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "limits and layer split",
        "Under torchrun, the ranks divide the layers. A limit is one for all, or a list by rank.",
    ).add_argument
    add_limit_flags(add)
    add(
        "--split",
        type=values.list_of(values.number(1e-6, 1e12)),
        metavar="W,W",
        help="each rank's share of the layers (default: equal)",
    )
    add(
        "--timeout",
        type=values.number(1, 10**6),
        metavar="SECONDS",
        help="the silence after which a rank counts as lost (default: 60)",
    )


def add_sampling_flags(parser: argparse.ArgumentParser, temperature: float | None) -> None:
    add = parser.add_argument
    meaning = f"sample, or 0 for greedy (default: {temperature or 'greedy'})"
    add("--temperature", type=values.number(0, 100), default=temperature, metavar="T", help=meaning)
    add("--top-p", type=values.number(0, 1), metavar="P", help="sample from this much probability")
    add("--seed", type=values.count(0), metavar="N", help="make sampling repeatable")
