"""The kernels that have never run on their hardware. docs/reference/limits.md follows this."""

from collections.abc import Iterable

from ._core import info

# What each has run on instead.
UNTRIED = {
    "amx": "a software model",
    **dict.fromkeys(("neon", "neondot", "neonbf16"), "qemu"),
    **dict.fromkeys(("mma", "hopper"), "an emulated GPU"),
    "sycl": "SYCL's CPU device",
}


def untried(kernels: Iterable[str]) -> str:
    """Those of them that are, for a report. Empty if there are none."""
    return ", ".join(f"{name} (only on {UNTRIED[name]})" for name in kernels if name in UNTRIED)


def report_heading(processor: str, kernel: str) -> list[str]:
    """The lines that say where a run took place, and whether its kernel is untried."""
    lines = [f"sinkwell {info()['version']} on {processor}, with the {kernel} kernel."]
    if kernel in UNTRIED:
        lines.append(
            f"This kernel was released without a run on its hardware: {untried([kernel])}."
        )
    return lines
