"""flash-attn's functions, forward only. `install` puts them behind its own names."""

# ruff: noqa: E402
from .. import _extras

_extras.require_extra("sinkwell.flash_attn", "torch", ["torch"])

from ._forward import check_device
from ._functions import (
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)
from ._install import install

__all__ = [
    "check_device",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "install",
]
