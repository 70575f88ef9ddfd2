"""What the model's rotary embedding does to each layer."""

from dataclasses import dataclass
from typing import Any

from ..._errors import ArgumentError
from ..._layer import Rope
from .families import family_of, text_stack

# Kinds of RoPE whose frequencies do not change with the length of the text.
FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


def rotary_of(model: Any) -> Any:
    """The module that gives every layer its angles, or None."""
    return getattr(text_stack(model), "rotary_emb", None)


def changing_rope_type(rotary: Any) -> str | None:
    """The kind of RoPE, if its frequencies depend on the length of the text."""
    kinds = getattr(rotary, "rope_type", {})
    kinds = kinds.values() if isinstance(kinds, dict) else [kinds]
    return next((kind for kind in kinds if kind not in FIXED_ROPE_TYPES), None)


@dataclass(frozen=True)
class RopeBorder:
    """The length of text beyond which a RoPE has other frequencies."""

    tokens: int
    # Whether all longer texts have the same ones.
    is_last: bool

    def agrees(self, cached: int, text: int) -> bool:
        """Whether the keys that were made for so many tokens serve a text of this length."""
        # Exactly so many cached tokens may be all but the last of a longer text.
        if cached < self.tokens and text <= self.tokens:
            return True
        return self.is_last and min(cached, text) > self.tokens


def rope_border(model: Any) -> RopeBorder | None:
    rotary = rotary_of(model)
    kind = changing_rope_type(rotary)
    if kind is None:
        return None
    config = rotary.config
    if kind != "longrope":
        return RopeBorder(config.max_position_embeddings, is_last=False)
    original = config.rope_parameters.get("original_max_position_embeddings")
    return RopeBorder(original or config.max_position_embeddings, is_last=True)


def why_not_streaming(model: Any) -> str | None:
    if reason := family_of(model).cannot_stream:
        return f"{model.config.model_type} {reason}"
    if kind := changing_rope_type(rotary_of(model)):
        return f"RoPE of type {kind!r} depends on the text's length"
    if any(type(module).__name__ == "AdaptedAttention" for module in model.modules()):
        return "PEFT's adaption prompt needs the model's own rotation"
    return None


def own_ropes(model: Any) -> list[Rope | None]:
    """What each layer rotates its queries and keys by, or None if it does not."""
    if reason := why_not_streaming(model):
        raise ArgumentError(
            f"SinkwellCache: {reason}, so it cannot use streaming positions. "
            "Turn streaming off, or give no window."
        )
    rotary, config = rotary_of(model), text_stack(model).config

    def rope(layer: int) -> Rope:
        prefix = f"{config.layer_types[layer]}_" if isinstance(rotary.rope_type, dict) else ""
        return Rope(
            frequencies=getattr(rotary, f"{prefix}inv_freq"),
            magnitude=getattr(rotary, f"{prefix}attention_scaling"),
        )

    # In spite of its name, SmolLM3's list has a 1 for each layer that rotates.
    is_smollm3 = config.model_type == "smollm3"
    return [
        None if is_smollm3 and not config.no_rope_layers[layer] else rope(layer)
        for layer in range(config.num_hidden_layers)
    ]
