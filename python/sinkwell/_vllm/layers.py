"""One layer's attention, over pages in sinkwell's layout or in vLLM's usual one."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionImpl

from .. import _core
from .._layer import Layer, StorageName
from ..flash_attn._call import Call
from ..flash_attn._operators import run
from ..paged._cache import store_in_slots
from .declining import check_layer, decline
from .step import Step

_FLOATS: dict[torch.dtype, StorageName] = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
}
_UNQUANTISED = ("auto", "float16", "bfloat16")
_FP8 = {"fp8": torch.float8_e4m3fn, "fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
# sinkwell scales each head of each token, so it needs none of a checkpoint's scales.
_QUANTISED: dict[str, StorageName] = {
    "fp8": "fp8",
    "fp8_e4m3": "fp8",
    "fp8_per_token_head": "fp8",
    "int8_per_token_head": "int8",
    "int4_per_token_head": "int4",
}
_NAMES = "k_cache=kv_cache v_cache=kv_cache page_table=block_table cache_seqlens=seq_lens"


def packed_layer(
    kv_heads: int, head_dim: int, value_dim: int, kind: str, dtype: torch.dtype, window: int | None
) -> _core.PackedLayer:
    """`kind` is vLLM's name for the cache's type, and `dtype` is that of its tensor."""
    storage = _QUANTISED.get(kind) or _FLOATS[dtype]
    return _core.PackedLayer(
        Layer(kv_heads, head_dim, value_dim=value_dim, window=window, storage=storage)
    )


class PlainAttention(AttentionImpl):  # type: ignore[misc]
    """A block is [kv_heads, tokens, a key and then a value], with any strides, on any device."""

    cache_types: ClassVar[tuple[str, ...]] = (*_UNQUANTISED, *_FP8)

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = "decoder",
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        **others: Any,
    ) -> None:
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = float(scale)
        self.num_kv_heads = num_kv_heads or num_heads
        self.sliding_window = sliding_window
        self.kv_cache_dtype = kv_cache_dtype
        self.softcap = logits_soft_cap or None
        self.is_encoder = attn_type in ("encoder", "encoder_only")
        self.sinks = sinks
        self.slopes = (
            None if alibi_slopes is None else torch.as_tensor(alibi_slopes, dtype=torch.float32)
        )
        if kv_cache_dtype not in self.cache_types:
            decline(f"--kv-cache-dtype {kv_cache_dtype} here, but only {self.cache_types}")
        check_layer(self.num_kv_heads, head_size, others)

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        """Either the tokens or the slots may be padded further than the other."""
        if self.is_encoder or kv_cache.numel() == 0:
            return
        tokens, slots = key.shape[0], slot_mapping.shape[0]
        if tokens != slots:
            key, value, slot_mapping = key[:slots], value[:slots], slot_mapping[:tokens]
        self._store(layer, key, value, kv_cache, slot_mapping)

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Step | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            decline("a quantised output that is fused with attention")
        if attn_metadata is None:  # vLLM is measuring the model's memory.
            return output.zero_()
        if self.is_encoder:
            call = self._call(query, key, value, attn_metadata, output)
            run(call._replace(cu_seqlens_k=attn_metadata.query_start_loc, causal=False))
        else:
            self._attend(layer, query, kv_cache, attn_metadata, output)
        return output

    def _store(self, layer: Any, key: Tensor, value: Tensor, cache: Tensor, slots: Tensor) -> None:
        scaled = self.kv_cache_dtype in _FP8
        scales = (layer._k_scale_float, layer._v_scale_float) if scaled else (None, None)
        store_in_slots(*self._halves(cache), key, value, slots, *scales)

    def _attend(self, layer: Any, query: Tensor, cache: Tensor, step: Step, out: Tensor) -> None:
        call = self._call(query, *self._halves(cache), step, out)._replace(
            cache_seqlens=step.seq_lens, page_table=step.block_table, spare_rows=True
        )
        if self.kv_cache_dtype in _FP8:
            call = call._replace(k_descale=layer._k_scale, v_descale=layer._v_scale)
        run(call)

    def _halves(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and the values, as [blocks, tokens, kv_heads, dim]."""
        pages = cache.view(_FP8.get(self.kv_cache_dtype, cache.dtype)).transpose(1, 2)
        return pages[..., : self.head_size], pages[..., self.head_size :]

    def _call(self, query: Tensor, keys: Tensor, values: Tensor, step: Step, out: Tensor) -> Call:
        if self.slopes is not None:
            self.slopes = self.slopes.to(query.device)
        reach = -1 if self.sliding_window is None else self.sliding_window - 1
        return Call(
            "sinkwell's back end for vLLM",
            _NAMES,
            query,
            keys,
            values,
            out=out,
            cu_seqlens_q=step.query_start_loc,
            alibi_slopes=self.slopes,
            sinks=self._float_sinks(),
            window_size=(reach, reach),
            softmax_scale=self.scale,
            softcap=self.softcap,
            causal=step.causal,
        )

    def _float_sinks(self) -> Tensor | None:
        """Not kept, since weights are loaded after this layer is made, and may be loaded again."""
        return None if self.sinks is None else self.sinks.float()


class PackedAttention(PlainAttention):
    """A block holds pages like those of a `Cache`, on the CPU."""

    cache_types = (*_UNQUANTISED, *_QUANTISED)
    _packed: _core.PackedLayer | None = None

    def _store(self, layer: Any, key: Tensor, value: Tensor, cache: Tensor, slots: Tensor) -> None:
        self._layer(cache, value).store(cache, key, value, slots)

    def _attend(self, layer: Any, query: Tensor, cache: Tensor, step: Step, out: Tensor) -> None:
        self._layer(cache, out).attend(
            cache,
            query,
            out,
            step.query_start_loc,
            step.seq_lens,
            step.block_table,
            step.causal,
            self.scale,
            self.softcap,
            self._float_sinks(),
            self.slopes,
        )

    def _layer(self, cache: Tensor, values: Tensor) -> _core.PackedLayer:
        """vLLM tells the size of the values and the type of the cache only by its calls."""
        self._packed = self._packed or packed_layer(
            self.num_kv_heads,
            self.head_size,
            values.shape[-1],
            self.kv_cache_dtype,
            cache.dtype,
            self.sliding_window,
        )
        return self._packed
