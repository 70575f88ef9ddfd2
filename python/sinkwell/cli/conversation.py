"""A conversation of any length, of which only the cache and a few forks of it are kept."""

import copy
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from .._errors import CapacityError, StateError
from ..transformers import SinkwellCache
from .chat_template import ChatTemplate
from .model import Model
from .printing import Printer
from .reading import read
from .sampling import Sampling

# While a reply is written: the cache itself, and its forks from before and after the question.
LIVE_SEQUENCES = 3


@dataclass
class Turn:
    before: SinkwellCache
    asked: SinkwellCache
    # Those for the reply's first token.
    logits: torch.Tensor


@dataclass
class Reply:
    read: int = 0
    reading_seconds: float = 0.0
    written: int = 0
    writing_seconds: float = 0.0
    # Whether the model ended it.
    is_complete: bool = False


class Conversation:
    """A turn that fails is taken back whole. `stopped` is asked between forwards."""

    def __init__(
        self,
        model: Model,
        template: ChatTemplate,
        cache: SinkwellCache,
        *,
        sampling: Sampling,
        max_new_tokens: int,
        undo: int,
    ) -> None:
        self.cache = cache
        self.turns: deque[Turn] = deque(maxlen=undo)
        self._model = model
        self._template = template
        self._sampling = sampling
        self._max_new_tokens = max_new_tokens
        ends = model.network.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), model.tokenizer.eos_token_id}
        self._ends |= template.end_of_turn()

    @property
    def length(self) -> int:
        return self.cache.get_seq_length()

    def say(self, text: str, stopped: Callable[[], bool]) -> Reply | None:
        """Prints the reply. None if it was stopped before that, which takes the turn back."""
        ids = self._template.turn(text, first=self.length == 0)
        before = copy.copy(self.cache)
        with self._falling_back_to(before):
            start = time.perf_counter()
            logits = self._feed(ids, stopped)
            if logits is None:
                self.cache = before
                return None
            reply = Reply(len(ids), time.perf_counter() - start)
            return self._answer(Turn(before, copy.copy(self.cache), logits), reply, stopped)

    def retry(self, stopped: Callable[[], bool]) -> Reply:
        turn = self._pop("retry")
        self.cache = copy.copy(turn.asked)
        with self._falling_back_to(turn.before):
            return self._answer(turn, Reply(), stopped)

    def undo(self) -> None:
        self.cache = self._pop("undo").before

    def reset(self) -> None:
        self.turns.clear()
        self.cache.reset()

    def _pop(self, action: str) -> Turn:
        if not self.turns:
            raise StateError(
                f"there is no turn to {action}. "
                f"--undo keeps the last {self.turns.maxlen} of this run, if there is room."
            )
        return self.turns.pop()

    @contextmanager
    def _falling_back_to(self, cache: SinkwellCache) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.cache = cache
            raise

    def _answer(self, turn: Turn, reply: Reply, stopped: Callable[[], bool]) -> Reply:
        printer = Printer(self._model.tokenizer, skip_special_tokens=True)
        start = time.perf_counter()
        logits: torch.Tensor | None = turn.logits
        try:
            while logits is not None and reply.written < self._max_new_tokens and not stopped():
                token = self._sampling.choose(logits)
                # The next turn brings the template's own closing, in place of this token.
                if token in self._ends:
                    reply.is_complete = True
                    break
                logits = self._feed(torch.tensor([token]), stopped)
                printer.write(token)
                reply.written += 1
        finally:
            printer.finish()
        reply.writing_seconds = time.perf_counter() - start
        self.turns.append(turn)
        return reply

    def _feed(self, ids: torch.Tensor, stopped: Callable[[], bool]) -> torch.Tensor | None:
        """The logits after `ids`, or None if stopped short. Old turns give way to make room."""
        model, start = self._model, self.length
        while True:
            try:
                if len(rest := ids[self.length - start : -1]):
                    for _ in read(model, self.cache, rest, "reading", logits=False):
                        if stopped():
                            return None
                with torch.inference_mode():
                    output = model.network(ids[None, -1:], cache=self.cache)
                return torch.as_tensor(output.logits[0, -1])
            except CapacityError:
                if not self.turns:
                    raise
                self.turns.popleft()
