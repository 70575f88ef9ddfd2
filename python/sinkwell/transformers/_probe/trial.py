"""Compares a decoder on sinkwell with its own eager attention, on two short texts.

The texts are out of step, and are read in turns: a chunk, single tokens, and a chunk that goes on
past any narrow window. So whatever the model keeps outside the cache shows too.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from transformers import DynamicCache, EncoderDecoderCache

from ..._errors import ArgumentError
from .._chunks.inputs import checked_inputs
from .._chunks.runner import Runner
from .._context import with_attention
from .._model.layout import rotating
from .._model.parts import cache_argument, context_length, parameters_of, text_config, text_stack
from .._model.profile import Profile
from .._model.transfers import CPU
from .._model.weights import weights_of
from .._text.batch import Batch
from .._text.choice import new_pool
from .twin import Twin, is_altered

CUTS = (6, 7, 8)
TOKENS = 14
# By how many columns the second text lags.
LAG = 2
# A wider window is known from its mask alone, since to pass it would take too long.
WIDEST_WINDOW = 64
ENCODER_TOKENS = 3
# Relative error of a token's hidden state, which rounding alone stays well below.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
COARSEST = 0.4


def confirmed(twin: Twin, profile: Profile, *, has_encoder: bool) -> Profile:
    """The profile, less what the trial shows to be untrue of the model."""
    trial = _Trial(twin, profile, has_encoder)
    profile, errors = replace(profile, output_class=trial.output_class), []
    for claim in _claims(profile):
        errors.append(trial.error(claim))
        if errors[-1] <= trial.tolerance:
            return claim
    if trial.stock_error() <= trial.tolerance:
        raise ArgumentError(
            f"On a trial text, its hidden states differ by {min(errors):.1%} from those of eager "
            "attention."
        )
    # A user may mean to treat the last token of each input apart, as steering does.
    if is_altered(twin.decoder) and not profile.recurrent:
        trial.expect_stock_pieces()
        for claim in _claims(profile):
            if trial.error(claim) <= trial.tolerance:
                return claim
    raise ArgumentError(
        "Even with transformers' own cache, it gives other results for a text in pieces than for "
        "the whole."
    )


def _claims(profile: Profile) -> Iterator[Profile]:
    for obstacle in dict.fromkeys([profile.obstacle, profile.obstacle or "fails a trial of that"]):
        claim = replace(profile, obstacle=obstacle)
        if profile.packs:
            yield claim
        yield replace(claim, packs=False)
    yield replace(claim, packs=False, counts_otherwise=True)


class _Trial:
    def __init__(self, twin: Twin, profile: Profile, has_encoder: bool) -> None:
        self._twin, decoder = twin, twin.decoder
        config = text_config(decoder.config)
        placement = Runner(decoder, profile, list(profile.layers)).placement
        reaches = (layer.window or layer.chunk or 0 for layer in profile.layers if layer)
        tokens = max(TOKENS, *(reach + 4 for reach in reaches if reach <= WIDEST_WINDOW), 0)
        tokens = min(tokens, context_length(config) or tokens)
        generator = torch.Generator(CPU).manual_seed(0)
        bounds = config.vocab_size // 8, config.vocab_size // 2
        ids = torch.randint(*bounds, (2, tokens), generator=generator, device=CPU)
        self._ids = ids.to(placement.entry)
        self._encoded: dict[str, Any] = {}
        if has_encoder and "encoder_hidden_states" in parameters_of(decoder):
            width = getattr(config, "cross_attention_hidden_size", None) or config.hidden_size
            states = torch.randn(2, ENCODER_TOKENS, width, generator=generator, device=CPU)
            self._encoded["encoder_hidden_states"] = states.to(placement.entry, decoder.dtype)
        output = self._eager(self._ids, use_cache=False)
        self.output_class, expected = type(output), output.last_hidden_state
        self._expected = torch.cat([expected[0], expected[1, :-LAG]]).float()
        is_quantised = _is_quantised(decoder)
        self._precision = torch.bfloat16 if is_quantised else _precision(decoder, placement.entry)
        self.tolerance = TOLERANCES[self._precision]
        # Activations that are quantised with one scale for all tokens depend on the chunk.
        if is_quantised:
            self.tolerance = min(max(self.tolerance, 2 * self.stock_error()), COARSEST)

    def error(self, claim: Profile) -> float:
        decoder, layers = self._twin.decoder, list(claim.layers)
        if claim.obstacle is None:
            layers = list(map(rotating, layers, claim.ropes))
        runner, tokens = Runner(decoder, claim, layers), self._ids.shape[1]
        limits = {"max_forward": tokens, "rewind": 0, "max_bytes": None}
        batch = Batch(new_pool(None, layers, runner.placement.layers, **limits), claim.packs)
        ids = torch.stack([self._ids[0], self._ids[1].roll(LAG)])
        mask = torch.arange(tokens, device=CPU) >= torch.tensor([[0], [LAG]], device=CPU)
        found = []
        for piece in _pieces(ids):
            call = {"input_ids": piece, "attention_mask": mask[:, : batch.columns + piece.shape[1]]}
            inputs = checked_inputs(call | self._encoded, runner.intake, batch)
            found.append(runner.run(self._twin.forward, inputs, batch).last_hidden_state)
        states = torch.cat(found, 1)
        return self._error_of(states[0], states[1, LAG:])

    def stock_error(self) -> float:
        states = self._stock_pieces()
        return self._error_of(states[0], states[1, :-LAG])

    def expect_stock_pieces(self) -> None:
        """Only the first text is cut at the same places."""
        self._expected = self._stock_pieces()[0].float()

    def _stock_pieces(self) -> torch.Tensor:
        decoder = self._twin.decoder
        cache: Any = DynamicCache(config=text_config(decoder.config))
        cache = EncoderDecoderCache(cache, DynamicCache()) if self._encoded else cache
        call = {cache_argument(decoder): cache, "use_cache": True}
        outputs = (self._eager(piece, **call) for piece in _pieces(self._ids))
        return torch.cat([output.last_hidden_state for output in outputs], 1)

    def _eager(self, ids: torch.Tensor, **call: Any) -> Any:
        run = partial(self._twin.forward, input_ids=ids, return_dict=True, **self._encoded, **call)
        return with_attention(text_stack(self._twin.decoder).config, "eager", run)

    def _error_of(self, *texts: torch.Tensor) -> float:
        errors = (torch.cat(texts)[: len(self._expected)] - self._expected).norm(dim=-1)
        errors = (errors / self._expected.norm(dim=-1).clamp(min=1e-30)).cpu()
        # In half precision, rounding may send a few tokens to another expert.
        return float(errors.max() if self._precision == torch.float32 else errors.quantile(0.75))


def _pieces(ids: torch.Tensor) -> list[torch.Tensor]:
    return [piece for piece in ids.tensor_split(CUTS, 1) if piece.numel()]


def _is_quantised(decoder: Any) -> bool:
    weights = weights_of(decoder)
    plain = (torch.nn.Parameter, torch.Tensor)
    return any(map(callable, weights.stored)) or any(
        isinstance(each, torch.Tensor) and (type(each) not in plain or each.itemsize == 1)
        for each in weights.base
    )


def _precision(decoder: Any, device: torch.device) -> torch.dtype:
    """The type that rounds as coarsely as the model does."""
    if torch.is_autocast_enabled(device.type):
        return torch.bfloat16
    # float16 has as many digits as the TF32 that a GPU may multiply in.
    is_rough = device != CPU or torch.get_float32_matmul_precision() != "highest"
    return torch.float16 if decoder.dtype == torch.float32 and is_rough else decoder.dtype
