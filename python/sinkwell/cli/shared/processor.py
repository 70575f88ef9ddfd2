"""What kind of processor this is."""

import platform
from pathlib import Path

from ..._core import info
from ..._layer import StorageName


def _cpuinfo(field: str) -> str:
    path = Path("/proc/cpuinfo")
    for line in path.read_text().splitlines() if path.exists() else ():
        name, _, value = line.partition(":")
        if name.strip() == field:
            return value.strip()
    return ""


def processor_name() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def fast_dtype() -> StorageName:
    """Without fast bf16 products, PyTorch runs a model several times slower in bf16."""
    fast = info()["isa"] == "avx512bf16" or "amx_bf16" in _cpuinfo("flags").split()
    return "bf16" if fast else "f32"
