"""One rank's part in a split model, from joining the others to leaving them."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from types import TracebackType
from typing import Any, Self

import torch

from transformers import AutoConfig

from .._core import info, split_layers
from .._errors import ArgumentError, StateError, shown
from ..transformers._context import seen_chunk
from ..transformers._model.config import own_layers
from ..transformers._model.layout import STORAGE_OF
from ..transformers._model.placement import usable_device
from ..transformers._text.choice import use_pools
from ._agreement import model_facts, require_agreement
from ._circle import DONE, Circle
from ._errors import in_words
from ._follower import Follower
from ._leader import Leader
from ._part import layers_of, load_part
from ._split_pool import SplitPool
from ._stage import Stage

# Their layers hand on nothing but hidden states, and only a norm follows the last.
SPLIT_TYPES = ("gpt2", "llama", "mistral", "qwen2", "qwen3")
DEFAULT_TIMEOUT = 60
LONGEST_TIMEOUT = 10**6


class Shard:
    """This process's range of a model's layers. Every rank makes one, in a `with` block.

    Rank 0 then uses `model` as if it were whole, with a SinkwellCache. The others call `serve`.

    Args:
        name: A hub name or a folder, with safetensors weights.
        dtype: The model's type. That of its checkpoint unless given.
        device: Where this rank's layers and their pages lie. "cuda" or "xpu" is the GPU with the
            number of the rank on its machine, and "cuda:N" or "xpu:N" names one.
        weights: Each rank's share of the layers, the same list on all ranks. Equal unless given.
        max_bytes: The most that the pages of one cache may take on this rank.
        max_forward: The longest chunk that this rank takes.
        timeout: Seconds of silence after which a rank counts as lost. A rank is silent while it
            is inside one layer.
        settings: Values of the caller's, as JSON can hold them, which the ranks must agree on.

    Attributes:
        rank: This process's rank.
        ranges: Every rank's layers.
        model: On rank 0 the model with its head, and elsewhere the decoder.
    """

    rank: int
    ranges: list[range]
    model: Any
    _circle: Circle
    _stage: Stage

    def __init__(
        self,
        name: str | os.PathLike[str],
        *,
        dtype: torch.dtype | None = None,
        device: str | torch.device = "cpu",
        weights: Iterable[float] | None = None,
        max_bytes: int | None = None,
        max_forward: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not (isinstance(timeout, Real) and 1 <= timeout <= LONGEST_TIMEOUT):
            raise ArgumentError(
                f"Shard: timeout is {shown(timeout)}, but must be 1 to {LONGEST_TIMEOUT} seconds."
            )
        self._circle = circle = Circle(float(timeout))
        self.rank = circle.rank
        # From here on the others are waiting, and must hear of any mistake.
        try:
            limits = _limit("max_forward", max_forward), _limit("max_bytes", max_bytes)
            local_rank = os.environ.get("LOCAL_RANK", "")
            own = usable_device(
                "Shard: device", device, int(local_rank) if local_rank.isdecimal() else None
            )
            require_agreement(circle, {"sinkwell's version": info()["version"], **(settings or {})})
            self.ranges, self.model = _load(circle, os.fspath(name), dtype, own, weights)
            self._stage = Stage(self.ranges[self.rank], own, *limits)
        except BaseException as error:
            self._leave(error)
            raise
        for index in self.ranges[self.rank]:
            layer = layers_of(self.model.base_model)[index]
            layer.register_forward_pre_hook(_require_cache)
            layer.register_forward_pre_hook(lambda *_: circle.advance())
        leader = Leader(circle, self._stage)
        use_pools(
            self.model.base_model,
            None if self.rank else lambda *a, **k: SplitPool(leader, *a, **k),
        )

    def serve(self) -> None:
        """Runs this rank's layers for rank 0, until that leaves its `with` block."""
        if self.rank == 0:
            raise StateError("serve: rank 0 uses the model. Only the other ranks serve.")
        Follower(self._circle, self._stage, self.model).serve()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._leave(error)

    def _leave(self, error: BaseException | None) -> None:
        if error is not None:
            self._circle.close(f"rank {self.rank} has stopped: {in_words(error)}")
        else:
            self._circle.close(f"rank {self.rank} has left without serving." if self.rank else DONE)


def _require_cache(*_: object) -> None:
    """Any other call would skip the other ranks' layers."""
    if seen_chunk() is None:
        raise StateError(
            "A split model runs only with cache=SinkwellCache(shard.model), on rank 0."
        )


def _limit(name: str, value: object) -> int | None:
    if value is None:
        return None
    if not (isinstance(value, Integral) and int(value) >= 1):
        raise ArgumentError(f"Shard: {name} is {shown(value)}, but must be a whole number above 0.")
    return int(value)


def _load(
    circle: Circle,
    name: str,
    dtype: torch.dtype | None,
    device: torch.device,
    weights: Iterable[float] | None,
) -> tuple[list[range], Any]:
    if dtype is not None and dtype not in STORAGE_OF:
        raise ArgumentError(
            f"Shard: dtype is {dtype!r}, but must be torch.float32, float16 or bfloat16."
        )
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in SPLIT_TYPES:
        raise ArgumentError(
            f"models of type {config.model_type!r} cannot be split. "
            f"These can: {', '.join(SPLIT_TYPES)}."
        )
    ranges = split_layers(own_layers(config), [1] * circle.size if weights is None else weights)
    if len(ranges) != circle.size:
        raise ArgumentError(
            f"there are {len(ranges)} weights for {circle.size} ranks. Give one for each rank."
        )
    choices = {"dtype": str(dtype), "the layers per rank": list(map(len, ranges))}
    require_agreement(circle, model_facts(name, config) | choices)
    model = load_part(name, config, ranges[circle.rank], dtype).to(device)
    circle.roll_call()
    return ranges, model
