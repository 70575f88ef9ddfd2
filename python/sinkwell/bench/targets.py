"""The speeds that sinkwell aims for, and whether a run met them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from .figures import gigabytes, gigaoperations
from .results import Report, Result, Setup
from .workloads import CONTEXTS, HOSTS, MAIN_WORKLOADS, context_name

SIXTEEN_BITS = ("f16", "bf16")
DECODE = ("decode-16k", "decode-batch")
# The least share of the bandwidth that these reach in each storage, and from a caller's memory.
DECODE_SHARES = {"f16": 0.90, "bf16": 0.90, "int8": 0.80, "int4": 0.80}
BORROWED_SHARE = 0.80
VERIFY_SHARE = 0.70
# These have so many rows for each key that arithmetic sets their limit.
MANY_ROWS = ("prefill", "prefill-window", "decode-mqa")
VECTOR_SHARE = 0.80
AVX2_SHARE = 0.75
TILE_SHARE = 0.40
# A windowed layer counts as level if its slowest context takes at most this times its fastest.
LEVEL = 1.2


@dataclass(frozen=True)
class Verdict:
    subject: str
    storage: str
    target: str
    measured: str
    met: bool
    # Beside a share: the rate that was reached, and the probe's.
    rate: str = ""


def verdicts(report: Report) -> list[Verdict]:
    """One for each target that the run has the results to judge."""
    judges = (
        _decode,
        _verify,
        _many_rows,
        _int8_prefill,
        _call_overhead,
        _peers,
        _context,
        _tree,
        _hosts,
    )
    return [verdict for judge in judges for verdict in judge(report)]


def _share(subject: str, result: Result | None, least: float, of: str) -> Iterator[Verdict]:
    """Of the limit, whichever time sets it."""
    if result and result.share:
        target, measured = f"{least:.0%} of {of}", f"{result.share:.1%}"
        operations = gigaoperations(result)
        rate = f"{operations} Gop/s" if operations else f"{gigabytes(result)} GB/s"
        yield Verdict(subject, result.setting, target, measured, result.share >= least, rate)


def _bandwidth_share(subject: str, result: Result | None, least: float) -> Iterator[Verdict]:
    if result and result.limit and result.limit.bandwidth and result.bytes_per_second:
        share = result.bytes_per_second / result.limit.bandwidth
        target, rate = f"{least:.0%} of the bandwidth", f"{gigabytes(result)} GB/s"
        yield Verdict(subject, result.setting, target, f"{share:.1%}", share >= least, rate)


def _at_least(subject: str, storage: str, ratio: float, least: float, of: str) -> Verdict:
    return Verdict(subject, storage, f"{least:g}x {of}", f"{ratio:.2f}x", ratio >= least)


def _at_most(subject: str, storage: str, ratio: float, most: float, of: str) -> Verdict:
    return Verdict(subject, storage, f"at most {most:g}x {of}", f"{ratio:.2f}x", ratio <= most)


def _decode(report: Report) -> Iterator[Verdict]:
    for workload, (storage, least) in product(DECODE, DECODE_SHARES.items()):
        yield from _bandwidth_share(workload, report.find(workload, storage), least)


def _verify(report: Report) -> Iterator[Verdict]:
    for storage in SIXTEEN_BITS:
        yield from _share("verify-8", report.find("verify-8", storage), VERIFY_SHARE, "the limit")


def _many_rows(report: Report) -> Iterator[Verdict]:
    for workload, storage in product(MANY_ROWS, SIXTEEN_BITS):
        result = report.find(workload, storage)
        if not report.setup.has_tiles:
            yield from _share(workload, result, VECTOR_SHARE, "the vector peak")
            continue
        yield from _share(workload, result, TILE_SHARE, "the tile peak")
        if result and (lead := report.speedups(result).get("vllm")):
            yield Verdict(workload, storage, "ahead of vLLM's kernel", f"{lead:.2f}x", lead > 1)
    if report.setup.kernel == "avx2":
        for storage in SIXTEEN_BITS:
            result = report.find("prefill", storage)
            yield from _share("prefill with AVX2", result, AVX2_SHARE, "the vector peak")


def _int8_prefill(report: Report) -> Iterator[Verdict]:
    int8, bf16 = report.find("prefill", "int8"), report.find("prefill", "bf16")
    if int8 and bf16 and report.setup.has_int8_dot:
        yield _at_least("prefill", "int8", bf16.median / int8.median, 1.6, "the speed of bf16")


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


def _least_mean_lead(setup: Setup) -> float:
    if setup.has_tiles:
        return 2.5
    return 3 if setup.has_bf16_dot else 2


def _peers(report: Report) -> Iterator[Verdict]:
    least = _least_mean_lead(report.setup)
    for storage, mean in report.mean_leads().items():
        leads = report.leads(storage)
        subject = f"{len(leads)} of {len(MAIN_WORKLOADS)} workloads"
        closest = min(leads, key=leads.__getitem__)
        measured = f"{leads[closest]:.2f}x on {closest}"
        yield Verdict(subject, storage, "ahead of every peer", measured, leads[closest] > 1)
        yield _at_least(subject, storage, mean, least, "the fastest peer, in the geometric mean")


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
        if result.contender.partition("+")[0] not in HOSTS:
            continue
        subject = f"{result.workload} through {result.contender}"
        if result.workload != "prefill":
            yield from _bandwidth_share(subject, result, BORROWED_SHARE)
        elif own := report.find("prefill", result.setting):
            ratio = own.median / result.median
            yield _at_least(subject, result.setting, ratio, 0.85, "the speed of the cache")
