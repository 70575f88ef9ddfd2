"""What the layers of text are given once the model has put the towers' features among the tokens.

The model does that itself, once for the whole input. Its masks tell which tokens see each other.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..._errors import ArgumentError
from .._chunks.inputs import FIXED, HANDED_DOWN, PASSED_ON, PLACES, Inputs, check_axes
from .._chunks.masks import Mask, mask_named_by
from .._chunks.positions import Positions, on_axes
from .._chunks.runner import Runner
from .._model.transfers import CPU, moved, on_host
from .._text.history import marks_of

# Qwen3-VL adds features to later layers too. They are listed for the True cells of a mask.
SPARSE, SPARSE_CELLS = "deepstack_visual_embeds", "visual_pos_masks"


@dataclass
class Merged:
    """`text` is the input as the caller gave it, and `arguments` are those of the layers."""

    text: Inputs
    arguments: dict[str, Any]
    runner: Runner
    embed: Callable[[torch.Tensor], torch.Tensor]
    # What to add to positions that the model has counted from 0, for each row.
    offsets: torch.Tensor | None

    def rows(self) -> list[Inputs]:
        text, per_token, positions = self.text, self._per_token(), self._positions()
        check_axes(positions, text.is_token, self.runner.intake)
        masks, is_plain = self._masks(), self._is_plain()
        rows = []
        for row in range(len(text.is_token)):
            own = slice(row, row + 1)
            inputs = replace(
                text,
                per_token={name: tensor[own] for name, tensor in per_token.items()},
                positions=positions[own],
                is_token=text.is_token[own],
                adapt=partial(_with_sparse, self.arguments.get(SPARSE)),
            )
            inputs.spans, inputs.without_spans = self._spans(masks, row)
            inputs.marked = {
                "input_ids": _marks(inputs, text.per_token.get("input_ids"), row, is_plain)
            }
            rows.append(inputs)
        return rows

    def _per_token(self) -> dict[str, torch.Tensor]:
        found, known = {}, {*PLACES, *PASSED_ON, *FIXED, *HANDED_DOWN, SPARSE, "return_dict"}
        for name, value in self.arguments.items():
            if value is None or name in known or (name == "logits_to_keep" and value == 0):
                continue
            if not isinstance(value, torch.Tensor) or value.shape[:2] != self.text.is_token.shape:
                raise ArgumentError(
                    f"SinkwellCache: this model gives its layers {name}, which is not handled."
                )
            found[name] = value
        if (cells := found.get(SPARSE_CELLS)) is not None:
            found[SPARSE_CELLS] = cells.flatten().cumsum(0).view_as(cells) * cells
        return found

    def _positions(self) -> Positions:
        ids, own = self.arguments.get("position_ids"), self.text.positions
        if ids is None and self.offsets is not None and "input_ids" in self.text.per_token:
            raise ArgumentError(
                "SinkwellCache: the model has made no positions for the images. Give their grids "
                "and mm_token_type_ids, or else position_ids."
            )
        if ids is None or self.offsets is None:
            return own
        return on_axes(on_host(ids) + self.offsets[:, None], own.in_text, self.text.is_token)

    def _is_plain(self) -> torch.Tensor:
        """Where a token has the embedding of its id."""
        ids, merged = self.text.per_token.get("input_ids"), self.arguments["inputs_embeds"]
        if ids is None:
            return torch.zeros_like(self.text.is_token)
        return on_host((self.embed(ids).to(merged.device) == merged).all(2))

    def _masks(self) -> list[Mask | None]:
        """Each layer's, if the model has made it outside its layers."""
        given, count = self.arguments.get("attention_mask"), len(self.runner.layers)
        names = [given] * count
        if isinstance(given, Mapping):
            names = list(map(given.get, self.runner.config.layer_types))
        masks = list(map(mask_named_by, names))
        for name, mask in zip(names, masks, strict=True):
            if mask is None and name is not None and name.ndim != 2:
                raise ArgumentError("SinkwellCache: this model makes a mask of its own for images.")
        return masks

    def _spans(self, masks: list[Mask | None], row: int) -> tuple[list[range], frozenset[int]]:
        found = {mask: _spans_in(mask, row, self.text.is_token[row]) for mask in set(masks)}
        spans = max(found.values(), key=len)
        for mask, layer in dict(zip(masks, self.runner.profile.layers, strict=False)).items():
            reach = (layer and layer.window) or torch.inf
            if (
                mask
                and found[mask]
                and (
                    found[mask] != spans
                    or any(
                        bool(mask.sees(span[-1], span[0], row)) != (len(span) <= reach)
                        for span in spans
                    )
                )
            ):
                raise ArgumentError("SinkwellCache: this model's mask for images is not handled.")
        return spans, frozenset(i for i, mask in enumerate(masks) if spans and not found[mask])


def _spans_in(mask: Mask | None, row: int, is_token: torch.Tensor) -> list[range]:
    if mask is None:
        return []
    columns = torch.arange(len(is_token) - 1, device=CPU)
    sees_next = mask.sees(columns, columns + 1, row) & is_token[:-1] & is_token[1:]
    edges = torch.nn.functional.pad(sees_next, (1, 1)).diff().nonzero()[:, 0].tolist()
    return [range(first, last + 1) for first, last in zip(edges[::2], edges[1::2], strict=True)]


def _marks(inputs: Inputs, ids: Any, row: int, is_plain: torch.Tensor) -> torch.Tensor:
    """A token's id, or a digest of all that its keys depend on beside the tokens before it."""

    def digests(numbers: torch.Tensor) -> torch.Tensor:
        return marks_of({"inputs_embeds": numbers[None]})[0]

    embeddings, other = inputs.per_token["inputs_embeds"][0], ~is_plain[row]
    marks = (
        torch.zeros_like(other, dtype=torch.int64)
        if ids is None
        else on_host(ids)[row].long().clone()
    )
    if other.any():
        marks[other] = digests(embeddings[moved(other, embeddings.device)])
        if (axes := inputs.positions.for_model[0]).ndim == 2:
            marks[other] = digests(torch.cat([marks[other, None], axes[other]], 1))
    for span in inputs.spans:
        own = marks[span.start : span.stop]
        own.copy_(digests(torch.stack([own, digests(own[None]).expand_as(own)], 1)))
    return marks[None]


def _with_sparse(features: list[torch.Tensor] | None, tokens: dict[str, Any]) -> dict[str, Any]:
    """`tokens` has each cell's number among the True ones, from 1."""
    if (numbers := tokens.get(SPARSE_CELLS)) is None:
        return tokens
    cells = numbers > 0
    chosen = features and [each[numbers[cells].to(each.device) - 1] for each in features]
    return tokens | {SPARSE_CELLS: cells, SPARSE: chosen}
