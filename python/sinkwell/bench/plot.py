"""Draws a report: the share of the limit, the lead over the peers, and cost against context."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, PercentFormatter

from .results import Report
from .targets import context_curve
from .workloads import CONTEXT_WINDOW, CONTEXTS, context_name

# For each storage, a value for each label on the axis.
Bars = Mapping[str, Mapping[str, float]]
CURVE_POINTS = {context_name(n, windowed) for n in CONTEXTS for windowed in (False, True)}


def draw(report: Report, path: Path) -> None:
    shares: dict[str, dict[str, float]] = {}
    for result in report.own:
        if result.contender == "cache" and result.workload not in CURVE_POINTS and result.share:
            shares.setdefault(result.setting, {})[result.workload] = result.share
    leads = {storage: found for storage in report.storages if (found := report.leads(storage))}
    has_curves = any(result.workload in CURVE_POINTS for result in report.own)
    has_shares = bool(shares) or not (leads or has_curves)
    count = has_shares + bool(leads) + has_curves

    figure = Figure(figsize=(10, 0.5 + 3.2 * count), dpi=120, layout="constrained")
    setup = report.setup
    title = f"sinkwell on {setup.processor}: {setup.kernel}, threads: {setup.threads}"
    figure.suptitle(title, parse_math=False)
    panels = iter(figure.subplots(count, squeeze=False)[:, 0])
    colours = {storage: f"C{index}" for index, storage in enumerate(report.storages)}
    if has_shares:
        axes = next(panels)
        _bars(axes, shares, colours, "share of the limit")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if leads:
        axes = next(panels)
        _bars(axes, leads, colours, "speed against the fastest\npeer of equal width")
        axes.yaxis.set_major_formatter("{x:g}x")
    if has_curves:
        _curves(next(panels), report, colours)
    figure.savefig(path)


def _bars(axes: Axes, bars: Bars, colours: Mapping[str, str], meaning: str) -> None:
    labels = list(dict.fromkeys(label for values in bars.values() for label in values))
    width = 0.8 / max(len(bars), 2)
    for index, (storage, values) in enumerate(bars.items()):
        places = [labels.index(label) + (index - (len(bars) - 1) / 2) * width for label in values]
        axes.bar(places, list(values.values()), width, label=storage, color=colours[storage])
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(labels)), [label.replace("-", "-\n") for label in labels])
    axes.set(ylabel=meaning, xlim=(-0.6, len(labels) - 0.4), axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    if bars:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _curves(axes: Axes, report: Report, colours: Mapping[str, str]) -> None:
    for storage, colour in colours.items():
        for windowed, style in ((False, "o-"), (True, "s--")):
            if curve := context_curve(report, storage, windowed):
                label = f"{storage}, {f'window {CONTEXT_WINDOW:,}' if windowed else 'full'}"
                times = [1e3 * result.median for result in curve.values()]
                axes.loglog(list(curve), times, style, color=colour, label=label)
    axes.set_xticks(CONTEXTS, [f"{tokens / 1000:g}k" for tokens in CONTEXTS])
    axes.minorticks_off()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set(xlabel="context (tokens)", ylabel="one decode call (ms)")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
