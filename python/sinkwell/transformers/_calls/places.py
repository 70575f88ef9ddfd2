"""Keeps the mask and the positions of `generate` on the host, when the model is on a GPU.

The model never sees either: padding is taken out, and positions are the cache's own. So `generate`
can as well extend them on the host, where each step checks them without waiting for the GPU.
"""

from typing import Any

import torch

from ..._torch_gpu import GPU_KINDS
from .._chunks.inputs import READ_ON_HOST
from .._model.placement import execution_device
from .._model.transfers import on_host, with_host_copy


def keep_on_host(model_kwargs: dict[str, Any]) -> None:
    for name in (*READ_ON_HOST, "decoder_attention_mask", "decoder_position_ids"):
        if isinstance(tensor := model_kwargs.get(name), torch.Tensor):
            model_kwargs[name] = on_host(tensor)


def past_accelerate(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """With a device_map, a hook would move them to the first GPU, and leave the host no copy."""
    device = execution_device(model)
    if device is None or device.type not in GPU_KINDS:
        return arguments
    return arguments | {
        name: with_host_copy(tensor, device)
        for name in READ_ON_HOST
        if isinstance(tensor := arguments.get(name), torch.Tensor) and tensor.is_cpu
    }
