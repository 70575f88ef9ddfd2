"""`sinkwell info`, which needs nothing but NumPy."""

import argparse
from importlib import metadata

from ..._core import info
from ..._untried import untried
from ..shared.processor import fast_dtype, processor_name


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def run(_: argparse.Namespace) -> None:
    facts = info()
    built = ", ".join(facts["cuda_kernels"])
    cuda = f"{facts['cuda_kernel']} (this build has {built})" if built else "none in this build"
    never_run = untried([*facts["isas"], *facts["cuda_kernels"], facts["xpu_kernel"]])
    rows = {
        "sinkwell": facts["version"],
        "processor": processor_name(),
        "kernel": f"{facts['isa']} (this machine runs {', '.join(facts['isas'])})",
        "cuda kernel": cuda,
        "xpu kernel": facts["xpu_kernel"] or "none in this build",
        "untried": f"never run on their hardware: {never_run}" if never_run else "none of these",
        "threads": f"{facts['threads']} ({facts['threading']})",
        "default dtype": fast_dtype(),
        **{package: _version(package) for package in ("numpy", "torch", "transformers")},
    }
    for name, value in rows.items():
        print(f"{name:<14}{value}")
