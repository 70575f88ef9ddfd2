"""The arguments of `sinkwell bench`."""

import argparse
from collections.abc import Collection
from pathlib import Path

from ...bench.gpu.workloads import SGL_KERNEL
from ...bench.gpu.workloads import STUDIES as GPU_STUDIES
from ...bench.peers import PEERS
from ...bench.workloads import INTERFACES, STUDIES
from ..shared import values
from ..shared.flags import add_threads_flag
from ..shared.values import STORAGES

NO_PEERS = "none"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def names(flag: str, choices: Collection[str], default: str) -> None:
        meaning = f"any of {', '.join(choices)} (default: {default})"
        add(flag, nargs="+", action="extend", choices=choices, metavar="NAME", help=meaning)

    add = parser.add_argument
    names("--workloads", list(STUDIES | GPU_STUDIES["cuda"] | GPU_STUDIES["xpu"]), "all")
    add(
        "--storage",
        nargs="+",
        action="extend",
        type=values.storage,
        metavar="TYPE",
        help=f"any of {', '.join(STORAGES)}, or two as KEYS,VALUES (default: each of those, but "
        "bf16 alone for tree, context, flash_attn and paged; on a GPU, bf16, and for decoding also "
        "fp8 and int8)",
    )
    names("--through", INTERFACES, "all these ways to call sinkwell")
    names("--peers", [*PEERS, SGL_KERNEL, NO_PEERS], "those that are installed")
    add("--ggml", type=Path, metavar="DIR", help="a native build of ggml, as shared libraries")
    add_threads_flag(parser)
    add(
        "--repeats", type=values.count(1, 1000), default=9, metavar="N", help="default: %(default)s"
    )
    add("--json", type=Path, metavar="FILE", help="write every sample and verdict")
    add("--markdown", type=Path, metavar="FILE", help="write the tables")
    add("--plot", type=values.image, metavar="IMAGE", help="draw the results")
    add(
        "--device",
        type=values.device,
        default="cpu",
        help="cpu, cuda, cuda:N, xpu or xpu:N (default: cpu)",
    )
