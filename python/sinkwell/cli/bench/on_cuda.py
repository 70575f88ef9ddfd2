"""`sinkwell bench --device cuda`."""

import argparse

from ..._errors import ArgumentError, Error
from ..._gpu import Gpu
from ...bench.cuda.workloads import INTERFACES, REPLAY, STUDIES
from ...bench.storage import Storage
from .output import show_lines, show_tables, write_files


def _refuse_what_is_for_the_cpu(args: argparse.Namespace) -> None:
    for flag in ("ggml", "threads", "plot"):
        if getattr(args, flag):
            raise ArgumentError(f"--{flag} is only for the CPU. Leave it out with --device cuda.")
    offered = {"workloads": [*STUDIES], "through": [*INTERFACES], "peers": ["torch"]}
    for flag, names in offered.items():
        if other := next((name for name in getattr(args, flag) or () if name not in names), None):
            raise ArgumentError(
                f"--{flag} {other} is only for the CPU. On a GPU, choose from {', '.join(names)}."
            )
    if args.through and "cache" not in args.through and REPLAY in (args.workloads or ()):
        raise ArgumentError(f"--workloads {REPLAY} runs only through cache. Add it to --through.")


def run(args: argparse.Namespace) -> None:
    _refuse_what_is_for_the_cpu(args)
    gpu = Gpu(args.device)
    # These import PyTorch, which is now known to be there.
    from ...bench.cuda import session, tables

    plan = session.Plan(
        storages=args.storage and list(dict.fromkeys(map(Storage.of, args.storage))),
        interfaces=args.through or INTERFACES,
        with_peers=args.peers != [],
        repeats=args.repeats,
    )
    report = session.new_report(gpu, plan)
    show_lines(tables.summary(report))
    try:
        for study in dict.fromkeys(args.workloads or STUDIES):
            for work in STUDIES[study]:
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
