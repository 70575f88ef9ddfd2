"""What `inspect_saved` returns."""

from dataclasses import dataclass

from ._layer import Layer


@dataclass(frozen=True)
class SavedInfo:
    """What the header of a saved sequence says.

    Attributes:
        layers: Those of the cache that saved it. `Cache(layers)` can load it.
        length: The sequence's length.
        rewindable: How far it can go back after a load into a cache with enough `rewind`.
        metadata: What was given to `save`.
    """

    layers: list[Layer | None]
    length: int
    rewindable: int
    metadata: dict[str, str]
