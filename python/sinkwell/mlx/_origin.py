"""What a cache's keys came from: the function that the model computed, and the text."""

import weakref
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self, cast

import mlx.core as mx
import numpy as np

# How many evenly spaced numbers of each weight go into its checksum.
SAMPLES = 256


@dataclass(frozen=True)
class Function:
    """By the path of each in the model: checksums of weights, and settings such as LoRA's scale."""

    weights: dict[str, int]
    settings: dict[str, str]

    @classmethod
    def of(cls, model: Any) -> Self:
        """It reads the numbers each time, since `weight += delta` leaves the same array object."""
        function = cls({}, {})
        function._add("", getattr(model, "language_model", model))
        return function

    def _add(self, path: str, part: object) -> None:
        for name, member in _members(part):
            if name == "_freqs" and isinstance(member, mx.array):
                self.settings[path + name] = str(_checksum(member))
            elif name.startswith("_") or name == "lm_head":  # which changes no key
                continue
            elif isinstance(member, mx.array):
                self.weights[path + name] = _checksum(member)
            elif isinstance(member, int | float):
                self.settings[path + name] = str(float(member))
            elif isinstance(member, dict | list | tuple):
                self._add(f"{path}{name}.", member)

    def difference(self, now: Self) -> str | None:
        """The first, in words. A setting that only one release of mlx-lm has is none."""
        if self == now:
            return None
        for change, names in (
            ("is new", [name for name in now.weights if name not in self.weights]),
            ("is gone", [name for name in self.weights if name not in now.weights]),
            (
                "differs",
                [name for name, own in self.weights.items() if now.weights.get(name) != own],
            ),
        ):
            if names:
                adapters = [name for name in names if ".lora_" in name]
                kind = "LoRA adapter's" if adapters else "weight"
                return f"the {kind} {min(adapters or names)} {change}"
        for name, own in self.settings.items():
            if now.settings.get(name, own) != own:
                return f"{name} was {own} and is {now.settings[name]}"
        return None


def _members(part: Any) -> Iterator[tuple[str, object]]:
    """A module is a dict of its arrays and modules, and keeps its numbers as attributes."""
    for name, member in part.items() if isinstance(part, dict) else enumerate(part):
        yield str(name), member
    yield from getattr(part, "__dict__", {}).items()


def _checksum(array: mx.array) -> int:
    """Of the values, so that widening a model's dtype changes nothing."""
    # An odd stride meets many columns of a matrix, whose width is as a rule a power of two.
    picks = slice(None, None, array.size // SAMPLES | 1)
    if array.dtype != mx.bfloat16:
        sample = np.asarray(array).flat[picks]
        wide = sample.astype(np.float32) if sample.dtype.kind == "f" else sample
    else:
        # NumPy has no bfloat16, and a view by MLX has to go through its scheduler.
        view = memoryview(cast(bytes, array))
        bits = np.frombuffer(view, "u2") if view.c_contiguous else np.asarray(array.view(mx.uint16))
        wide = bits.flat[picks].astype(np.uint32) << 16
    return zlib.crc32(wide.tobytes())


@dataclass(frozen=True)
class Text:
    """Tokens that no trim can reach are folded into a checksum, so that a stream's stay few."""

    folded: int = 0
    checksum: int = 0
    recent: tuple[int, ...] = ()

    def continued(self, length: int, tokens: list[int], floor: int) -> "Text | None":
        """Its first `length` tokens and then these, if it knows the former."""
        if not 0 <= (kept := length - self.folded) <= len(self.recent):
            return None
        recent, count = (*self.recent[:kept], *tokens), max(floor - self.folded, 0)
        return Text(self.folded + count, _folded(recent[:count], self.checksum), recent[count:])

    def shared_with(self, tokens: Sequence[int]) -> int:
        """How many first tokens are known to be the same."""
        if len(tokens) < self.folded or _folded(tokens[: self.folded]) != self.checksum:
            return 0
        return self.folded + common_length(self.recent, tokens[self.folded :])


def _folded(tokens: Sequence[int], checksum: int = 0) -> int:
    return zlib.crc32(np.array(tokens, "<i8").tobytes(), checksum)


def common_length(one: Sequence[int], other: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


@dataclass(frozen=True, eq=False)
class Origin:
    """The layers that a forward has filled share one. A trim leaves it as it is."""

    function: Function
    # None if a part came as embeddings, or from a file that does not say.
    text: Text | None
    # Not in files and pickles.
    model: weakref.ref[Any] | None = field(default=None, repr=False)

    def is_outdated(self) -> bool:
        """Whether the model that made the keys has changed since, or has been unloaded."""
        if self.model is None:
            return False
        model = self.model()
        return model is None or self.function.difference(Function.of(model)) is not None

    def to_record(self) -> dict[str, Any]:
        return asdict(self.function) | {"text": self.text and asdict(self.text)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        if text := record["text"]:
            text = Text(int(text["folded"]), int(text["checksum"]), tuple(map(int, text["recent"])))
        return cls(Function(dict(record["weights"]), dict(record["settings"])), text or None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.function, self.text)
