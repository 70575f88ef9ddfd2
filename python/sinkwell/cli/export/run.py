"""`sinkwell export`."""

import argparse
import sys
from pathlib import Path

from ..._errors import ArgumentError
from ..._output_file import check_writable
from ...executorch import export
from ...transformers._planning import why_not_streaming
from ..shared.model import load_network
from ..shared.terminal import one_line


def run(args: argparse.Namespace) -> None:
    if args.no_streaming and args.attention_sink is None:
        raise ArgumentError("--no-streaming needs --attention-sink.")
    path = args.output or Path(f"{Path(args.model).resolve().name}.pte")
    check_writable(path)
    # XNNPACK's kernels are for float32.
    network = load_network(args.model, "f32")
    streaming = args.attention_sink is not None and not args.no_streaming
    if streaming and (obstacle := why_not_streaming(network)):
        raise ArgumentError(f"{obstacle}, so it cannot stream. Add --no-streaming.")
    print("exporting, which may take minutes", file=sys.stderr)
    export(
        network,
        path,
        attention_sink=args.attention_sink,
        max_length=args.max_length,
        storage=args.storage,
        streaming=streaming,
        **({"max_forward": args.max_forward} if args.max_forward else {}),
    )
    print(one_line(f"wrote {path}, {path.stat().st_size / 2**20:,.1f} MiB"))
