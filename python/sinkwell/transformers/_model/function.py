"""What a model computes at one moment. Keys serve only the function that made them."""

import hashlib
import json
import weakref
from dataclasses import dataclass, field
from typing import Any

from .glance import Glance
from .parts import text_config
from .weights import digest_of, weights_of

# Settings that change no key or value, beside those whose names tell.
INERT = (
    *("architectures", "dtype", "return_dict", "transformers_version", "use_cache"),
    *("id2label", "label2id", "problem_type"),
)


@dataclass(frozen=True)
class Function:
    config: dict[str, Any]
    # Digests of the base model's weights, and of the active adapters with their scales.
    weights: str
    adapters: str
    # For messages. An adapter is the same under any name.
    adapter_names: list[str]
    # A digest of a checkpoint's other tensors. Files of release 0.1.0 have none.
    buffers: str | None = None
    # Tells of changes that the samples miss, but means nothing in another process or copy.
    live: str | None = None
    call_options: dict[str, Any] = field(default_factory=dict)
    # A digest of the buffers that no checkpoint has, such as RoPE's frequencies.
    computed: str | None = None

    def difference(self, now: "Function") -> str | None:
        """How the function that made some keys differs from the present one, if it does."""
        if now is self:
            return None
        # A setting that only one release of transformers has is no difference.
        for name, own in now.config.items():
            if (then := self.config.get(name, own)) != own:
                return f"its {name} is {then!r}, and this one's {own!r}"
        if self.adapters != now.adapters:
            if self.adapter_names == now.adapter_names:
                return f"the weights or the scale of {self._adapters()} differ"
            return f"it ran with {self._adapters()}, and this one runs with {now._adapters()}"
        if self.weights != now.weights or self.buffers not in (None, now.buffers):
            return "the weights differ"
        if self.live not in (None, now.live):
            return "the weights differ in a few numbers, have moved, or only one had dropout"
        return None

    @property
    def key(self) -> str:
        """Equal for two functions only if they have no difference."""
        facts = [self.config, self.weights, self.adapters, self.buffers, self.live]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def _adapters(self) -> str:
        names = " and ".join(map(repr, self.adapter_names))
        return f"the adapter {names}" if names else "no adapter"


# For each decoder, its latest function and a glance at its weights from that time.
_latest: "weakref.WeakKeyDictionary[Any, tuple[Glance, Function]]" = weakref.WeakKeyDictionary()
# The decoders whose owner has promised not to change them, so that a glance always suffices.
fixed: "weakref.WeakSet[Any]" = weakref.WeakSet()


def function_of(decoder: Any, *, glance: bool = False) -> Function:
    """With `glance`, the weights are sampled anew only if a glance at them shows a change."""
    latest = _latest.get(decoder)
    if latest and (glance or decoder in fixed) and latest[0].is_current(decoder):
        return latest[1]
    weights = weights_of(decoder)
    uses = [use[1:] for use in weights.uses], weights.call_options.get("alora_offsets")
    function = Function(
        _settings(decoder.config),
        digest_of(weights.base),
        digest_of(weights.of_adapters, repr(uses).encode()),
        list(dict.fromkeys(use[0] for use in weights.uses)),
        digest_of(weights.stored),
        digest_of(weights.computed, repr([weights.identities(), weights.has_dropout]).encode()),
        weights.call_options,
        digest_of(weights.computed),
    )
    if latest and function == latest[1]:
        function = latest[1]  # which `difference` knows at once
    _latest[decoder] = Glance(decoder), function
    return function


def _settings(config: Any) -> dict[str, Any]:
    config = text_config(config)
    # As `to_json_string` has them, which fails on any object that a user has put there.
    plain = config._encode_special_floats(config.to_dict())
    every = json.loads(json.dumps(plain, default=lambda value: type(value).__name__))
    return {
        name: value
        for name, value in every.items()
        if not (name in INERT or name.startswith(("_", "output_")) or name.endswith("_token_id"))
    }
