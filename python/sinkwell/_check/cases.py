"""The layers and calls that are checked."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, TypeAlias, get_args

from .._layer import Layer, Rope, Storage, StorageName

DType: TypeAlias = Literal["f32", "f16", "bf16"]

# The keys whose softmax is computed alone and then merged. They count from the last sink token.
SEGMENT = 1024
# The last tokens of a text, which the checks bring in every way. A segment ends in their middle.
TAIL = 48
# The relative L2 error against float64, as in docs/reference/limits.md.
BOUNDS = {"f32": 1e-5, "f16": 1e-3, "bf16": 6e-3, "int8": 2e-2, "fp8": 5e-2, "int4": 0.16}


@dataclass(frozen=True)
class Case:
    layer: Layer
    heads: int
    _: KW_ONLY
    # How many tokens lie between the sink tokens and the middle of the tail.
    border: int = SEGMENT
    # That of the queries, keys, values and outputs.
    dtype: DType = "f32"
    softcap: float | None = None
    sinks: bool = False
    alibi: bool = False

    @property
    def tokens(self) -> int:
        return self.layer.sink_tokens + self.border + TAIL // 2

    @property
    def value_dim(self) -> int:
        return self.layer.value_dim or self.layer.head_dim

    @property
    def storages(self) -> tuple[StorageName, ...]:
        storage = self.layer.storage
        return storage if isinstance(storage, tuple) else (storage,)

    @property
    def bound(self) -> float:
        return max(BOUNDS[name] for name in (*self.storages, self.dtype))

    def __str__(self) -> str:
        layer = self.layer
        shape = f"{self.heads}/{layer.kv_heads} x {layer.head_dim}"
        features = {
            shape + (f"/{layer.value_dim}" if layer.value_dim else ""): True,
            "values in keys": layer.values_in_keys,
            f"window {layer.sink_tokens}+{layer.window}": layer.window,
            f"chunk {layer.chunk}": layer.chunk,
            "streaming": layer.streaming,
            "RoPE": layer.rope,
            "softcap": self.softcap,
            "sinks": self.sinks,
            "ALiBi": self.alibi,
            f"{self.dtype} tensors": self.dtype != "f32",
        }
        return ", ".join(name for name, present in features.items() if present)


def _plain(storage: Storage) -> Case:
    """The case for which the bounds are stated."""
    return Case(Layer(1, 128, storage=storage), 2, border=2 * SEGMENT)


_STREAM = Layer(2, 64, window=300, sink_tokens=4, rope=Rope(), streaming=True)

CASES = (
    *map(_plain, get_args(StorageName)),
    _plain(("int8", "int4")),
    _plain(("bf16", "fp8")),
    Case(_STREAM, 6, sinks=True),
    Case(replace(_STREAM, storage="int8", rope=None), 6, alibi=True),
    Case(
        Layer(1, 128, window=1100, sink_tokens=70, storage="fp8", rope=Rope(dims=64)),
        3,
        border=2 * SEGMENT,
    ),
    Case(Layer(2, 64, chunk=200, storage="f16"), 2, dtype="f16", softcap=5.0),
    Case(Layer(3, 8, storage="f32"), 21),
    Case(Layer(2, 72), 6),
    Case(Layer(1, 80, storage="int8"), 5),
    Case(Layer(1, 96, storage="int4"), 4),
    Case(Layer(1, 200, storage="fp8"), 2),
    Case(Layer(1, 256, storage="f16"), 2),
    Case(Layer(2, 192, value_dim=128), 2),
    Case(Layer(1, 512), 2),
    Case(Layer(1, 576, value_dim=512, values_in_keys=True), 3),
    # A model's layer. Its rows fill a GPU, which then divides the work in another way.
    Case(Layer(8, 128), 32, border=2 * SEGMENT, dtype="bf16"),
)
