"""The command line. Its commands and flags are public, and nothing in these modules is."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .._errors import Error
from .._extras import require_extra
from .commands import COMMANDS, make_parser
from .shared.launch import current_launch
from .shared.terminal import note


def _run(args: argparse.Namespace) -> None:
    command = COMMANDS[args.command]
    if command.extra is not None:
        plots = ("matplotlib",) if getattr(args, "plot", None) else ()
        require_extra(f"sinkwell {args.command}", command.extra, command.modules + plots)
    run = import_module(f".{args.command}.run", __name__).run
    if command.splits and (launch := current_launch()).ranks > 1:
        from .shared import split

        split.run(args, launch, run)
    else:
        run(args)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = make_parser(words).parse_args(words)
    try:
        _run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python would otherwise complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, ModuleNotFoundError, OSError) as error:
        note(str(error))
        return 1
    except KeyboardInterrupt:
        print("\nsinkwell: interrupted", file=sys.stderr)
        return 130
    return 0
