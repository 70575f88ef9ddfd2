"""Stands in for a decoder's `forward` for as long as the model has a SinkwellCache.

Layer 0 is handed the whole prompt, so only code around the decoder can chunk it and hold the step.
Calls with any other cache go straight through. A pickle of a model names its hook by this module.
Once torch.compile has seen it, it stays, so that the next cache finds the same graphs.
"""

import operator
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import torch

from .._interrupts import at_once, locked
from ._context import ChunkCache, seen_chunk, streamed, with_attention, within
from ._model.parts import CACHE_ARGUMENTS, parameters_of, text_stack, without_head
from ._operators import while_tracing
from ._rotary import hook_rotary, remove_hooks, unhook_rotary

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Reentrant, because the collector may finalise a cache at any point.
_lock = threading.RLock()
# By the id of its decoder, which keeps it alive.
_takeovers: "weakref.WeakValueDictionary[int, Takeover]" = weakref.WeakValueDictionary()


def uncompiled(function: _Function) -> _Function:
    """torch.compile leaves it alone, with all that it calls."""
    return cast(_Function, torch.compiler.disable(function))


class Runs(ABC):
    """A cache that runs the decoder itself."""

    @abstractmethod
    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """`forward` is the decoder's own."""

    def _can_trace(self, decoder: Any, arguments: dict[str, Any]) -> bool:
        """Whether operators can stand for this call, while torch.compile follows it."""
        return False

    def _trace(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """`_run`, as those operators."""
        raise NotImplementedError


class Guest(Runs):
    """One that users hand to a model."""

    @abstractmethod
    def reset(self) -> None:
        """Forget everything."""

    @abstractmethod
    def _brings_all_media(self, ids: Any, arguments: dict[str, Any]) -> bool:
        """Whether these keywords of its model have the images or the sound of a whole text."""

    @abstractmethod
    def _meet(self, model: Any) -> None:
        """The model is about to be given this cache."""

    @abstractmethod
    def _prefill(self, model: Any, ids: Any, config: Any, arguments: dict[str, Any]) -> None:
        """`generate` is about to read as much of `ids` as the cache has not seen."""

    @abstractmethod
    def _prepare(self, model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the model with its head is to be called with, in place of these keywords."""


def _let_guest_prepare(model: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for name in CACHE_ARGUMENTS:
        if isinstance(guest := kwargs.get(name), Guest):
            return args, guest._prepare(model, kwargs)
    return None


@while_tracing
def _stay(key: int) -> None:
    """Runs once, while tracing. A graph is valid only for the takeover and hooks that it saw."""
    _takeovers[key].is_compiled = True


class Lease:
    """Keeps a model's decoder taken over until it is collected. A cache's copies share its own."""

    lock = _lock

    @locked
    def __init__(self, model: Any) -> None:
        self.model = model
        self.decoder = decoder = without_head(model)
        takeover = _takeovers.setdefault(id(decoder), Takeover(decoder))
        weakref.finalize(self, takeover.leave_if_unused)
        takeover.admit(self)
        self.own_forward = takeover.own_forward
        # Of a model with towers, the part that an input with images is chunked at.
        stack = text_stack(decoder)
        self.of_stack = None if stack is decoder else Lease(stack)


class Takeover:
    """To come or leave again completes what an interrupt has cut short."""

    lock = _lock

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._heads: weakref.WeakSet[Any] = weakref.WeakSet()
        self._key = id(decoder)
        self.is_compiled = False
        self._is_in = False
        self._was_patched = False
        self.__wrapped__ = decoder.forward
        self._parameters = parameters_of(decoder)

    @property
    def own_forward(self) -> Any:
        return self.__wrapped__

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model gets its own forward back."""
        return operator.getitem, ([self.__wrapped__], 0)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            _stay(self._key)
        arguments = dict(zip(self._parameters, args, strict=False), **kwargs)
        for name in CACHE_ARGUMENTS:
            if isinstance(arguments.get(name), Runs):
                guest, decoder = arguments.pop(name), self._decoder
                if torch.compiler.is_dynamo_compiling() and guest._can_trace(decoder, arguments):
                    return guest._trace(decoder, self.__wrapped__, arguments)
                return self._serve(guest, arguments)
            if isinstance(arguments.get(name), ChunkCache):
                return self.__wrapped__(*args, **kwargs)
        if not torch.compiler.is_compiling():
            streamed.set(False)
        if seen_chunk() is None:
            return self.__wrapped__(*args, **kwargs)
        # A hook's call from inside a chunk must not be taken for part of it.
        own = partial(within, None, partial(self.__wrapped__, *args, **kwargs))
        return with_attention(None, None, own)

    @uncompiled
    def _serve(self, guest: Runs, arguments: dict[str, Any]) -> Any:
        return guest._run(self._decoder, self.__wrapped__, arguments)

    def admit(self, lease: Lease) -> None:
        self._leases.add(lease)
        model, own = lease.model, vars(self._decoder)
        if not self._is_in:
            before = {"__wrapped__": self._decoder.forward, "_was_patched": "forward" in own}
            note = partial(vars(self).update, before, _is_in=True)
            at_once([note, partial(own.update, forward=self)])
        hook_rotary(self._decoder)
        if model is not self._decoder:
            self._heads.add(model)
            if _let_guest_prepare not in model._forward_pre_hooks.values():
                model.register_forward_pre_hook(_let_guest_prepare, with_kwargs=True)

    @locked
    def leave_if_unused(self) -> None:
        # If someone has wrapped this in turn, it stays, and passes calls through.
        if list(self._leases) or self.is_compiled or self._decoder.forward is not self:
            return
        for head in self._heads:
            remove_hooks(head, _let_guest_prepare)
        if text_stack(self._decoder) is self._decoder:
            unhook_rotary(self._decoder)
        own = vars(self._decoder)
        restore = partial(own.update, forward=self.__wrapped__)
        leave = restore if self._was_patched else partial(own.pop, "forward")
        at_once([leave, partial(setattr, self, "_is_in", False)])
