"""The commands and their flags."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

from ..bench.peers import PEERS
from ..bench.workloads import INTERFACES, STUDIES
from . import values
from .terminal import one_line
from .values import OWN_LAYERS, STORAGES

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_WINDOW = 1020
NO_PEERS = "none"
DTYPES = ("f32", "f16", "bf16")
DEFAULT_DRAFT_TOKENS = 8
MOST_DRAFT_TOKENS = 256


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would be broken by tomorrow's new flag.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)}\n")


def _add_threads_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=values.count(1, 1024), metavar="N", help="default: the CPUs available"
    )


def _add_storage_flag(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--storage",
        type=values.storage,
        metavar="TYPE",
        help=f"the cache's type: {', '.join(STORAGES)}, or two as KEYS,VALUES (default: {default})",
    )


def _add_model_flags(parser: argparse.ArgumentParser, sink_tokens: str = "4") -> None:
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
        help=f"recent tokens to keep, or '{OWN_LAYERS}' for the model's own layers (default: "
        f"{DEFAULT_WINDOW} if the model can stream, else {OWN_LAYERS})",
    )
    add("--no-streaming", action="store_true", help="use absolute positions with the window")
    _add_storage_flag(parser, "--dtype")
    add(
        "--dtype",
        choices=DTYPES,
        help="the model's type (default: bf16 if this processor is fast at it, else f32)",
    )
    _add_threads_flag(parser)
    add("--encoding", help="the text file's encoding (default: detected)")
    add(
        "--control-tokens",
        action="store_true",
        help="let the text spell the model's control tokens, such as <|im_end|> (default: only a "
        "PROMPT without --chat does)",
    )


def _add_limits(add: Callable[..., object]) -> None:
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


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    _add_model_flags(parser)
    add = parser.add_argument_group(
        "limits and layer split",
        "Under torchrun, the ranks divide the layers. A limit is one for all, or a list by rank.",
    ).add_argument
    _add_limits(add)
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


def _add_sampling_flags(parser: argparse.ArgumentParser, temperature: float | None) -> None:
    add = parser.add_argument
    meaning = f"sample, or 0 for greedy (default: {temperature or 'greedy'})"
    add("--temperature", type=values.number(0, 100), default=temperature, metavar="T", help=meaning)
    add("--top-p", type=values.number(0, 1), metavar="P", help="sample from this much probability")
    add("--seed", type=values.count(0), metavar="N", help="make sampling repeatable")


def _add_generate(parser: argparse.ArgumentParser) -> None:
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
    _add_sampling_flags(parser, None)
    add("--prompt-cache", type=Path, metavar="FILE", help="keep the prompt's cache for later runs")
    drafter = parser.add_mutually_exclusive_group().add_argument
    drafter("--draft", metavar="MODEL", help="speculate with a small model of the same tokenizer")
    drafter("--lookup", action="store_true", help="speculate that the text repeats itself")
    add(
        "--draft-tokens",
        type=values.count(1, MOST_DRAFT_TOKENS),
        metavar="N",
        help=f"the most drafts to verify at a time (default: {DEFAULT_DRAFT_TOKENS})",
    )
    _add_shared_flags(parser)


def _add_chat(parser: argparse.ArgumentParser) -> None:
    system = parser.add_mutually_exclusive_group().add_argument
    system("--system", metavar="TEXT", help="the system prompt (default: the model's own, if any)")
    system("--system-file", type=Path, metavar="FILE", help="read the system prompt from a file")
    add = parser.add_argument
    add(
        "--max-new-tokens",
        type=values.count(1),
        default=1024,
        metavar="N",
        help="the longest reply (default: %(default)s)",
    )
    add(
        "--undo",
        type=values.count(0, 1000),
        default=8,
        metavar="N",
        help="how many turns /undo can take back (default: %(default)s)",
    )
    add("--prompt-cache", type=Path, metavar="FILE", help="keep the conversation for later runs")
    _add_sampling_flags(parser, 0.7)
    _add_model_flags(parser, "the system prompt")
    _add_limits(add)
    parser.set_defaults(split=None, timeout=None)


def _add_perplexity(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a text file of any length, or '-' for stdin")
    add("--max-tokens", type=values.count(2), metavar="N", help="stop after this many tokens")
    add(
        "--plot",
        type=lambda text: values.image(text, ". Put FILE before --plot"),
        nargs="?",
        const=Path("perplexity.png"),
        metavar="IMAGE",
        help="also run without sink tokens and without a window, and draw loss and cache memory "
        "against position (default: %(const)s)",
    )
    _add_shared_flags(parser)


def _add_plan(parser: argparse.ArgumentParser) -> None:
    def count(flag: str, least: int, meaning: str, default: int | None = None) -> None:
        meaning += "" if default is None else " (default: %(default)s)"
        add(flag, type=values.count(least), default=default, metavar="N", help=meaning)

    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name, a folder or a config.json")
    count("--context", 1, "tokens in each sequence, say 128k (default: the model's context length)")
    count("--sequences", 1, "sequences in the cache at once", 1)
    count("--max-forward", 1, "the most tokens of a sequence in one forward (default: 512)")
    count("--rewind", 0, "tokens that can be taken back (default: 64)")
    add(
        "--window",
        type=values.window,
        default=OWN_LAYERS,
        metavar="N",
        help=f"recent tokens to keep (default: {OWN_LAYERS}, the model's own layers)",
    )
    count("--sink-tokens", 0, "first tokens to keep beside --window (default: 4)")
    _add_storage_flag(parser, "a column for each")
    add(
        "--max-bytes",
        type=values.size,
        metavar="SIZE",
        help="find the longest forward in, say, 2GiB",
    )


def _add_bench(parser: argparse.ArgumentParser) -> None:
    def names(flag: str, choices: Collection[str], default: str) -> None:
        meaning = f"any of {', '.join(choices)} (default: {default})"
        add(flag, nargs="+", action="extend", choices=choices, metavar="NAME", help=meaning)

    add = parser.add_argument
    names("--workloads", list(STUDIES), "all")
    add(
        "--storage",
        nargs="+",
        action="extend",
        type=values.storage,
        metavar="TYPE",
        help=f"any of {', '.join(STORAGES)}, or two as KEYS,VALUES (default: each of those, but "
        "bf16 alone for tree, context, flash_attn and paged)",
    )
    names("--through", INTERFACES, "all these ways to call sinkwell")
    names("--peers", [*PEERS, NO_PEERS], "those that are installed")
    add("--ggml", type=Path, metavar="DIR", help="a native build of ggml, as shared libraries")
    _add_threads_flag(parser)
    add(
        "--repeats", type=values.count(1, 1000), default=9, metavar="N", help="default: %(default)s"
    )
    add("--json", type=Path, metavar="FILE", help="write every sample and verdict")
    add("--markdown", type=Path, metavar="FILE", help="write the tables")
    add("--plot", type=values.image, metavar="IMAGE", help="draw the results")


def _add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a hub name or a folder")
    add("-o", "--output", type=Path, metavar="FILE", help="default: the model's name + .pte")
    add(
        "--attention-sink",
        "--attention_sink",
        type=values.attention_sink,
        metavar="S,W",
        help="keep S first tokens and a window of W (default: follow the model's own layers)",
    )
    add("--no-streaming", action="store_true", help="use absolute positions with the window")
    add("--max-forward", type=values.count(1), metavar="N", help="the longest chunk (default: 128)")
    add(
        "--max-length",
        type=values.count(1),
        metavar="N",
        help="the longest text (default: at most 2048, or no limit if every layer has a window)",
    )
    _add_storage_flag(parser, "f32")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sinkwell", description="Language models in fixed memory.")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_generate(commands.add_parser("generate", help="continue a text"))
    _add_chat(commands.add_parser("chat", help="hold a conversation without end"))
    _add_perplexity(commands.add_parser("perplexity", help="measure how well a text is predicted"))
    _add_plan(commands.add_parser("plan", help="work out the cache's size from a model's config"))
    _add_export(commands.add_parser("export", help="write a model as a program for ExecuTorch"))
    _add_bench(commands.add_parser("bench", help="time attention on this machine, beside others"))
    ggml = commands.add_parser("ggml", help="build the back end for llama.cpp, and print its path")
    ggml.add_argument("source", type=Path, metavar="DIR", help="the source tree of your llama.cpp")
    commands.add_parser("info", help="show the version, the kernel and the threads")
    return parser
