"""What sinkwell tells vLLM about itself, and which layout of pages it takes."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionBackend, MultipleOf
from vllm.v1.kv_cache_interface import KVCacheLayout

from .. import _core
from . import NAME
from .declining import check_setup, decline
from .layers import PackedAttention, PlainAttention, packed_layer
from .step import StepBuilder

# vLLM shows only the loggers under its own name.
_logger = init_logger("vllm.sinkwell")


def _yes(*_: Any) -> bool:
    return True


class PlainBackend(AttentionBackend):  # type: ignore[misc]
    forward_includes_kv_cache_update = False
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]

    supports_attn_type = supports_batch_invariance = supports_head_size_v = classmethod(_yes)
    supports_non_causal = supports_sink = supports_sliding_window = classmethod(_yes)
    # A layer declines the others, and says which there are.
    supports_kv_cache_dtype = classmethod(_yes)

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_impl_cls() -> type[PlainAttention]:
        return PlainAttention

    @staticmethod
    def get_builder_cls() -> type[StepBuilder]:
        return StepBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(16)]

    @classmethod
    def validate_configuration(cls, *arguments: Any, **options: Any) -> list[str]:
        """Declines at once, or vLLM would list the same reasons under each of its own names."""
        if reasons := super().validate_configuration(*arguments, **options):
            check_setup()
            decline(f"this configuration ({', '.join(reasons)})")
        return []


class PackedBackend(PlainBackend):
    @staticmethod
    def get_impl_cls() -> type[PlainAttention]:
        return PackedAttention

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(_core.PAGE_TOKENS)]

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        return KVCacheLayout.LBHNC, KVCacheLayout.BLHNC

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        """Makes room for the tokens' scales, and for heads that are padded."""
        mode = spec.kv_quant_mode.name.lower()
        kind = "fp8" if mode == "fp8_per_tensor" else mode
        layer = packed_layer(
            spec.num_kv_heads, spec.head_size, spec.head_size_v, kind, spec.dtype, None
        )
        needed = layer.token_bytes
        fits = needed == spec.state_content_size_bytes
        return spec if fits else replace(spec, state_content_bytes=needed)


def _why_plain(config: Any) -> str | None:
    """Why the pages cannot have sinkwell's layout, which is faster on the CPU."""
    cache = config.cache_config
    if not current_platform.is_cpu():
        return "the device reads them as they are"
    if config.kv_transfer_config is not None:
        return "a KV connector reads them too"
    if cache.user_specified_block_size and cache.block_size % _core.PAGE_TOKENS != 0:
        return f"--block-size is no multiple of {_core.PAGE_TOKENS}, which would be faster"
    if "fp8_e5m2" in (cache.cache_dtype, cache.sliding_window_cache_dtype):
        return "the cache is fp8_e5m2"
    return None


def __getattr__(name: str) -> type[PlainBackend]:
    """vLLM looks `Chosen` up while it builds a model, and so with that model's configuration."""
    if name != "Chosen":
        raise AttributeError(name)
    config = get_current_vllm_config_or_none()
    if config is None:
        return PlainBackend
    check_setup()
    if reason := _why_plain(config):
        _logger.info_once("Attention runs on sinkwell, with vLLM's layout of pages: %s.", reason)
        return PlainBackend
    _logger.info_once("Attention runs on sinkwell, with its own layout of pages.")
    return PackedBackend
