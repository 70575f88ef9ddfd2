"""What is timed on a GPU. The names are the CPU's, but the sizes are those that fill a GPU."""

from dataclasses import replace

from ..workloads import Workload

MODEL_LAYERS = 32
# Its workloads are timed on the host, and all others on the device.
REPLAY = "replay"

# A step's tables are uploaded once for all its layers, so a short call gets a model's layers.
_DECODE = Workload(
    "decode-16k", 32, 8, 128, queries=1, keys=(16_384,), layers=MODEL_LAYERS, cold=True
)

STUDIES = {
    "decode-batch": (replace(_DECODE, name="decode-128x8k", keys=(8_192,) * 128, layers=1),),
    "decode-16k": (_DECODE,),
    "prefill": (Workload("prefill-8k", 32, 8, 128, queries=8_192, keys=(8_192,)),),
    REPLAY: tuple(
        replace(_DECODE, name=f"{REPLAY}-{batch}", keys=(1_000,) * batch, cold=False)
        for batch in (1, 32)
    ),
}
INTERFACES = ("cache", "flash_attn")
