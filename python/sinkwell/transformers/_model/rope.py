"""A model's rotary embeddings, and whether their frequencies follow the length of the text."""

import weakref
from dataclasses import dataclass
from typing import Any

from .parts import text_stack

# Kinds of RoPE whose frequencies do not change with the length of the text.
FIXED_ROPE_TYPES = ("default", "linear", "llama3", "proportional", "yarn")
FREQUENCIES = "inv_freq"

_found: "weakref.WeakKeyDictionary[Any, list[Any]]" = weakref.WeakKeyDictionary()


def rotaries_of(model: Any, *, anew: bool = False) -> list[Any]:
    """The modules that give the layers their angles, as last found."""
    stack = text_stack(model)
    if anew or stack not in _found:
        _found[stack] = [each for each in stack.modules() if each is not stack and _rotates(each)]
    return _found[stack]


def _rotates(module: Any) -> bool:
    return any(name.endswith(FREQUENCIES) for name in module._buffers)


def changing_rope_type(*rotaries: Any) -> str | None:
    """The kind of RoPE, if its frequencies depend on the length of the text."""
    for rotary in rotaries:
        kinds = getattr(rotary, "rope_type", {})
        for kind in kinds.values() if isinstance(kinds, dict) else [kinds]:
            if kind not in FIXED_ROPE_TYPES:
                return str(kind)
    return None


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
    rotary = next(filter(changing_rope_type, rotaries_of(model)), None)
    if rotary is None:
        return None
    config = rotary.config
    if changing_rope_type(rotary) != "longrope":
        return RopeBorder(config.max_position_embeddings, is_last=False)
    original = config.rope_parameters.get("original_max_position_embeddings")
    return RopeBorder(original or config.max_position_embeddings, is_last=True)
