"""flash-attn's functions, forward only. `install` puts them behind its own names."""

from .._extras import require_extra

require_extra("sinkwell.flash_attn", "torch", ["torch"])

from ._forward_on_cuda import check_device  # noqa: E402
from ._functions import (  # noqa: E402
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)
from ._install import install  # noqa: E402

__all__ = [
    "check_device",
    "flash_attn_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "install",
]
