"""The list of commands, and the parser for them.

A command is the folder of its name. Its `__init__.py` has `add_arguments`, and needs no extra, so
that --help works anywhere. Its `run.py` has `run`, and is imported once the extra has been found.
"""

import argparse
from collections.abc import Container
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn

from .shared.terminal import one_line

MODELS = ("torch", "transformers", "rich")
TEXTS = (*MODELS, "chardet")
SERVERS = ("fastapi", "openai", "pydantic", "uvicorn")


@dataclass(frozen=True)
class Command:
    summary: str
    # The extra to install, and those of its modules that the command cannot do without.
    extra: str | None = None
    modules: tuple[str, ...] = ()
    # Under torchrun, it divides the model's layers among the ranks.
    splits: bool = False


COMMANDS = {
    "generate": Command("continue a text", "transformers", TEXTS, splits=True),
    "chat": Command("hold a conversation without end", "transformers", TEXTS),
    "serve": Command("answer requests of OpenAI's API", "serve", (*MODELS, *SERVERS)),
    "perplexity": Command(
        "measure how well a text is predicted", "transformers", TEXTS, splits=True
    ),
    "needle": Command("measure which facts in a long text are found again", "transformers", TEXTS),
    "plan": Command("work out the cache's size from a model's config", "transformers", MODELS),
    "export": Command(
        "write a model as a program for ExecuTorch", "executorch", ("executorch", *MODELS)
    ),
    "bench": Command("time attention on this machine, beside others", "bench", ("rich",)),
    "check": Command("test the accuracy and the same bits on this machine"),
    "ggml": Command("print the path of the back end for llama.cpp"),
    "info": Command("show the version, the kernel and the threads"),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would be broken by tomorrow's new flag.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)}\n")


def make_parser(words: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the commands that are among `words` are imported and given their arguments."""
    parser = _Parser(prog="sinkwell", description="Language models in fixed memory.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary)
        if name in words:
            import_module(f".{name}", __package__).add_arguments(subparser)
    return parser
