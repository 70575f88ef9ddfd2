"""What a decoder takes as input."""

from dataclasses import dataclass
from typing import Any

from .._model.parts import has_position_axes, parameters_of, text_stack
from .._model.profile import Profile
from .._model.rope import rotaries_of


@dataclass(frozen=True)
class Intake:
    config: Any
    profile: Profile
    # Whether sinkwell rotates in the model's place.
    rotates: bool
    parameters: tuple[str, ...]
    has_towers: bool
    has_axes: bool
    # Whether its rotary embedding takes positions on several axes, with or without towers.
    takes_axes: bool

    @property
    def embeds_types(self) -> bool:
        """GPT-2 and BERT embed a token's type. A model with towers marks an image with it."""
        return "token_type_ids" in self.parameters and not self.has_towers


def intake_of(decoder: Any, profile: Profile, *, rotates: bool) -> Intake:
    has_axes = has_position_axes(decoder)
    return Intake(
        decoder.config,
        profile,
        rotates,
        parameters_of(decoder),
        text_stack(decoder) is not decoder,
        has_axes,
        has_axes or any(hasattr(rotary, "mrope_section") for rotary in rotaries_of(decoder)),
    )
