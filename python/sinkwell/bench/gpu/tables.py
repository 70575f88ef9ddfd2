"""A GPU's report as tables of text, as Markdown and as JSON."""

import json
from dataclasses import asdict, replace

from ..._untried import report_heading
from ..figures import figure, out_of
from ..results import Result
from ..tables import Table, markdown, omissions_table, targets_table, times
from .results import Report, Timed
from .targets import verdicts
from .workloads import REPLAY


def summary(report: Report) -> list[str]:
    setup = report.setup
    return [
        *report_heading(setup.processor, setup.kernel),
        f"PyTorch is {setup.torch}. The peers keep their keys and values in bf16.",
        f"Times are medians, with their quartiles. Repeats: {setup.repeats}.",
    ]


def workload_table(timed: Timed) -> Table:
    def rates(result: Result) -> dict[str, str]:
        if timed.study == REPLAY:
            return {}
        if not timed.probes:
            return {"TFLOP/s": figure(timed.operations / result.median / 1e12)}
        achieved = timed.bytes_per_second(result)
        share = achieved / timed.bandwidth
        return {"GB/s": out_of(achieved, timed.bandwidth), "share": f"{share:.0%}"}

    rows = [
        {
            "contender": result.contender,
            "setting": result.setting,
            **dict(zip(("us", "quartiles"), times(result, 1e6), strict=True)),
            **rates(result),
            "difference": f"{result.difference:.1e}",
            **{
                f"vs {peer}": f"{lead:.2f}x" if result in timed.own else ""
                for peer, lead in timed.speedups(result).items()
            },
        }
        for result in timed.own + timed.peers
    ]
    what = "a step on the host" if timed.study == REPLAY else "a layer on the device"
    headings = list(rows[0]) if rows else []
    return Table(f"{timed.name}: {what}", headings, [[*row.values()] for row in rows], (0, 1))


def closing_tables(report: Report) -> list[Table]:
    omissions = omissions_table(report.omissions, {timed.name for timed in report.workloads})
    title = f"Targets for {'an Intel GPU' if report.setup.on_xpu else 'an H100'}"
    return [omissions, replace(targets_table(verdicts(report)), title=title)]


def to_markdown(report: Report) -> str:
    tables = [*map(workload_table, report.workloads), *closing_tables(report)]
    return markdown(summary(report), [table for table in tables if table.rows])


def to_json(report: Report) -> str:
    document = asdict(report) | {"targets": [asdict(verdict) for verdict in verdicts(report)]}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
