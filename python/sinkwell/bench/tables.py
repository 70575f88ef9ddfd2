"""A report as tables of text, as Markdown and as JSON."""

import json
from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np

from .bandwidth import READ
from .figures import figure, gigabytes, gigaoperations
from .results import Omission, Report, Result
from .targets import Verdict, verdicts

REASON_LENGTH = 110
# The bandwidth counts as steady if the two readings around a sample mostly differ by no more.
STEADY = 0.05


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    # The columns that hold words and not figures.
    text: Container[int] = (0,)


def summary(report: Report) -> list[str]:
    """The lines that say what was run, and where."""
    setup = report.setup
    kernel = f"the {setup.kernel} kernel" + " (forced, and its peaks with it)" * setup.forced
    threads = f"{setup.threads} thread" + "s" * (setup.threads > 1)
    lines = [f"sinkwell {setup.version} on {setup.processor}, with {kernel} and {threads}."]
    if setup.peers:
        lines.append(f"Peers: {', '.join(' '.join(peer) for peer in setup.peers.items())}.")
    if setup.environment:
        lines.append(f"Set: {', '.join('='.join(pair) for pair in setup.environment.items())}.")
    if not setup.has_int8_dot:
        lines.append("There is no int8 dot, so the target for prefill in int8 does not apply.")
    if READ in report.rates:
        pairs = np.reshape(report.rates[READ], (-1, 2))
        drift = np.median(np.ptp(pairs, axis=1) / pairs.mean(axis=1))
        lines.append(
            f"The bandwidth moved by {drift:.1%} during a sample, in the median"
            + (", so shares of it are uncertain." if drift > STEADY else ".")
        )
    if report.disturbed:
        lines.append("Idle threads kept spinning, and may have slowed other contenders.")
    lines.append(f"Times are medians, with their quartiles. Repeats: {setup.repeats}.")
    return lines


def tables(report: Report) -> list[Table]:
    makers = (_machine, _own, _peers, _omissions, _means, _targets)
    return [table for make in makers if (table := make(report)).rows]


def to_markdown(report: Report) -> str:
    return markdown(summary(report), tables(report))


def markdown(lines: list[str], shown: list[Table]) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    def parts() -> Iterator[str]:
        yield "\n".join(lines)
        for table in shown:
            yield f"### {table.title}"
            yield "\n".join(map(line, [table.headings, ["---"] * len(table.headings), *table.rows]))

    return "\n\n".join(parts()) + "\n"


def to_json(report: Report) -> str:
    document = asdict(report)
    for entry, result in zip(document["results"], report.results, strict=True):
        entry.update(median=result.median, quartiles=result.quartiles, share=result.share)
        entry["bytes_per_second"] = result.bytes_per_second
        entry["operations_per_second"] = result.operations_per_second
        entry["speedups"] = report.speedups(result) if result.limit else None
    document["geometric_means"] = report.mean_leads()
    document["targets"] = [asdict(verdict) for verdict in verdicts(report)]
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def times(result: Result, per_second: float = 1e3) -> list[str]:
    low, high = (figure(per_second * seconds) for seconds in result.quartiles)
    return [figure(per_second * result.median), f"{low} to {high}"]


def _in_order(results: list[Result]) -> list[Result]:
    """Each workload's together, although they may have been timed in several groups."""
    workloads = [result.workload for result in results]
    return sorted(results, key=lambda result: workloads.index(result.workload))


def _machine(report: Report) -> Table:
    rows = []
    trials = {name: [rate] for name, rate in report.trials.items()}
    for name, rates in (trials | report.rates).items():
        low, median, high = map(figure, np.quantile(rates, (0.25, 0.5, 0.75)) / 1e9)
        unit = "GB/s" if name.startswith(READ) else "Gop/s"
        rows.append([name, f"{median} {unit}", f"{low} to {high}" if len(rates) > 1 else ""])
    return Table("The machine", ["probe", "rate", "quartiles"], rows)


def _own(report: Report) -> Table:
    rows = []
    for result in _in_order(report.own):
        assert result.limit
        speedups = report.speedups(result)
        rows.append(
            [
                *(result.workload, result.contender, result.setting, *times(result)),
                *(figure(1e3 * result.limit.seconds), result.limit.bound, f"{result.share:.0%}"),
                *(gigabytes(result), gigaoperations(result)),
                *(f"{speedups[p]:.2f}x" if p in speedups else "" for p in report.setup.peers),
            ]
        )
    headings = ["workload", "through", "storage", "ms", "quartiles", "limit", "set by", "share"]
    headings += ["GB/s", "Gop/s", *(f"vs {peer}" for peer in report.setup.peers)]
    return Table("sinkwell", headings, rows, (0, 1, 2, 6))


def _peers(report: Report) -> Table:
    rows = [
        [r.workload, r.contender, r.width, r.setting, *times(r), f"{r.difference:.1e}"]
        for r in _in_order([result for result in report.results if not result.limit])
    ]
    headings = ["workload", "peer", "bits", "best setting", "ms", "quartiles", "difference"]
    return Table("The peers", headings, rows, (0, 1, 3))


def _omissions(report: Report) -> Table:
    compared = {result.workload for result in report.results if not result.limit}
    return omissions_table(report.omissions, compared)


def omissions_table(omissions: Iterable[Omission], compared: set[str]) -> Table:
    cases: dict[tuple[str, str, str], dict[str, None]] = {}
    for omission in omissions:
        key = omission.contender, omission.width or "all", omission.reason
        cases.setdefault(key, {})[omission.workload or "all"] = None
    rows = []
    for (contender, width, reason), workloads in cases.items():
        names = "all" if len(workloads) > 1 and set(workloads) == compared else ", ".join(workloads)
        # A library's message starts with a place in its source, and ends with the cause.
        cause = reason if len(reason) <= REASON_LENGTH else f"...{reason[-REASON_LENGTH:]}"
        rows.append([contender, width, names, cause])
    return Table("Not run", ["contender", "bits", "workloads", "reason"], rows, range(4))


def _means(report: Report) -> Table:
    rows = [
        [storage, str(len(report.leads(storage))), f"{mean:.2f}x"]
        for storage, mean in report.mean_leads().items()
    ]
    headings = ["storage", "workloads", "geometric mean"]
    return Table("Against the fastest peer of equal width", headings, rows)


def _targets(report: Report) -> Table:
    return targets_table(verdicts(report))


def targets_table(found: Iterable[Verdict]) -> Table:
    rows = [
        [v.subject, v.storage, v.target, v.rate, v.measured, "met" if v.met else "missed"]
        for v in found
    ]
    headings = ["what", "storage", "target", "rate", "measured", "verdict"]
    return Table("Targets", headings, rows, (0, 1, 2, 5))
