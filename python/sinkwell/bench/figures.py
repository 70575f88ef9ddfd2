"""Figures as the tables and the verdicts print them."""

import numpy as np

from .results import Result


def figure(value: float) -> str:
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="-")


def out_of(achieved: float, probed: float) -> str:
    """Two rates, in billions a second."""
    return f"{figure(achieved / 1e9)} of {figure(probed / 1e9)}"


def gigabytes(result: Result) -> str:
    """Against the bandwidth. Empty for a workload that stays in the processor's cache."""
    achieved, probed = result.bytes_per_second, result.limit and result.limit.bandwidth
    return out_of(achieved, probed) if achieved and probed else ""


def gigaoperations(result: Result) -> str:
    """Against the peak. Empty where memory sets the limit."""
    achieved, limit = result.operations_per_second, result.limit
    return out_of(achieved, limit.peak) if achieved and limit and limit.bound != "memory" else ""
