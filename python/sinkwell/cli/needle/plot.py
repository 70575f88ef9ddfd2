"""Draws the share of facts that each policy finds, by depth and length."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..shared.figures import save
from ..shared.terminal import one_line
from .finding import Findings


def draw(results: list[Findings], title: str, path: Path) -> None:
    policies = list(dict.fromkeys(each.policy for each in results))
    lengths = sorted({each.length for each in results})
    shares = np.full((len(policies), results[0].found.shape[1], len(lengths)), np.nan)
    for each in results:
        shares[policies.index(each.policy), :, lengths.index(each.length)] = each.found.mean(0)

    figure = Figure(figsize=(1.5 + 3.6 * len(policies), 4), dpi=120, layout="constrained")
    panels = figure.subplots(ncols=len(policies), sharey=True, squeeze=False)[0]
    for axes, policy, own in zip(panels, policies, shares, strict=True):
        extent = (-0.5, len(lengths) - 0.5, 100, 0)
        image = axes.imshow(100 * own, vmin=0, vmax=100, aspect="auto", extent=extent)
        axes.set_title(str(policy), fontsize="medium")
        axes.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
        axes.set_xlabel("tokens in the text")
    panels[0].set_ylabel("place of the fact (% of the text)")
    figure.colorbar(image, ax=panels, label="facts found (%)")
    figure.suptitle(one_line(title), parse_math=False)
    save(figure, path)
