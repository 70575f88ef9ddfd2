"""`sinkwell bench --device cuda` and `--device xpu`."""

import argparse

from ..._errors import ArgumentError, Error
from ..._gpu import Gpu, kind_and_index
from ...bench.gpu.workloads import INTERFACES, PEERS, REPLAY, SGL_KERNEL, STUDIES
from ...bench.runner import UnsupportedError
from ...bench.storage import Storage
from .output import show_lines, show_tables, write_files


def _refuse_what_is_for_other_devices(args: argparse.Namespace, kind: str) -> None:
    for flag in ("ggml", "threads", "plot"):
        if getattr(args, flag):
            raise ArgumentError(f"--{flag} is only for the CPU. Leave it out with --device {kind}.")
    offered = {"workloads": [*STUDIES[kind]], "through": [*INTERFACES], "peers": [*PEERS[kind]]}
    for flag, names in offered.items():
        if other := next((name for name in getattr(args, flag) or () if name not in names), None):
            raise ArgumentError(
                f"--{flag} {other} is not for --device {kind}. Choose from {', '.join(names)}."
            )
    if args.through and "cache" not in args.through and REPLAY in (args.workloads or ()):
        raise ArgumentError(f"--workloads {REPLAY} runs only through cache. Add it to --through.")


def run(args: argparse.Namespace) -> None:
    kind = kind_and_index(args.device)[0]
    studies, peers = STUDIES[kind], PEERS[kind]
    _refuse_what_is_for_other_devices(args, kind)
    gpu = Gpu(args.device)
    # These import PyTorch, which is now known to be there.
    from ...bench.gpu import session, sgl_kernel, tables

    if SGL_KERNEL in (args.peers or ()):
        try:
            sgl_kernel.load()
        except UnsupportedError as error:
            raise ArgumentError(f"--peers names {SGL_KERNEL}, but {error}.") from error
    chosen = dict.fromkeys(peers if args.peers is None else args.peers)
    plan = session.Plan(
        storages=args.storage and list(dict.fromkeys(map(Storage.of, args.storage))),
        interfaces=args.through or INTERFACES,
        peers=[each for name in chosen for each in peers[name]],
        repeats=args.repeats,
    )
    report = session.new_report(gpu, plan)
    show_lines(tables.summary(report))
    try:
        for study in dict.fromkeys(args.workloads or studies):
            for work in studies[study]:
                # Each is shown at once, so that a kernel that hangs later does not lose it.
                shown = len(report.workloads)
                session.Session(gpu, plan, report, study, work).run()
                show_tables(map(tables.workload_table, report.workloads[shown:]))
                gpu.release_memory()
        if report.wrong:
            raise Error(f"bench: the output is wrong for {'; '.join(report.wrong)}.")
        if not any(timed.own for timed in report.workloads):
            raise Error("bench: sinkwell ran no workload. The table 'Not run' says why.")
        write_files(args, lambda: tables.to_json(report), lambda: tables.to_markdown(report))
    finally:
        show_tables(tables.closing_tables(report))
