"""Draws the README's picture of speed, from the file that `sinkwell bench --json` has written."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sinkwell.bench.workloads import MAIN_WORKLOADS

# Each contender's name and colour.
LIBRARIES = {
    "cache": ("sinkwell", "#0b5cad"),
    "vllm": ("vLLM", "#e69f00"),
    "openvino": ("OpenVINO", "#9c7fc0"),
    "torch": ("PyTorch", "#d9775c"),
    "onnxruntime": ("ONNX Runtime", "#7fb089"),
    "ggml": ("ggml", "#999999"),
}
# Of sinkwell, and the bits at which the others are compared with it.
STORAGES = {"bf16": 16, "int8": 8}


def draw_panel(axes: Axes, results: list[Any], storage: str) -> None:
    own = {
        r["workload"]: r for r in results if (r["contender"], r["setting"]) == ("cache", storage)
    }
    width = 0.86 / len(LIBRARIES)
    for index, (contender, (name, colour)) in enumerate(LIBRARIES.items()):
        speeds = {}
        for place, workload in enumerate(MAIN_WORKLOADS):
            leads = own[workload]["speedups"] | {"cache": 1}
            if contender in leads:
                fastest = min(own[workload]["speedups"].values())
                speeds[place - 0.43 + (index + 0.5) * width] = fastest / leads[contender]
        bars = axes.bar(list(speeds), list(speeds.values()), width, color=colour, label=name)
        if contender == "cache":
            axes.bar_label(bars, fmt="%.1fx", color=colour, fontweight="bold")
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(MAIN_WORKLOADS)), list(MAIN_WORKLOADS))
    axes.set_title(f"A cache of {STORAGES[storage]} bits, with sinkwell in {storage}", loc="left")
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.margins(x=0.01, y=0.12)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--processor", help="in place of the name that it gives itself")
    args = parser.parse_args()
    report = json.loads(args.json.read_bytes())
    figure = Figure(figsize=(10, 5.4), dpi=110, layout="constrained")
    panels = figure.subplots(len(STORAGES))
    for axes, storage in zip(panels, STORAGES, strict=True):
        draw_panel(axes, report["results"], storage)
    processor, threads = args.processor or report["setup"]["processor"], report["setup"]["threads"]
    figure.suptitle(f"Speed of attention on {threads} cores of {processor}", parse_math=False)
    figure.supylabel("against the fastest other library", fontsize="medium")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=len(LIBRARIES), frameon=False)
    figure.savefig(args.image)


if __name__ == "__main__":
    main()
