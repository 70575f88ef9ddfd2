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
from typing import Any

import torch

from .._errors import StateError
from ._attention import NAME
from ._families import without_head
from ._phi3 import CacheKeeper
from ._reminder import streamed
from ._rotary import hook_rotary

# transformers has called the argument both.
CACHE_ARGUMENTS = ("cache", "past_key_values")

# Reentrant, because the collector may finalise a cache at any point.
_lock = threading.Condition(threading.RLock())


def cache_argument(module: torch.nn.Module) -> str:
    """The name that the installed release prefers."""
    parameters = inspect.signature(module.forward).parameters
    return next(name for name in CACHE_ARGUMENTS if name in parameters)


class Guest(ABC):
    """A cache that runs the decoder itself."""

    @abstractmethod
    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """`forward` is the decoder's own."""

    @abstractmethod
    def _prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the model with its head is to be called with, in place of these keywords."""


def _let_guest_prepare(model: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for name in CACHE_ARGUMENTS:
        if isinstance(kwargs.get(name), Guest):
            return args, kwargs[name]._prepare(kwargs)
    return None


def attach(model: Any, guest: Guest) -> None:
    """Takes the model's decoder over until its last guest is collected."""
    decoder = without_head(model)
    with _lock:
        takeover = decoder.__dict__.get("_sinkwell_takeover") or Takeover(decoder)
        takeover.admit(model)
    weakref.finalize(guest, takeover.dismiss)


class Takeover:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._guests = 0
        # The thread of each call that is running.
        self._running: list[int] = []
        self._chosen: str | None = None
        self._own_attention = None
        self._was_patched = "forward" in decoder.__dict__
        self.__wrapped__ = decoder.forward
        self._parameters = list(inspect.signature(decoder.forward).parameters)
        self._config = decoder.config.get_text_config(decoder=True)
        self._hooks: list[Any] = hook_rotary(decoder)
        decoder.forward = decoder._sinkwell_takeover = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(self._parameters, args, strict=False), **kwargs)
        for name in CACHE_ARGUMENTS:
            if isinstance(arguments.get(name), Guest):
                guest = arguments.pop(name)
                with self.attention(NAME):
                    return guest._run(self._decoder, self.__wrapped__, arguments)
        streamed.set(False)
        with self.attention(None):
            return self.__wrapped__(*args, **kwargs)

    def admit(self, model: Any) -> None:
        self._guests += 1
        has_head = model is not self._decoder
        if has_head and _let_guest_prepare not in model._forward_pre_hooks.values():
            self._hooks.append(
                model.register_forward_pre_hook(_let_guest_prepare, with_kwargs=True)
            )
            if self._config.model_type == "phi3" and model.can_generate():
                self._hooks.append(CacheKeeper(model, Guest))

    def dismiss(self) -> None:
        with _lock:
            self._guests -= 1
            # If someone has wrapped this in turn, it stays, and passes calls through.
            if self._guests > 0 or self._decoder.forward is not self:
                return
            del self._decoder.forward, self._decoder._sinkwell_takeover
            if self._was_patched:
                self._decoder.forward = self.__wrapped__
            for hook in self._hooks:
                hook.remove()

    @contextmanager
    def attention(self, name: str | None) -> Iterator[None]:
        """Holds the model on the attention of this name, or on its own.

        The choice lives in the config, which threads share. So calls that need the same attention
        run together, and the others wait.
        """
        config, thread = self._config, threading.get_ident()
        with _lock:
            if thread in self._running and self._chosen != name:
                raise StateError(
                    "A call of this model is made inside another, and only one of them has a "
                    "SinkwellCache. Make the calls one after the other."
                )
            _lock.wait_for(lambda: not self._running or self._chosen == name)
            if not self._running:
                self._own_attention, self._chosen = config._attn_implementation, name
            self._running.append(thread)
        try:
            if name:
                config._attn_implementation = name
            yield
        finally:
            with _lock:
                self._running.remove(thread)
                if not self._running and name:
                    config._attn_implementation = self._own_attention
                _lock.notify_all()
