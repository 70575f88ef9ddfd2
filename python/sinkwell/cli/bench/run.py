"""`sinkwell bench`: times attention against the machine's limits and other libraries."""

import argparse

from ..._errors import ArgumentError
from . import NO_PEERS, on_cpu, on_gpu
from .output import check_files


def run(args: argparse.Namespace) -> None:
    check_files(args)
    if args.peers and NO_PEERS in args.peers:
        if len(args.peers) > 1:
            raise ArgumentError(f"--peers has '{NO_PEERS}' beside other names. Give one or other.")
        args.peers = []
    (on_cpu if args.device == "cpu" else on_gpu).run(args)
