"""Compares two contenders on a machine whose speed drifts by more than they differ."""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate

LEGEND = "A ratio is the median of the rounds' own, with its 95% confidence interval."
# The chance that the true median lies beyond one end of the interval.
TAIL = 0.025


def speedup(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """From each one's time in each round. Fewer than six rounds give no interval."""
    ratios = sorted(their / our for our, their in zip(ours, theirs, strict=True))
    rounds = len(ratios)
    # Each round falls below the true median as a coin falls heads, whatever the noise is like.
    ways = accumulate(math.comb(rounds, below) for below in range(rounds))
    rank = sum(each / 2**rounds <= TAIL for each in ways)
    interval = f" ({ratios[rank - 1]:.2f} to {ratios[-rank]:.2f})" if rank else ""
    return f"{statistics.median(ratios):.2f}x{interval}"
