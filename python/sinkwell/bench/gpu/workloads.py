"""What is timed on a GPU. The names are the CPU's, but the sizes are those that fill a GPU."""

import itertools
from dataclasses import replace

from ..workloads import WITH_SINKS, Workload

MODEL_LAYERS = 32
# Its workloads are timed on the host, and all others on the device.
REPLAY = "replay"

# A step's tables are uploaded once for all its layers, so a short call gets a model's layers.
_DECODE = Workload(
    "decode-16k", 32, 8, 128, queries=1, keys=(16_384,), layers=MODEL_LAYERS, cold=True
)
_PREFILL = Workload("prefill-8k", 32, 8, 128, queries=8_192, keys=(8_192,))


def _sglang(queries: int, batch: int, kv_heads: int, head_dim: int, sinks: bool) -> Workload:
    name = f"sglang-b{batch}-q{queries}-kv{kv_heads}-d{head_dim}{WITH_SINKS if sinks else ''}"
    work = Workload(
        name, 16, kv_heads, head_dim, queries=queries, keys=(4_096,) * batch, sinks=sinks
    )
    return replace(work, cold=True, layers=max(1, 8 // batch)) if queries == 1 else work


_SGLANG_SHAPES = itertools.product((1, 128), (1, 8, 16), (4, 8), (64, 128, 256, 512), (False, True))

_ON_CUDA = {
    "decode-batch": (replace(_DECODE, name="decode-128x8k", keys=(8_192,) * 128, layers=1),),
    "decode-16k": (_DECODE,),
    "prefill": (_PREFILL,),
    REPLAY: tuple(
        replace(_DECODE, name=f"{REPLAY}-{batch}", keys=(1_000,) * batch, cold=False)
        for batch in (1, 32)
    ),
}
# Intel's cards have less memory, and the back end has no graphs to replay.
_ON_XPU = {
    "decode-batch": (replace(_DECODE, name="decode-16x8k", keys=(8_192,) * 16, layers=1),),
    "decode-16k": (replace(_DECODE, layers=8),),
    "prefill": (replace(_PREFILL, name="prefill-4k", queries=4_096, keys=(4_096,)),),
    "sglang": tuple(itertools.starmap(_sglang, _SGLANG_SHAPES)),
}
SGL_KERNEL = "sgl_kernel"

# These two are by the kind of device.
STUDIES = {"cuda": _ON_CUDA, "xpu": _ON_XPU}
# For each name that --peers takes, its contenders.
PEERS: dict[str, dict[str, tuple[str, ...]]] = {
    "cuda": {"torch": ("flash", "cuDNN")},
    "xpu": {"torch": ("sdpa",), SGL_KERNEL: (SGL_KERNEL,)},
}
INTERFACES = ("cache", "flash_attn")
