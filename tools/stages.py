"""Runs stages of commands within a time budget, and writes one report as it goes."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import BinaryIO

PASSED = "passed"
# The time that a killed command gets to leave the device. A budget includes it.
DYING_SECONDS = 3.0
# What the report keeps of a stage's output: half from its start, and half from its end.
MOST_BYTES = 1 << 19
SHOWN_LINES = 12


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    # It ends at the first that fails.
    commands: Sequence[Sequence[str | Path]]
    _: KW_ONLY
    environment: Mapping[str, str] = field(default_factory=dict)
    # Files that an earlier stage makes.
    needs: Sequence[Path] = ()
    # Its output must match this, so that a filter that selects no test does not pass.
    evidence: str = ""


def run_stages(stages: Sequence[Stage], path: Path, seconds: float) -> bool:
    """Goes on after a failure. True if every stage passed."""
    deadline = time.monotonic() + seconds - DYING_SECONDS
    verdicts, summary = [], []
    path.write_bytes(b"")
    # Commands append to it themselves, so what they wrote outlives this process too.
    with path.open("a+b", buffering=0) as report:
        for stage in stages:
            _note(report, f"\n==== {stage.name}")
            began, start = time.monotonic(), report.tell()
            verdicts.append(_run(stage, report, min(deadline, began + stage.seconds)))
            output = _shortened(report, start)
            if verdicts[-1] == PASSED and not re.search(stage.evidence, output):
                verdicts[-1] = f"FAILED: its output lacks /{stage.evidence}/"
            summary.append(f"{stage.name:<28}{time.monotonic() - began:4.0f} s  {verdicts[-1]}")
            _note(report, f"==== {summary[-1]}")
            print(summary[-1], flush=True)
            if verdicts[-1] != PASSED:
                for line in output.splitlines()[-SHOWN_LINES:]:
                    print(f"    {line[:200]}", flush=True)
        total = f"{verdicts.count(PASSED)} of {len(stages)} stages passed."
        _note(report, "\n".join(["\n==== Summary", *summary, total]))
    print(f"{total} The report is {path}.")
    return set(verdicts) == {PASSED}


def _note(report: BinaryIO, text: str) -> None:
    report.write(f"{text}\n".encode(errors="replace"))


def _run(stage: Stage, report: BinaryIO, deadline: float) -> str:
    if missing := [path.name for path in stage.needs if not path.exists()]:
        return f"NOT RUN: there is no {', '.join(missing)}"
    if (allowed := deadline - time.monotonic()) <= 0:
        return "NOT RUN: the run's time was used up"
    settings = [f"{name}={shlex.quote(value)}" for name, value in stage.environment.items()]
    for command in stage.commands:
        _note(report, " ".join(["$", *settings, shlex.join(map(str, command))]))
        try:
            status = _execute(command, stage.environment, report, deadline)
        except OSError as error:
            return f"FAILED: {error}"
        except subprocess.TimeoutExpired:
            return f"CUT: it had {allowed:.0f} s of its {stage.seconds:.0f}"
        if status:
            return f"FAILED with {'status' if status > 0 else 'signal'} {abs(status)}"
    return PASSED


def _execute(
    command: Sequence[str | Path], environment: Mapping[str, str], report: BinaryIO, deadline: float
) -> int:
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=report,
        stderr=report,
        env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
        process_group=0,
    )
    try:
        return process.wait(deadline - time.monotonic())
    finally:
        # The whole group, since a child with a hung kernel would keep the device from later stages.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(DYING_SECONDS)


def _shortened(report: BinaryIO, start: int) -> str:
    """Cuts the middle out of a flood of output, and returns what is left since `start`."""
    end, half = report.seek(0, os.SEEK_END), MOST_BYTES // 2
    if end - start > MOST_BYTES:
        report.seek(end - half)
        tail = report.read(half)
        report.truncate(start + half)
        _note(report, f"\n[{end - start - 2 * half} bytes are left out]")
        report.write(tail)
    report.seek(start)
    return report.read().decode(errors="replace")
