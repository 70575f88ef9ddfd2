"""The command line. Its commands and flags are public, and nothing in these modules is.

Each command's module is imported only when it runs, to keep --help quick.
"""

import importlib
import os
import sys
from collections.abc import Sequence

from .._errors import Error
from .._extras import require_extra
from .arguments import make_parser
from .launch import current_launch
from .terminal import note

EXTRA_MODULES = ("torch", "transformers", "rich")
# Under torchrun, these divide the model's layers among the ranks.
SPLIT_COMMANDS = ("generate", "perplexity")


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        plots = ("matplotlib",) if getattr(args, "plot", None) else ()
        if args.command == "bench":
            require_extra("sinkwell bench", "bench", ("rich", *plots))
        elif args.command == "export":
            require_extra("sinkwell export", "executorch", ("executorch", *EXTRA_MODULES))
        elif args.command not in ("info", "ggml"):
            texts = ("chardet",) if "encoding" in args else ()
            require_extra(f"sinkwell {args.command}", "transformers", EXTRA_MODULES + texts + plots)
        command = importlib.import_module(f"{__name__}.{args.command}").run
        if args.command in SPLIT_COMMANDS and (launch := current_launch()).ranks > 1:
            from . import split

            split.run(args, launch, command)
        else:
            command(args)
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
