"""Loads one rank's part of a model.

The part is the whole model's structure with the other ranks' modules hollowed out. So layers keep
their indices, and the model's own `forward` runs it.
"""

from typing import Any

import torch

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_MAPPING

from .._pretrained import load_pretrained
from ..transformers._context import NAME


class _Elsewhere(torch.nn.Module):
    """Stands for a layer or a norm that another rank has."""

    def forward(self, hidden_states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return hidden_states


class _AlreadyEmbedded(torch.nn.Module):
    """Stands for embeddings, which rank 0 has added."""

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.zeros((), device=ids.device)


def layers_of(decoder: Any) -> torch.nn.ModuleList:
    return next(each for each in decoder.children() if isinstance(each, torch.nn.ModuleList))


def _hollow_out(decoder: Any, kept: range) -> None:
    for name, module in list(decoder.named_children()):
        if isinstance(module, torch.nn.ModuleList):
            for index in set(range(len(module))) - set(kept):
                module[index] = _Elsewhere()
        elif isinstance(module, torch.nn.Embedding):
            if kept.start > 0:
                setattr(decoder, name, _AlreadyEmbedded())
        # Beside the layers and the embeddings, only the final norm has weights.
        elif list(module.parameters()) and kept.stop < decoder.config.num_hidden_layers:
            setattr(decoder, name, _Elsewhere())


def load_part(name: str, config: Any, layers: range, dtype: torch.dtype | None) -> Any:
    """The first part has the embeddings and the head, which are often one matrix."""
    mapping = MODEL_FOR_CAUSAL_LM_MAPPING if layers.start == 0 else MODEL_MAPPING
    whole: Any = mapping[type(config)]

    # transformers builds a model without storage, and then reads the tensors that it has room for.
    def build(model: Any, config: Any) -> None:
        whole.__init__(model, config)
        _hollow_out(model.base_model, layers)
        model._keys_to_ignore_on_load_unexpected = {".*"}

    # It looks at a class's name and module to decide how to load.
    part: Any = type(whole.__name__, (whole,), {"__init__": build, "__module__": whole.__module__})
    model = load_pretrained(
        part,
        name,
        config=config,
        dtype=dtype,
        use_safetensors=True,
        attn_implementation=NAME,
    )
    model.__class__ = whole
    return model
