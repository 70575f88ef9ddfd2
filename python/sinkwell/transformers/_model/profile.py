"""All that the adapter has learned of how a decoder attends."""

from dataclasses import dataclass
from typing import Any

from ..._errors import ArgumentError
from ..._layer import Layer, Rope


@dataclass(frozen=True, eq=False)
class Profile:
    model_type: str
    # As the model was trained, without RoPE. None for a layer that is not attention.
    layers: tuple[Layer | None, ...]
    # The layers that keep a state of their own from one token to the next.
    recurrent: tuple[int, ...] = ()
    # Whether those states, if there are any, can forget their last tokens.
    goes_back: bool = True
    # Whether an indexer picks the keys that some layer's queries see.
    has_indexer: bool = False
    # What each layer's rotation does, unless there is an `obstacle`.
    ropes: tuple[Rope | None, ...] = ()
    # Why sinkwell cannot rotate in the model's place. It follows the model's type in a sentence.
    obstacle: str | None = None
    # How many positions the model has embeddings for, or None if it needs none.
    learned_positions: int | None = None
    # Whether a token depends on the others only through attention and `position_ids`, so that
    # the rows of a batch, or the nodes of a tree, can go through the model as one row.
    packs: bool = True
    # Whether its default `position_ids` are not those that count from 0, as RoBERTa's are not.
    counts_otherwise: bool = False
    # Whether it multiplies queries, keys and values itself, past transformers' interface.
    spells_out: bool = False
    # Whether it changes keys or values after caching them. They are then stored as changed.
    changes_keys: bool = False
    # The class of its output.
    output_class: Any = None

    @property
    def why_not_streaming(self) -> str | None:
        return self.obstacle and f"{self.model_type} {self.obstacle}"

    def check_length(self, tokens: int, advice: str, role: str = "this model") -> None:
        limit = self.learned_positions
        if limit is not None and tokens > limit:
            raise ArgumentError(
                f"the text would reach {tokens:,} tokens, but {role} has learned only {limit:,} "
                f"positions. {advice}, or use a model with RoPE."
            )
