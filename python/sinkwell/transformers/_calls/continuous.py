"""Continuous batching (`generate_batch`) for a model with `attn_implementation="sinkwell"`.

Here transformers owns the pages and the schedule, and sinkwell attends over them where they lie.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from ... import _torch_gpu, borrowed
from ..._errors import ArgumentError
from ...flash_attn import flash_attn_varlen_func
from .._context import NAME, with_attention
from .._model.layout import decoder_of
from .._model.placement import placement_of, usable_device
from .._patches import CHECK_ATTENTION, PROBE_SHAPES, UPDATE_PAGES
from .._probe.learning import profile_of
from .._text.choice import is_split


@dataclass
class _Requests:
    """One layer's keys, for the requests of a batch. It travels to the attention as a keyword."""

    query_starts: list[int]
    key_starts: list[int]
    window: int | None
    # The keys and values of all slots, and the slots in use. Otherwise they come gathered.
    in_place: tuple[torch.Tensor, torch.Tensor, Any] | None

    def __call__(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any
    ) -> torch.Tensor:
        keys, values, slots = self.in_place or (key, value, None)
        spans = zip(pairwise(self.query_starts), pairwise(self.key_starts), strict=True)
        entries = [
            borrowed.Entry(end - start, last - first, first_key=first, slots=slots)
            for (start, end), (first, last) in spans
        ]
        out: torch.Tensor = borrowed.attention(
            entries=entries,
            query=query,
            key_pages=keys[None],
            value_pages=values[None],
            window=self.window,
            **options,
        )
        return out


@dataclass
class _GpuRequests:
    """The same for gathered keys. Only the GPU reads the offsets, so a graph can replay it."""

    query_starts: torch.Tensor
    key_starts: torch.Tensor
    window: int | None

    def __call__(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any
    ) -> torch.Tensor:
        out: torch.Tensor = flash_attn_varlen_func(
            query,
            key,
            value,
            cu_seqlens_q=self.query_starts,
            cu_seqlens_k=self.key_starts,
            softmax_scale=options.pop("scale"),
            causal=True,
            window_size=(-1, -1) if self.window is None else (self.window - 1, 0),
            **options,
        )
        return out


def _accept_sinkwell(stock: Any, manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    if model.config._attn_implementation != NAME:
        stock(manager, model, *args, **kwargs)
        return
    # Now, because an error in the manager's thread is only logged.
    decoder = decoder_of(model)
    usable_device("The model's device", placement_of(decoder).entry)
    profile = profile_of(model)
    shares = any(layer and layer.shares is not None for layer in profile.layers)
    if shares or profile.spells_out or not profile.packs or is_split(decoder):
        raise ArgumentError(
            f"Continuous batching on sinkwell's attention does not handle this "
            f"{model.config.model_type}. Use generate with a SinkwellCache."
        )
    PROBE_SHAPES.wrap(_probe_shapes)
    UPDATE_PAGES.wrap(_update)


def _probe_shapes(stock: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    """This forward only notes the shapes of keys and values, and has no pages."""
    if model.config._attn_implementation != NAME:
        return stock(model, *args, **kwargs)
    return with_attention(model.config, "eager", partial(stock, model, *args, **kwargs))


def _update(
    stock: Any,
    pages: Any,
    key_states: torch.Tensor,
    value_states: torch.Tensor,
    layer_idx: int,
    kwargs: dict[str, Any],
) -> Any:
    if pages.config._attn_implementation != NAME:
        return stock(pages, key_states, value_states, layer_idx, kwargs)
    allocator = pages.layer_to_allocator[layer_idx]
    window = getattr(allocator, "sliding_window", None)
    if _torch_gpu.holds(key_states):
        states = stock(pages, key_states, value_states, layer_idx, kwargs)
        starts = kwargs["cu_seq_lens_q"], kwargs["cu_seq_lens_k"]
        kwargs["sinkwell_requests"] = _GpuRequests(*starts, window)
        return states
    slots, in_place = kwargs["read_index"][allocator.index], None
    # A sliding layer's ring overwrites keys that it still needs, and a latent is yet to expand.
    if type(allocator).__name__ == "FullAttentionCacheAllocator" and len(slots):
        keys, values = allocator._kv_token_views[layer_idx]
        in_place = (keys[: len(values)], values, slots.numpy())
        kwargs["read_index"] = [each[:0] for each in kwargs["read_index"]]  # so that it only writes
    states = stock(pages, key_states, value_states, layer_idx, kwargs)
    kwargs["sinkwell_requests"] = _Requests(
        kwargs["cu_seq_lens_q"].tolist(),
        kwargs["cu_seq_lens_k"].tolist(),
        window,
        in_place,
    )
    return states


def register() -> None:
    # A release that lacks one goes on refusing the name, and everything else still works.
    if all(each.exists() for each in (CHECK_ATTENTION, PROBE_SHAPES, UPDATE_PAGES)):
        CHECK_ATTENTION.wrap(_accept_sinkwell)
