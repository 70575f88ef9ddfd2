"""Checks the arguments of a decoder's `forward` before anything is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from ... import _torch_gpu
from ..._errors import ArgumentError, DeviceError
from ..._limits import ALLOCATION_ERRORS, reraise
from .._model.transfers import CPU, on_host
from .._text.batch import Batch
from .._text.history import marks_of
from .cross import ENCODED, Encoded, checked_encoded
from .intake import Intake
from .positions import Positions, checked_mask, checked_positions

# Arguments with an entry for each token.
PER_TOKEN = ("input_ids", "inputs_embeds", "token_type_ids")
# Arguments that go to each chunk as they are.
PASSED_ON = ("output_hidden_states", "output_router_logits", "num_items_in_batch")
# Arguments that say where the tokens are, and are only checked.
PLACES = ("attention_mask", "position_ids", "cache_position")
# Arguments whose numbers the host has to know before a step. To read one from a GPU is to wait.
READ_ON_HOST = (*PLACES, "token_type_ids")
# Arguments of a head or of `generate`, which those hand down to no effect.
HANDED_DOWN = ("labels", "tokenizer", "assistant_tokenizer")
# Arguments that are honoured at one value only.
FIXED = {"use_cache": True, "is_causal": True, "output_attentions": False}
# How the model with its head tells the decoder that only so many last columns are wanted.
WANTED = "sinkwell_columns_wanted"
OF_TEXT = {*PER_TOKEN, *PASSED_ON, *FIXED, *PLACES, *HANDED_DOWN, WANTED}


@dataclass
class Inputs:
    # Each is [rows, columns, ...].
    per_token: dict[str, torch.Tensor]
    # Those of them, or others, from which the tokens' marks are made.
    marked: dict[str, torch.Tensor]
    positions: Positions
    # [rows, columns] on the host, False for padding.
    is_token: torch.Tensor
    passed_on: dict[str, Any]
    # How many last columns the output has.
    wanted: int
    last_position: int
    # Whether the model is to make its `position_ids` itself.
    counts_itself: bool = False
    encoded: Encoded | None = None
    # For an input of one row: the columns that see each other, and the layers where they do not.
    spans: list[range] = field(default_factory=list)
    without_spans: frozenset[int] = frozenset()
    # Gives a chunk's arguments the form that the model takes.
    adapt: Callable[[dict[str, Any]], dict[str, Any]] = dict

    def complete(self, tokens: dict[str, Any]) -> dict[str, Any]:
        """A chunk's arguments, from its part of `per_token` and of the positions."""
        arguments = self.adapt(tokens) | self.passed_on
        if self.counts_itself:
            del arguments["position_ids"]
        elif arguments["position_ids"].ndim == 3:
            arguments["position_ids"] = arguments["position_ids"].permute(2, 0, 1)
        return arguments


def checked_inputs(arguments: dict[str, Any], intake: Intake, batch: Batch) -> Inputs:
    given = {name: value for name, value in arguments.items() if value is not None}
    # Gemma 4's head leaves it to the decoder to cut the columns.
    if isinstance(given.get("logits_to_keep"), int) and (kept := given.pop("logits_to_keep")) > 0:
        given[WANTED] = kept
    _check_options(given, intake)
    per_token = _per_token("SinkwellCache", given, intake.embeds_types)
    shape = _shape(per_token)
    lengths = batch.lengths(shape[0])
    try:
        is_token = checked_mask(given.get("attention_mask"), shape, batch.columns, lengths)
        positions = checked_positions(given, batch, lengths, is_token)
    except ALLOCATION_ERRORS as error:
        reraise(f"an input of shape {list(shape)}", error)
    check_axes(positions, is_token, intake)
    last_position = int(positions.in_text.max())
    intake.profile.check_length(last_position + 1, "Shorten it")
    return Inputs(
        per_token,
        per_token,
        positions,
        is_token,
        {name: given[name] for name in PASSED_ON if name in given},
        min(given.get(WANTED, shape[1]), shape[1]),
        last_position,
        intake.profile.counts_otherwise and "position_ids" not in given,
        checked_encoded(given, shape[0], batch),
    )


def check_axes(positions: Positions, is_token: torch.Tensor, intake: Intake) -> None:
    if positions.for_model.ndim == 2:
        return
    if not intake.takes_axes:
        raise ArgumentError(
            "SinkwellCache: position_ids has shape [axes, rows, tokens], but the model has no axes."
        )
    if intake.rotates and (positions.for_model != positions.in_text[..., None])[is_token].any():
        raise ArgumentError(
            "SinkwellCache: an image has positions on several axes here, which streaming positions "
            "cannot follow. Make the cache with streaming=False, or without a window."
        )


def checked_text(
    call: str, arguments: dict[str, Any], embeds_types: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The marks of a whole text, and where it is not padding."""
    given = {name: value for name, value in arguments.items() if value is not None}
    per_token = _per_token(call, given, embeds_types)
    name = "inputs_embeds" if "inputs_embeds" in per_token else "input_ids"
    shape = _tensor(call, name, given.get(name)).shape[:2]
    for name, tensor in given.items():
        if tensor.ndim != _axes(name) or tensor.shape[:2] != shape:
            raise ArgumentError(
                f"{call}: {name} is {list(tensor.shape)}, but must be a tensor of [batch, tokens] "
                "that covers the whole text."
            )
    try:
        mask = given.get("attention_mask")
        is_token = torch.ones(shape, dtype=torch.bool, device=CPU) if mask is None else mask != 0
        return marks_of(per_token), is_token
    except ALLOCATION_ERRORS as error:
        reraise(f"a text of shape {list(shape)}", error)


def wants_every_column(arguments: dict[str, Any], config: Any) -> bool:
    """Whether the call returns something for each token, whatever its `logits_to_keep`."""
    names = ("output_hidden_states", "output_router_logits")
    chosen = (arguments.get(name) for name in names)
    defaults = (getattr(config, name, False) for name in names)
    return any(own if own is not None else by for own, by in zip(chosen, defaults, strict=True))


def _tensor(call: str, name: str, value: object) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise ArgumentError(
            f"{call}: {name} is {type(value).__name__}, but must be a tensor. "
            'A tokenizer gives those with return_tensors="pt".'
        )
    if name in ("input_ids", "token_type_ids") and value.dtype not in (torch.int32, torch.int64):
        raise ArgumentError(f"{call}: {name} is {value.dtype}, but must be int32 or int64.")
    if not (value.is_cpu or _torch_gpu.holds(value)):
        raise DeviceError(f"{call}: {name} is on {value.device}. Move it to the model's device.")
    return value


def _per_token(call: str, given: dict[str, Any], embeds_types: bool) -> dict[str, torch.Tensor]:
    """Also brings to the host, in `given`, what is read there."""
    for name in given.keys() & {*PER_TOKEN, *PLACES}:
        tensor = _tensor(call, name, given[name])
        given[name] = on_host(tensor) if name in READ_ON_HOST else tensor
    per_token = {name: given[name] for name in PER_TOKEN if name in given}
    has_marks = "token_type_ids" in per_token and not embeds_types
    if has_marks and per_token.pop("token_type_ids").any():
        raise ArgumentError(
            f"{call}: token_type_ids marks an image, but only text is handled here."
        )
    return per_token


def _axes(name: str) -> int:
    return 3 if name == "inputs_embeds" else 2


def _check_options(given: dict[str, Any], intake: Intake) -> None:
    crosses = ENCODED if ENCODED[0] in intake.parameters else ()
    for name in sorted(given.keys() - OF_TEXT - set(crosses)):
        raise ArgumentError(f"SinkwellCache: the argument {name} is not handled. Leave it out.")
    for name, needed in FIXED.items():
        # A config's use_cache only says whether to make a cache when none is passed.
        default = needed if name == "use_cache" else getattr(intake.config, name, needed)
        if bool(given.get(name, default)) != needed:
            raise ArgumentError(
                f"SinkwellCache: {name}={not needed} is not handled. Pass {name}={needed}."
            )


def _shape(per_token: dict[str, torch.Tensor]) -> tuple[int, int]:
    if ("input_ids" in per_token) == ("inputs_embeds" in per_token):
        raise ArgumentError("SinkwellCache: give exactly one of input_ids and inputs_embeds.")
    shape = next(iter(per_token.values())).shape[:2]
    for name, tensor in per_token.items():
        if tensor.ndim != _axes(name) or tensor.shape[:2] != shape or 0 in shape:
            raise ArgumentError(
                f"SinkwellCache: {name} has shape {list(tensor.shape)}, but must start with "
                "[batch, tokens] and not be empty."
            )
    return shape[0], shape[1]
