"""Learns each decoder once, and again when it has become another."""

import weakref
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from ..._errors import ArgumentError, DeviceError, Error, shown
from ..._interrupts import ending_with
from .._chunks.runner import Runner
from .._context import within
from .._model.config import own_layers
from .._model.function import function_of
from .._model.layout import decoder_of, plan_layers
from .._model.parts import text_stack, without_head
from .._model.placement import Placement, placement_of
from .._model.profile import Profile
from .._model.rope import rotaries_of
from .._takeover import Lease, uncompiled
from .._text.choice import is_split, require_pools
from .survey import survey
from .trial import confirmed
from .twin import twin_of

# How many sets of options a decoder's plans are kept for.
MOST_PLANS = 16
BY_NAME = ' With a cache of its own, attn_implementation="sinkwell" may serve it.'


@dataclass
class _Lesson:
    profile: Profile
    # What it was learned from: what can be told at once, the kinds of module, and the weights.
    outline: list[object]
    kinds: list[type]
    weights: str
    # Where the model was when that was last looked into.
    placement: Placement
    plans: dict[str, Runner] = field(default_factory=dict)


_lessons: "weakref.WeakKeyDictionary[Any, _Lesson]" = weakref.WeakKeyDictionary()


def profile_of(model: Any) -> Profile:
    return _lesson(model, thorough=True).profile


def quick_plan(model: Any, policy: dict[str, Any]) -> Runner:
    """Takes a model for unchanged if its settings and its embedding are."""
    lesson, key = _lesson(model, thorough=False), " ".join(map(shown, policy.values()))
    if (plan := lesson.plans.get(key)) is None:
        plan = _planned(without_head(model), lesson.profile, policy, lesson.placement)
        lesson.plans = dict([*lesson.plans.items(), (key, plan)][-MOST_PLANS:])
    return plan


def thorough_plan(model: Any, policy: dict[str, Any]) -> Runner:
    """Weights can bear on the rotation: a norm after it, for one, changes it unless it is even."""
    decoder, lesson = without_head(model), _lesson(model, thorough=True)
    plan = _planned(decoder, lesson.profile, policy)
    if plan.rotates and lesson.weights != _weights(decoder):
        _lessons[decoder] = lesson = _learned(model)
        plan = _planned(decoder, lesson.profile, policy)
    if plan.placement != lesson.placement:
        vars(lesson).update(placement=plan.placement, plans={})
    return plan


def _planned(
    decoder: Any, profile: Profile, policy: dict[str, Any], placement: Placement | None = None
) -> Runner:
    return Runner(decoder, profile, plan_layers(decoder, profile, **policy), placement)


def _lesson(model: Any, *, thorough: bool) -> _Lesson:
    decoder = decoder_of(model)
    lesson = _lessons.get(decoder)
    is_stale = lesson is None or lesson.outline != _outline(decoder)
    if lesson is None or is_stale or (thorough and lesson.kinds != _kinds(decoder)):
        _lessons[decoder] = lesson = _learned(model)
    return lesson


def _outline(decoder: Any) -> list[object]:
    """A setting that cannot be compared, such as a user's own object, stands as its type."""
    weight = next(decoder.parameters())
    settings = vars(text_stack(decoder).config)
    plain = (int, float, str, list, tuple, dict)
    return [
        (weight.dtype, weight.device),
        {
            name: repr(value) if isinstance(value, plain) else type(value)
            for name, value in settings.items()
            if not name.startswith(("_attn", "output_")) and name != "use_cache"
        },
    ]


def _kinds(decoder: Any) -> list[type]:
    rotaries_of(decoder, anew=True)
    return list(map(type, decoder.modules()))


def _weights(decoder: Any) -> str:
    function = function_of(decoder, glance=True)
    return f"{function.weights} {function.computed}"


@uncompiled
def _learned(model: Any) -> _Lesson:
    decoder = without_head(model)
    require_pools(decoder)
    kinds = _kinds(decoder)
    restore = partial(_restore, torch.is_grad_enabled(), torch.get_rng_state())
    try:
        profile = ending_with(restore, partial(within, None, partial(_probed, model)))
    except DeviceError:
        raise
    except Exception as cause:  # the model's own code may fail in any way
        reason = f"Its own code failed in the probe: {cause!r}."
        if isinstance(cause, Error):
            reason = str(cause).removeprefix("SinkwellCache: ")
            reason = reason[0].upper() + reason[1:]
        raise ArgumentError(
            f"SinkwellCache: this {decoder.config.model_type} cannot use this cache. "
            f"{reason}{BY_NAME if type(text_stack(decoder))._can_set_attn_implementation() else ''}"
        ) from (None if isinstance(cause, Error) else cause)
    placement = placement_of(decoder, len(profile.layers))
    return _Lesson(profile, _outline(decoder), kinds, _weights(decoder), placement)


def _probed(model: Any) -> Profile:
    torch.set_grad_enabled(False)
    lease = Lease(without_head(model))  # for the hooks on the model's own rotary embedding
    config = lease.decoder.config
    has_encoder = model.config.is_encoder_decoder or getattr(config, "add_cross_attention", False)

    def probe(*, with_hooks: bool) -> Profile:
        twin = twin_of(lease.decoder, lease.own_forward, with_hooks=with_hooks)
        return confirmed(twin, survey(twin), has_encoder=has_encoder)

    try:
        profile = probe(with_hooks=False)
    except Error:
        raise
    except Exception:  # It may not run without them, if they cast or move its tensors.
        profile = probe(with_hooks=True)
    return _of_all_ranks(lease.decoder, profile) if is_split(lease.decoder) else profile


def _restore(has_grad: bool, random_state: torch.Tensor) -> None:
    torch.set_grad_enabled(has_grad)
    torch.set_rng_state(random_state)


def _of_all_ranks(decoder: Any, own: Profile) -> Profile:
    """This rank has only the first layers. In each type that can be split, all rotate alike."""
    layers = tuple(own_layers(decoder.config, "f32"))
    return replace(own, layers=layers, ropes=own.ropes[:1] * len(layers))
