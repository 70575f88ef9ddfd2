"""A conversation of any length, of which only the cache and a few forks of it are kept."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from ..._errors import CapacityError, StateError
from ...transformers import SinkwellCache, SinkwellPrefixes
from ..shared.model import Model
from ..shared.printing import Printer
from ..shared.reading import read
from ..shared.sampling import Sampling
from .template import ChatTemplate

# While a reply is written: the cache itself, and its forks from before and after the question.
LIVE_SEQUENCES = 3


@dataclass(frozen=True, eq=False)
class Turn:
    before: SinkwellCache
    asked: SinkwellCache
    # Those for the reply's first token.
    logits: torch.Tensor


@dataclass(frozen=True)
class State:
    """Its caches are never written to: a turn works on a fork."""

    cache: SinkwellCache
    # Those that can be undone, oldest first.
    turns: tuple[Turn, ...] = ()


@dataclass
class Reply:
    read: int = 0
    reading_seconds: float = 0.0
    # The tokens that came from a store, and were not read.
    stored: int = 0
    written: int = 0
    writing_seconds: float = 0.0
    # Whether the model ended it.
    is_complete: bool = False


class Conversation:
    """Each change is one assignment of the state, so a turn that fails has not happened.

    `stopped` is asked between forwards.
    """

    def __init__(
        self,
        model: Model,
        template: ChatTemplate,
        cache: SinkwellCache,
        *,
        sampling: Sampling,
        max_new_tokens: int,
        undo: int,
        prefixes: SinkwellPrefixes | None = None,
    ) -> None:
        self._prefixes = prefixes
        self._state = State(cache)
        self._undo = undo
        self._model = model
        self._template = template
        self._sampling = sampling
        self._max_new_tokens = max_new_tokens
        self._ends = {*model.end_tokens, model.tokenizer.eos_token_id, *template.end_of_turn()}

    @property
    def cache(self) -> SinkwellCache:
        return self._state.cache

    @property
    def turns(self) -> tuple[Turn, ...]:
        return self._state.turns

    @property
    def length(self) -> int:
        return self.cache.get_seq_length()

    def say(self, text: str, stopped: Callable[[], bool]) -> Reply | None:
        """Prints the reply. None if it was stopped before that, which takes the turn back."""
        ids = self._template.turn(text, first=self.length == 0)
        start = time.perf_counter()
        if self._prefixes and self.length == 0:
            asked = self._prefixes.lookup(ids)
            stored = asked.get_seq_length()
            logits = self._open(self._prefixes, asked, ids, stopped)
        else:
            asked = copy.copy(self.cache)
            stored, logits = 0, self._feed(asked, ids, stopped)
        if logits is None:
            return None
        reply = Reply(len(ids) - stored, time.perf_counter() - start, stored)
        return self._answer(Turn(self.cache, asked, logits), reply, stopped)

    def retry(self, stopped: Callable[[], bool]) -> Reply:
        """If it fails, the message stays, with an empty reply."""
        turn = self._last("retry")
        # The old reply makes room for the new one.
        self._state = State(turn.asked, self.turns)
        return self._answer(turn, Reply(), stopped)

    def undo(self) -> None:
        self._state = State(self._last("undo").before, self.turns[:-1])

    def reset(self) -> None:
        empty = copy.copy(self.cache)
        empty.reset()
        self._state = State(empty)

    def _last(self, action: str) -> Turn:
        if not self.turns:
            raise StateError(
                f"there is no turn to {action}. "
                f"--undo keeps the last {self._undo} of this run, if there is room."
            )
        return self.turns[-1]

    def _open(
        self,
        prefixes: SinkwellPrefixes,
        cache: SinkwellCache,
        ids: torch.Tensor,
        stopped: Callable[[], bool],
    ) -> torch.Tensor | None:
        """As `_feed`, but keeps the system prompt and the first message for other conversations."""
        for end in (self._template.opening_length(), len(ids) - 1):
            if cache.get_seq_length() < end < len(ids):
                if self._feed(cache, ids[cache.get_seq_length() : end], stopped) is None:
                    return None
                prefixes.insert(cache, ids)
        return self._feed(cache, ids[cache.get_seq_length() :], stopped)

    def _answer(self, turn: Turn, reply: Reply, stopped: Callable[[], bool]) -> Reply:
        printer, cache = Printer(self._model.tokenizer), copy.copy(turn.asked)
        start = time.perf_counter()
        logits: torch.Tensor | None = turn.logits
        try:
            while logits is not None and reply.written < self._max_new_tokens and not stopped():
                token = self._sampling.choose(logits)
                # The next turn brings the template's own closing, in place of this token.
                if token in self._ends:
                    reply.is_complete = True
                    break
                logits = self._feed(cache, torch.tensor([token]), stopped)
                printer.write(token)
                reply.written += 1
        finally:
            printer.end()
        reply.writing_seconds = time.perf_counter() - start
        turns = (*(each for each in self.turns if each is not turn), turn)
        self._state = State(cache, turns[-self._undo :] if self._undo else ())
        return reply

    def _feed(
        self, cache: SinkwellCache, ids: torch.Tensor, stopped: Callable[[], bool]
    ) -> torch.Tensor | None:
        """The logits after `ids`, or None if stopped short. Old turns give way to make room."""
        model, start = self._model, cache.get_seq_length()
        while True:
            try:
                if len(rest := ids[cache.get_seq_length() - start : -1]):
                    for _ in read(model, cache, rest, "reading", logits=False):
                        if stopped():
                            return None
                with torch.inference_mode():
                    output = model.network(ids[None, -1:], cache=cache)
                return torch.as_tensor(output.logits[0, -1])
            except CapacityError:
                if not self.turns:
                    raise
                self._state = replace(self._state, turns=self.turns[1:])
