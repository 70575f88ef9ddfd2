"""Checks the arguments of a decoder's `forward` before anything is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ... import _torch_gpu
from ..._errors import ArgumentError, DeviceError, shown
from ..._limits import ALLOCATION_ERRORS, reraise
from .._model.layout import check_length
from .._model.transfers import CPU, on_host
from .._text.batch import Batch
from .._text.history import marks_of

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


@dataclass
class Inputs:
    # Each is [rows, columns, ...]. position_ids is among them.
    per_token: dict[str, torch.Tensor]
    # [rows, columns] on the host, False for padding.
    is_token: torch.Tensor
    passed_on: dict[str, Any]
    # How many last columns the output has.
    wanted: int
    last_position: int


def checked_inputs(arguments: dict[str, Any], config: Any, batch: Batch) -> Inputs:
    given = {name: value for name, value in arguments.items() if value is not None}
    # `generate` gives a model with towers what they have made, even if that is nothing.
    if isinstance(made := given.get("mm_encoder_outputs"), Mapping) and not any(made.values()):
        del given["mm_encoder_outputs"]
    # Gemma 4's head leaves it to the decoder to cut the columns.
    if isinstance(given.get("logits_to_keep"), int) and (kept := given.pop("logits_to_keep")) > 0:
        given[WANTED] = kept
    _check_options(given, config)
    per_token = _per_token("SinkwellCache", given, config.model_type)
    shape = _shape(per_token)
    lengths = batch.lengths(shape[0])
    try:
        is_token = _is_token(given.get("attention_mask"), shape, batch.columns, lengths)
        positions = _positions(batch, lengths, is_token)
    except ALLOCATION_ERRORS as error:
        reraise(f"an input of shape {list(shape)}", error)
    if "position_ids" in given:
        _check_positions(given["position_ids"], positions, is_token)
    if "cache_position" in given:
        _check_columns(given["cache_position"], batch.columns, shape[1])
    last_position = int(positions.max())
    check_length(config, last_position + 1, "Shorten it")
    passed_on = {name: given[name] for name in PASSED_ON if name in given}
    wanted = min(given.get(WANTED, shape[1]), shape[1])
    return Inputs(
        {**per_token, "position_ids": positions}, is_token, passed_on, wanted, last_position
    )


def checked_text(
    call: str, arguments: dict[str, Any], model_type: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """The marks of a whole text, and where it is not padding."""
    given = {name: value for name, value in arguments.items() if value is not None}
    per_token = _per_token(call, given, model_type)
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


def _per_token(call: str, given: dict[str, Any], model_type: str) -> dict[str, torch.Tensor]:
    """Also brings to the host, in `given`, what is read there."""
    for name in given.keys() & {*PER_TOKEN, *PLACES}:
        tensor = _tensor(call, name, given[name])
        given[name] = on_host(tensor) if name in READ_ON_HOST else tensor
    per_token = {name: given[name] for name in PER_TOKEN if name in given}
    # GPT-2 embeds a token's type. Other models mark with it the tokens of an image.
    has_marks = "token_type_ids" in per_token and model_type != "gpt2"
    if has_marks and per_token.pop("token_type_ids").any():
        raise ArgumentError(f"{call}: token_type_ids must be 0. Only text is handled.")
    return per_token


def _axes(name: str) -> int:
    return 3 if name == "inputs_embeds" else 2


def _check_options(given: dict[str, Any], config: Any) -> None:
    known = {*PER_TOKEN, *PASSED_ON, *FIXED, *PLACES, WANTED}
    for name in sorted(given.keys() - known - set(HANDED_DOWN)):
        raise ArgumentError(f"SinkwellCache: the argument {name} is not handled. Leave it out.")
    for name, needed in FIXED.items():
        # A config's use_cache only says whether to make a cache when none is passed.
        default = needed if name == "use_cache" else getattr(config, name, needed)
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


def _is_token(mask: Any, shape: tuple[int, int], seen: int, lengths: torch.Tensor) -> torch.Tensor:
    if mask is None:
        return torch.ones(shape, dtype=torch.bool, device=CPU)
    expected = [shape[0], seen + shape[1]]
    if (found := list(mask.shape)) != expected:
        raise ArgumentError(
            f"SinkwellCache: attention_mask is {found}, but must be a padding mask of shape "
            f"{expected}: {seen} columns that the cache has seen, and {shape[1]} new ones. "
            "For another text, call align or reset first."
        )
    is_token: torch.Tensor = mask != 0
    if not torch.equal(is_token[:, :seen].sum(1), lengths):
        raise ArgumentError(
            "SinkwellCache: attention_mask changes the padding of earlier columns. "
            "Tokens cannot be hidden once they are cached."
        )
    return is_token[:, seen:]


def _positions(batch: Batch, lengths: torch.Tensor, is_token: torch.Tensor) -> torch.Tensor:
    if batch.drafts is None:
        return (lengths[:, None] + is_token.cumsum(1) - 1).clamp(min=0)
    positions = batch.drafts.positions
    if is_token.shape != positions.shape or not is_token.all():
        raise ArgumentError(
            f"SinkwellCache: the input is {list(is_token.shape)}, but the open tree needs "
            f"{list(positions.shape)}: a token for each node, and no padding."
        )
    return positions


def _check_positions(given: torch.Tensor, expected: torch.Tensor, is_token: torch.Tensor) -> None:
    rows, columns = expected.shape
    if given.shape not in ((columns,), (1, columns), (rows, columns)):
        raise ArgumentError(
            f"SinkwellCache: position_ids has shape {list(given.shape)}, "
            f"but the input is {[rows, columns]}."
        )
    given = given.expand_as(expected)
    for row, column in ((given != expected) & is_token).nonzero()[:1].tolist():
        raise ArgumentError(
            f"SinkwellCache: position_ids puts a token of row {row} at {int(given[row, column])}, "
            f"but it comes at {int(expected[row, column])}. Each input must continue the cached "
            "text by at least one token, padded on the left only. "
            "For another text, call align or reset first."
        )


def _check_columns(given: torch.Tensor, seen: int, columns: int) -> None:
    expected = torch.arange(seen, seen + columns, device=CPU)
    if given.shape != (columns,) or (given != expected).any():
        raise ArgumentError(
            f"SinkwellCache: cache_position is {shown(given)}, but must count from {seen} to "
            f"{seen + columns - 1}: the input's columns, after those that the cache has seen."
        )
