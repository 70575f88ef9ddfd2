"""Runs a command under torchrun: rank 0 as usual, with the other ranks serving their layers."""

import argparse
import os
import signal
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..._core import info, set_threads
from ..._errors import ArgumentError
from ...distributed import Shard
from ...distributed._shard import DEFAULT_TIMEOUT
from ...transformers._planning import DEFAULT_MAX_FORWARD, usable_device
from .launch import Launch
from .model import check_window_flags, load_config, loading, torch_dtype, use_threads
from .terminal import one_line

# Each rank has its own of the first five. Shard compares what the others come to.
NOT_COMPARED = (
    "device",
    "threads",
    "max_bytes",
    "max_forward",
    "timeout",
    "model",
    "dtype",
    "split",
)
# Only rank 0 opens these, so they may lie elsewhere on another host, or nowhere.
PATHS = ("file", "draft", "plot")


def _threads_per_rank(launch: Launch) -> int | None:
    """An equal share of the host's CPUs, where torchrun has cut each rank down to one thread."""
    if launch.local_ranks == 1 or os.environ.get("OMP_NUM_THREADS") != "1":
        return None
    del os.environ["OMP_NUM_THREADS"]
    torch.set_num_threads(os.cpu_count() or 1)  # OpenMP has read the variable already
    set_threads(None)
    return max(1, info()["threads"] // launch.local_ranks)


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    def label(name: str) -> str:
        return f"the {name}" if name in ("command", "prompt") else "--" + name.replace("_", "-")

    return {
        label(name): value is not None if name in PATHS else value
        for name, value in vars(args).items()
        if name not in NOT_COMPARED
    }


def _explain_termination(shard: Shard) -> None:
    """When a rank dies, torchrun terminates the others on its host, maybe before they say why."""

    def stop(*_: object) -> NoReturn:
        raise SystemExit(f"sinkwell: {one_line(shard._circle.end or 'terminated')}")

    signal.signal(signal.SIGTERM, stop)


def run(
    args: argparse.Namespace, launch: Launch, command: Callable[[argparse.Namespace, Shard], None]
) -> None:
    check_window_flags(args)
    if getattr(args, "prompt_cache", None):
        raise ArgumentError("--prompt-cache does not work with a layer split. Leave it out.")
    max_bytes, max_forward = launch.limits(args)
    use_threads(args.threads or _threads_per_rank(launch))
    load_config(args.model)  # for its refusals
    device = usable_device("--device", launch.device(args), launch.local_rank)
    with loading(args.model):
        shard = Shard(
            args.model,
            dtype=torch_dtype(args.dtype, device),
            device=device,
            weights=args.split,
            max_bytes=max_bytes,
            max_forward=max_forward or DEFAULT_MAX_FORWARD,
            timeout=args.timeout or DEFAULT_TIMEOUT,
            settings=_settings(args),
        )
    with shard:
        _explain_termination(shard)
        try:
            if shard.rank == 0:
                command(args, shard)
            else:
                shard.serve()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the process is on its way out
