"""`sinkwell info`, which needs nothing but NumPy."""

import argparse
from importlib import metadata

from ..._core import info
from ..shared.processor import fast_dtype, processor_name


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def run(_: argparse.Namespace) -> None:
    facts = info()
    rows = {
        "sinkwell": facts["version"],
        "processor": processor_name(),
        "kernel": f"{facts['isa']} (this machine runs {', '.join(facts['isas'])})",
        "threads": f"{facts['threads']} ({facts['threading']})",
        "default dtype": fast_dtype(),
        **{package: _version(package) for package in ("numpy", "torch", "transformers")},
    }
    for name, value in rows.items():
        print(f"{name:<14}{value}")
