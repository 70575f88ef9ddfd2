"""Stands in for a decoder's `forward` for as long as the model has a SinkwellCache.

Layer 0 is handed the whole prompt, so only code around the decoder can chunk it and hold the step.
Calls with any other cache go straight through.
"""

import inspect
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ._attention import NAME, open_chunk
from ._reminder import streamed

# transformers has called the argument both.
CACHE_ARGUMENTS = ("cache", "past_key_values")

# Reentrant, because the collector may finalise a cache at any point.
_lock = threading.RLock()


def cache_argument(module: torch.nn.Module) -> str:
    """The name that the installed release prefers."""
    parameters = inspect.signature(module.forward).parameters
    return next(name for name in CACHE_ARGUMENTS if name in parameters)


class Guest(ABC):
    """A cache that runs the decoder itself."""

    @abstractmethod
    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """`forward` is the decoder's own, with this cache bound to it."""


def attach(decoder: Any, guest: Guest) -> None:
    """Takes the decoder over until its last guest is collected."""
    with _lock:
        takeover = decoder.__dict__.get("_sinkwell_takeover") or Takeover(decoder)
        takeover.admit()
    weakref.finalize(guest, takeover.dismiss)


def _keep_unrotated(module: object, inputs: object, angles: Any) -> Any:
    """Makes the model's RoPE the identity while sinkwell does the rotating."""
    chunk = open_chunk.get()
    if chunk is None or not chunk.rotates:
        return None
    cos, sin = angles
    return torch.ones_like(cos), torch.zeros_like(sin)


class Takeover:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._guests = 0
        self._running = 0
        self._own_attention = None
        self._was_patched = "forward" in decoder.__dict__
        self.__wrapped__ = decoder.forward
        self._parameters = list(inspect.signature(decoder.forward).parameters)
        self._cache_argument = cache_argument(decoder)
        rotary = getattr(decoder, "rotary_emb", None)
        self._hook = rotary and rotary.register_forward_hook(_keep_unrotated)
        decoder.forward = decoder._sinkwell_takeover = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(self._parameters, args, strict=False), **kwargs)
        for name in CACHE_ARGUMENTS:
            if isinstance(arguments.get(name), Guest):
                guest = arguments.pop(name)
                with self._sinkwell_attention():
                    forward = partial(self.__wrapped__, **{self._cache_argument: guest})
                    return guest._run(self._decoder, forward, arguments)
        streamed.set(False)
        return self.__wrapped__(*args, **kwargs)

    def admit(self) -> None:
        self._guests += 1

    def dismiss(self) -> None:
        with _lock:
            self._guests -= 1
            # If someone has wrapped this in turn, it stays, and passes calls through.
            if self._guests > 0 or self._decoder.forward is not self:
                return
            del self._decoder.forward, self._decoder._sinkwell_takeover
            if self._was_patched:
                self._decoder.forward = self.__wrapped__
            if self._hook:
                self._hook.remove()

    @contextmanager
    def _sinkwell_attention(self) -> Iterator[None]:
        """Selects sinkwell's attention until the last call that is running ends."""
        config = self._decoder.config
        with _lock:
            if self._running == 0:
                self._own_attention = config._attn_implementation
            self._running += 1
        try:
            config._attn_implementation = NAME
            yield
        finally:
            with _lock:
                self._running -= 1
                if self._running == 0:
                    config._attn_implementation = self._own_attention
