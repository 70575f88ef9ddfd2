"""What the back end lacks. It is declined while vLLM builds the model, before any request."""

from typing import Any, NoReturn

from vllm.config import get_current_vllm_config
from vllm.platforms import current_platform

from .. import _core
from .._errors import ArgumentError
from .._layer import Layer
from . import VARIABLE


def decline(feature: str) -> NoReturn:
    raise ArgumentError(
        f"sinkwell does not support {feature}. Unset {VARIABLE} to use vLLM's own attention."
    )


def check_setup() -> None:
    """vLLM's CPU platform asks a back end nothing about these."""
    if not (current_platform.is_cpu() or current_platform.is_cuda()):
        decline(f"vLLM on {current_platform.device_name}, but only on the CPU and on CUDA")
    config = get_current_vllm_config()
    model, parallel = config.model_config, config.parallel_config
    if max(parallel.decode_context_parallel_size, parallel.prefill_context_parallel_size) > 1:
        decline("context parallelism")
    if model is None:
        return
    if model.use_mla:
        decline("latent attention (MLA) in vLLM. With VLLM_MLA_DISABLE=1 the model runs without it")
    if model.is_mm_prefix_lm:
        decline("images whose tokens see each other in vLLM. --language-model-only leaves them out")
    if model.rswa_window is not None:
        decline("reference sliding windows (R-SWA)")
    if model.is_diffusion:
        decline("diffusion models")


def check_layer(kv_heads: int, head_size: int, options: dict[str, Any]) -> None:
    """`options` are those of the layer that the back end does not know."""
    check_setup()
    if given := [name for name, value in options.items() if value is not None]:
        decline(f"attention with {', '.join(given)}")
    # This refuses a build without the device, and a head size that the device lacks.
    device = "cpu" if current_platform.is_cpu() else "cuda"
    _core.Cache([Layer(kv_heads=kv_heads, head_dim=head_size)], device=device)
