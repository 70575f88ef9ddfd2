"""Shrinks a type's default config until its model builds at once, and keeps what sets it apart."""

import inspect
from typing import Any

import torch

from transformers import CONFIG_MAPPING, AutoModelForCausalLM

from .settings import CHOICES, LATENT, LAYER_COUNTS, LAYERS, SIZES, SPECIAL, VOCABULARY


def small_config(model_type: str | type, **settings: Any) -> Any:
    kind = CONFIG_MAPPING[model_type] if isinstance(model_type, str) else model_type
    return kind(**_shrunk(kind()) | settings)


def _shrunk(default: Any) -> dict[str, Any]:
    accepted = inspect.signature(type(default).__init__).parameters
    own = {name: value for name, value in vars(default).items() if name in accepted}
    layers = next((own[name] for name in LAYER_COUNTS if own.get(name)), 0)
    settings: dict[str, Any] = {name: CHOICES[name] for name in own.keys() & CHOICES}
    for name, value in own.items():
        if name in default.sub_configs and value is not None:
            settings[name] = type(value)(**_shrunk(value))
        elif name.endswith(("_token_id", "_token_index")) and value is not None:
            settings[name] = 0 if name == "pad_token_id" else VOCABULARY - 1
        elif isinstance(value, list | tuple) and len(value) == layers:
            # The first of each kind of layer, in turn.
            kinds = list(dict.fromkeys(map(repr, value)))
            firsts = [value[list(map(repr, value)).index(kind)] for kind in kinds]
            chosen = (firsts * LAYERS)[:LAYERS]
            settings[name] = [32] * LAYERS if "intermediate_size" in name else chosen
        elif type(value) is int and value > 0 and (size := _size_of(name)):
            settings[name] = size
    if own.get("kv_lora_rank"):
        settings |= {name: LATENT[name] for name in own.keys() & LATENT}
    return settings | SPECIAL.get(default.model_type, {})


def _size_of(name: str) -> int | None:
    return SIZES.get(name, 32 if "intermediate_size" in name or "ffn_" in name else None)


def small_model(model_type: str, auto: Any = AutoModelForCausalLM, **settings: Any) -> Any:
    """Its logits depend strongly on attention, and no norm is left at its neutral weights."""
    torch.manual_seed(0)
    config = small_config(model_type, **settings)
    model = auto.from_config(config, attn_implementation="eager", dtype=torch.float32).eval()
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data.fill_(-3)  # a recurrent state that fades slowly
        elif weight.ndim > 1:
            weight.data.normal_(0, 0.12)
        elif weight.is_floating_point():
            weight.data += 0.2 * torch.randn_like(weight)
    return model
