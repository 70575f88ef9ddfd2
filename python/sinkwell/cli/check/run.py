"""`sinkwell check`, which on the CPU needs nothing but NumPy."""

import argparse
import time

from ..._check.cases import CASES, Case
from ..._check.devices import Device, InNumPy, InPyTorch
from ..._check.findings import CHECKS, Findings, examine
from ..._check.in_dpctl import InDpctl
from ..._core import info
from ..._errors import Error
from ..._gpu import Gpu, pytorch_has
from ..._untried import report_heading
from ..shared.processor import processor_name
from ..shared.terminal import one_line

HEADINGS = ("storage", "error", "bound", *CHECKS, "layer")
# As wide as "int8,int4", "1.0e-05" and "FAIL".
WIDTHS = (9, 7, 7, *(max(4, len(name)) for name in CHECKS), 0)


def _open(name: str) -> tuple[Device, str, str]:
    """With the names of its processor and its kernel."""
    if name == "cpu":
        return InNumPy(), processor_name(), info()["isa"]
    if name.startswith("xpu") and not pytorch_has(name):
        device = InDpctl(name)
        return device, device.processor, info()["xpu_kernel"]
    gpu = Gpu(name)
    return InPyTorch(gpu.name, gpu.tensors), gpu.processor, gpu.kernel


def _print_row(*cells: str) -> None:
    # At once, so that the report shows how far it came if a kernel hangs.
    print("  ".join(map(str.ljust, cells, WIDTHS)), flush=True)


def _print_findings(case: Case, findings: Findings) -> None:
    verdicts = dict.fromkeys(findings.passed, "ok") | dict.fromkeys(findings.failed, "FAIL")
    _print_row(
        ",".join(case.storages),
        "-" if findings.error is None else f"{findings.error:.1e}",
        f"{case.bound:.1e}",
        *(verdicts.get(check, "-") for check in CHECKS),
        str(case),
    )
    for check, reason in findings.failed.items():
        print(f"    {check}: {one_line(reason)}", flush=True)


def run(args: argparse.Namespace) -> None:
    device, processor, kernel = _open(args.device)
    began = time.perf_counter()
    print(*report_heading(one_line(processor), kernel), "", sep="\n")
    _print_row(*HEADINGS)
    cases = [case for case in CASES if case.dtype in device.dtypes]
    passed = 0
    for case in cases:
        findings = examine(case, device)
        _print_findings(case, findings)
        passed += len(findings.passed)
    total = len(cases) * len(CHECKS)
    print(f"\n{passed} of {total} checks passed, in {time.perf_counter() - began:.1f} s.")
    if passed < total:
        raise Error(f"the {kernel} kernel failed the check on {device.name}.")
