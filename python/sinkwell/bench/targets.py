"""The speeds that sinkwell aims for, and whether a run met them."""

from collections.abc import Iterator
from dataclasses import dataclass

from .results import Report, Result
from .workloads import CONTEXTS, HOSTS, MAIN_WORKLOADS, WITH_SINKS, context_name

SIXTEEN_BITS = ("f16", "bf16")
# The least share of the limit, for each workload and storage.
SHARES = (
    ("decode-16k", SIXTEEN_BITS, 0.90),
    ("decode-batch", SIXTEEN_BITS, 0.90),
    ("decode-16k", ("int8", "int4"), 0.85),
    ("prefill", SIXTEEN_BITS, 0.80),
    ("decode-mqa", SIXTEEN_BITS, 0.80),
    ("verify-8", SIXTEEN_BITS, 0.70),
    ("prefill-window", SIXTEEN_BITS, 0.70),
)
# A windowed layer counts as level if its slowest context takes at most this times its fastest.
LEVEL = 1.2


@dataclass(frozen=True)
class Verdict:
    subject: str
    storage: str
    target: str
    measured: str
    met: bool


def verdicts(report: Report) -> list[Verdict]:
    """One for each target that the run has the results to judge."""
    judges = (_shares, _int8_prefill, _call_overhead, _peers, _context, _tree, _hosts)
    return [verdict for judge in judges for verdict in judge(report)]


def _share(subject: str, result: Result | None, least: float) -> Iterator[Verdict]:
    if result and result.share:
        target, measured = f"{least:.0%} of the limit", f"{result.share:.1%}"
        yield Verdict(subject, result.setting, target, measured, result.share >= least)


def _at_least(subject: str, storage: str, ratio: float, least: float, of: str) -> Verdict:
    return Verdict(subject, storage, f"{least:g}x {of}", f"{ratio:.2f}x", ratio >= least)


def _at_most(subject: str, storage: str, ratio: float, most: float, of: str) -> Verdict:
    return Verdict(subject, storage, f"at most {most:g}x {of}", f"{ratio:.2f}x", ratio <= most)


def _shares(report: Report) -> Iterator[Verdict]:
    for workload, storages, least in SHARES:
        for storage in storages:
            yield from _share(workload, report.find(workload, storage), least)
    if report.setup.kernel == "avx2":
        for storage in SIXTEEN_BITS:
            yield from _share("prefill with AVX2", report.find("prefill", storage), 0.75)


def _int8_prefill(report: Report) -> Iterator[Verdict]:
    int8, bf16 = report.find("prefill", "int8"), report.find("prefill", "bf16")
    if int8 and bf16 and report.setup.has_int8_dot:
        yield _at_least("prefill", "int8", bf16.median / int8.median, 1.5, "the speed of bf16")


def _call_overhead(report: Report) -> Iterator[Verdict]:
    torch = [
        result.median
        for result in report.results
        if (result.workload, result.contender) == ("decode-window", "torch")
    ]
    for storage in SIXTEEN_BITS:
        native = report.find("decode-window", storage, "c++")
        python = report.find("decode-window", storage)
        if native and torch:
            ratio = min(torch) / native.median
            yield _at_least("decode-window from C++", storage, ratio, 2, "PyTorch's best")
        if native and python:
            more = 1e6 * (python.median - native.median)
            target = "under 3 us more than from C++"
            yield Verdict("decode-window from Python", storage, target, f"{more:.1f} us", more < 3)


def _peers(report: Report) -> Iterator[Verdict]:
    for storage, mean in report.mean_leads().items():
        leads = report.leads(storage)
        subject = f"{len(leads)} of {len(MAIN_WORKLOADS)} workloads"
        closest = min(leads, key=leads.__getitem__)
        measured = f"{leads[closest]:.2f}x on {closest}"
        yield Verdict(subject, storage, "ahead of every peer", measured, leads[closest] > 1)
        yield _at_least(subject, storage, mean, 2, "the fastest peer, in the geometric mean")


def context_curve(report: Report, storage: str, windowed: bool) -> dict[int, Result]:
    found = {tokens: report.find(context_name(tokens, windowed), storage) for tokens in CONTEXTS}
    return {tokens: result for tokens, result in found.items() if result}


def _context(report: Report) -> Iterator[Verdict]:
    for storage in report.storages:
        full = context_curve(report, storage, windowed=False)
        if growth := [full[10 * n].median / full[n].median for n in full if 10 * n in full]:
            yield _at_most("10x the context", storage, max(growth), 11, "the decode time")
        if times := [r.median for r in context_curve(report, storage, windowed=True).values()]:
            ratio = max(times) / min(times)
            yield _at_most("a window at any context", storage, ratio, LEVEL, "its least time")


def _tree(report: Report) -> Iterator[Verdict]:
    for storage in report.storages:
        tree, chain = report.find("tree-32", storage), report.find("chain-32", storage)
        if tree and chain:
            yield _at_most("tree-32", storage, tree.median / chain.median, 1.3, "chain-32's time")


def _hosts(report: Report) -> Iterator[Verdict]:
    for result in report.own:
        if result.contender.removesuffix(WITH_SINKS) not in HOSTS:
            continue
        subject = f"{result.workload} through {result.contender}"
        if result.workload != "prefill":
            yield from _share(subject, result, 0.80)
        elif own := report.find("prefill", result.setting):
            ratio = own.median / result.median
            yield _at_least(subject, result.setting, ratio, 0.85, "the speed of the cache")
