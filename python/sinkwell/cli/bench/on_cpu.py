"""`sinkwell bench` on the CPU."""

import argparse

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..._core import info
from ..._errors import ArgumentError
from ..._output_file import replacing
from ...bench.gpu.workloads import SGL_KERNEL
from ...bench.gpu.workloads import STUDIES as GPU_STUDIES
from ...bench.machine import cold_bytes
from ...bench.results import Report
from ...bench.session import Plan, Session
from ...bench.storage import Storage
from ...bench.tables import summary, tables, to_json, to_markdown
from ...bench.workloads import INTERFACES, STUDIES
from ..shared.processor import processor_name
from .output import show_lines, show_tables, write_files


def _plan(args: argparse.Namespace) -> Plan:
    if other := next((name for name in args.workloads or () if name not in STUDIES), None):
        kind = next(kind for kind, studies in GPU_STUDIES.items() if other in studies)
        raise ArgumentError(f"--workloads {other} is only for a GPU. Add --device {kind}.")
    if SGL_KERNEL in (args.peers or ()):
        raise ArgumentError(f"--peers {SGL_KERNEL} is only for a GPU. Add --device xpu.")
    studies = {name: STUDIES[name] for name in args.workloads or STUDIES}
    offered = {"cache", *(name for study in studies.values() for name in study.interfaces)}
    if name := next((name for name in args.through or () if name not in offered), None):
        having = [key for key, study in STUDIES.items() if name in study.interfaces]
        raise ArgumentError(
            f"--through {name} runs only {', '.join(having)}. Add one to --workloads."
        )
    return Plan(
        studies=studies,
        storages=args.storage and list(dict.fromkeys(map(Storage.of, args.storage))),
        interfaces=args.through or INTERFACES,
        peers=args.peers,
        ggml=args.ggml,
        threads=args.threads or info()["threads"],
        repeats=args.repeats,
        cold_bytes=cold_bytes(),
    )


def _measure(session: Session, studies: list[str]) -> None:
    console = Console(stderr=True)
    columns = (MofNCompleteColumn(), BarColumn(20), TimeElapsedColumn())
    # It is drawn only between measurements: a thread of its own would share their cores.
    with Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("", total=len(studies))
        for done, name in enumerate(studies):
            if not console.is_terminal:
                console.print(f"{done + 1}/{len(studies)} {name}")

            def say(text: str, name: str = name) -> None:
                progress.update(task, description=f"{name}: {text}", refresh=True)

            session.run(name, say)
            progress.advance(task)


def _show(report: Report) -> None:
    show_lines(summary(report))
    show_tables(tables(report))


def run(args: argparse.Namespace) -> None:
    plan = _plan(args)
    session = Session(plan, processor_name())
    try:
        _measure(session, list(plan.studies))
    except BaseException:
        # Minutes of results are not lost to Ctrl-C, but a part never replaces a whole in a file.
        if session.report.results:
            _show(session.report)
        raise
    try:
        write_files(args, lambda: to_json(session.report), lambda: to_markdown(session.report))
        if args.plot:
            from ...bench.plot import draw

            with replacing(args.plot) as partial:
                draw(session.report, partial)
    finally:
        _show(session.report)
