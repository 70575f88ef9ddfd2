"""One request, as the event loop and the model's thread both see it."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


class RequestError(ValueError):
    """What a client is told in place of an answer. transformers logs no ValueError as a crash."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass
class Job:
    # Prefixes are shared only within one.
    namespace: str
    # Arguments of `generate`, in place of those that transformers makes of the request.
    settings: dict[str, Any]
    stops: list[str] = field(default_factory=list)

    # Set on the event loop: once the prompt is made, and once nobody waits for the answer.
    has_prompt: bool = False
    most_tokens: int = 0
    is_abandoned: bool = False

    # Set by the model's thread, before `begin`.
    cached_tokens: int = 0
    failure: RequestError | None = None

    begun: asyncio.Event = field(default_factory=asyncio.Event)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def begin(self) -> None:
        """Says from the model's thread that there is a first token, or a failure."""
        if not (self.begun.is_set() or self._loop.is_closed()):
            self._loop.call_soon_threadsafe(self.begun.set)

    def abandon(self, *_: object) -> None:
        self.is_abandoned = True


# transformers' handlers stand between a route and the engine, and pass nothing of ours along.
current_job: ContextVar[Job] = ContextVar("current_job")
