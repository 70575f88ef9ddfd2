"""The speeds that sinkwell aims for on an H100 and on an Intel GPU, and whether a run met them."""

from collections.abc import Iterator

from ..figures import figure, out_of
from ..results import Result
from ..targets import SIXTEEN_BITS, Verdict
from .peers import BACKENDS
from .results import Report, Timed
from .session import EAGER, GRAPH
from .workloads import REPLAY

DECODE_SHARE = 0.90
XPU_DECODE_SHARE = 0.85
PREFILL_OPERATIONS = 600e12
REPLAY_SECONDS = 20e-6


def verdicts(report: Report) -> list[Verdict]:
    """For each storage, the cache is judged by the faster of its eager and its replayed steps."""
    found: list[Verdict] = []
    for timed in report.workloads:
        judge = _decode_on_xpu if report.setup.on_xpu else _JUDGES[timed.study]
        judged = (GRAPH,) if timed.study == REPLAY else (EAGER, GRAPH)
        results = [result for result in timed.own if result.contender in judged]
        for storage in dict.fromkeys(result.setting for result in results):
            best = min((r for r in results if r.setting == storage), key=lambda r: r.median)
            found += judge(timed, best)
    return found


def _bandwidth(timed: Timed, result: Result, least: float = DECODE_SHARE) -> Iterator[Verdict]:
    if result.width in ("16", "8"):
        achieved = timed.bytes_per_second(result)
        share, rate = achieved / timed.bandwidth, f"{out_of(achieved, timed.bandwidth)} GB/s"
        target = f"{least:.0%} of the bandwidth"
        met = share >= least
        yield Verdict(timed.name, result.setting, target, f"{share:.1%}", met, rate)


def _decode_on_xpu(timed: Timed, result: Result) -> Iterator[Verdict]:
    if timed.probes:
        yield from _bandwidth(timed, result, XPU_DECODE_SHARE)


def _ahead(timed: Timed, result: Result) -> Iterator[Verdict]:
    """One verdict for each peer, so that a peer that did not run is never counted as beaten."""
    speedups = timed.speedups(result) if result.setting in SIXTEEN_BITS else {}
    for peer in filter(speedups.__contains__, BACKENDS):
        lead = speedups[peer]
        yield Verdict(timed.name, result.setting, f"ahead of {peer}", f"{lead:.2f}x", lead > 1)


def _prefill(timed: Timed, result: Result) -> Iterator[Verdict]:
    if result.setting in SIXTEEN_BITS:
        rate = timed.operations / result.median
        target, measured = (f"{figure(each / 1e12)} TFLOP/s" for each in (PREFILL_OPERATIONS, rate))
        yield Verdict(timed.name, result.setting, target, measured, rate >= PREFILL_OPERATIONS)
    yield from _ahead(timed, result)


def _host_time(timed: Timed, result: Result) -> Iterator[Verdict]:
    target = f"under {figure(1e6 * REPLAY_SECONDS)} us on the host"
    measured = f"{figure(1e6 * result.median)} us"
    yield Verdict(timed.name, result.setting, target, measured, result.median < REPLAY_SECONDS)


_JUDGES = {
    "decode-batch": _bandwidth,
    "decode-16k": _ahead,
    "prefill": _prefill,
    REPLAY: _host_time,
}
