"""Draws loss and cache memory against position."""

from pathlib import Path

from matplotlib.figure import Figure

from ..shared.figures import save
from ..shared.terminal import one_line
from .scoring import Reading

POINTS = 64


def draw(readings: list[Reading], title: str, context_length: int, path: Path) -> None:
    figure = Figure(figsize=(8, 5.5), dpi=120, layout="constrained")
    loss, memory = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    longest = max(len(reading.losses) for reading in readings)
    run = -(-longest // POINTS)
    for reading, style in zip(readings, ("-", "--", "-."), strict=False):
        means = [float(part.mean()) for part in reading.losses.split(run)]
        ends = [min((i + 1) * run, len(reading.losses)) for i in range(len(means))]
        loss.plot(ends, means, style, label=reading.label)
        positions, sizes = zip((0, 0), *reading.memory, strict=True)
        memory.plot(positions, [size / 2**20 for size in sizes], style)
    if context_length < longest:
        loss.axvline(context_length, color="grey", linestyle=":", label="trained context length")
        memory.axvline(context_length, color="grey", linestyle=":")
    loss.set_title(one_line(title), parse_math=False)
    loss.set(ylabel=f"loss (nats, mean of {run:,} tokens)", ylim=(0, None))
    loss.legend()
    memory.set(xlabel="position (tokens)", ylabel="cache (MiB)", xlim=(0, None), ylim=(0, None))
    for axes in (loss, memory):
        axes.grid(alpha=0.3)
    save(figure, path)
