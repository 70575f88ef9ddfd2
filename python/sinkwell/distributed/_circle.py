"""The ranks in a circle, where each hears from the one before it and watches over it.

A thread for each direction keeps messages moving while the rank computes. An idle link carries a
pulse, so silence means trouble however long the ranks have nothing to say. The news of an end goes
round the circle like any message.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import torch
import torch.distributed as dist

from .._interrupts import Change, ending_with
from ._errors import ShardError
from ._link import Message, connect

PULSE_SECONDS = 0.25
# The field of a link's last message: why the circle has ended, or DONE.
END = "end"
DONE = "rank 0 has closed its Shard."


class Circle:
    def __init__(self, timeout: float) -> None:
        self._from, self._to = connect(timeout)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.end: str | None = None
        self._timeout = timeout
        self._is_working = self._has_advanced = False
        self._inbox: SimpleQueue[Message | None] = SimpleQueue()
        self._outbox: SimpleQueue[list[torch.Tensor] | None] = SimpleQueue()
        self._threads = [Thread(target=job, daemon=True) for job in (self._listen, self._speak)]
        for thread in self._threads:
            thread.start()

    def send(self, message: Message) -> None:
        """Does not wait. The message's tensor must not be changed afterwards."""
        self.sending(message)()

    def sending(self, message: Message) -> Change:
        self.require_whole()
        return partial(self._outbox.put, message.encoded())

    def receive(self) -> Message:
        self.require_whole()
        message = self._inbox.get()
        self.require_whole()
        assert message is not None
        return message

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value as JSON has it, in rank order. All ranks call this together."""
        values = {self.rank: (value := json.loads(json.dumps(value)))}
        for distance in range(1, self.size):
            self.send(Message({"value": value}))
            values[(self.rank - distance) % self.size] = value = self.receive().fields["value"]
        return [values[rank] for rank in range(self.size)]

    def roll_call(self) -> None:
        """Returns on rank 0 once every rank has called it."""
        if self.rank == 0:
            self.send(Message({"present": True}))
            self.receive()
        else:
            self.send(self.receive())

    def work(self, call: Callable[[], Any]) -> Any:
        """Ties the pulse to `advance`, so that work which never returns counts as silence too."""

        def run() -> Any:
            self._is_working = True
            return call()

        return ending_with(partial(setattr, self, "_is_working", False), run)

    def advance(self) -> None:
        """Between pieces of work: shows that the rank is not stuck, or stops it after an end."""
        self.require_whole()
        self._has_advanced = True

    def close(self, reason: str) -> None:
        """Tells the others, and waits until the news has come round or the circle is broken."""
        self._announce(reason)
        for thread in self._threads:
            thread.join()
        if self._threads:
            self._threads = []
            self._from.close()
            self._to.close()

    def require_whole(self) -> None:
        if self.end is not None:
            raise ShardError(self.end, lost=True)

    def _announce(self, reason: str) -> None:
        if self.end is None:
            self.end = reason
            self._outbox.put(Message({END: reason}).encoded())
            self._outbox.put(None)
            self._inbox.put(None)

    def _listen(self) -> None:
        last_heard = time.monotonic()
        try:
            while END not in (message := self._from.receive()).fields:
                last_heard = time.monotonic()
                if message.fields:
                    self._inbox.put(message)
            self._announce(message.fields[END])
        except Exception as error:  # a reader that ended quietly would leave its rank waiting
            self._announce(self._diagnosis(error, time.monotonic() - last_heard))

    def _diagnosis(self, error: Exception, silence: float) -> str:
        rank = f"rank {self._from.peer}"
        if not isinstance(error, RuntimeError):
            return f"a message from {rank} could not be read: {error!r}."
        if silence < self._timeout - PULSE_SECONDS:
            return f"{rank} has died, or its connection has broken."
        return (
            f"{rank} has been silent for {self._timeout:g} seconds: it hangs, or is cut off. "
            "If it is only slow, raise the timeout or shorten the chunks."
        )

    def _speak(self) -> None:
        # If sending fails, the next rank is gone or hears nothing. Either way word comes round.
        with suppress(RuntimeError):
            for encoded in iter(self._next_to_send, None):
                self._to.send(encoded)

    def _next_to_send(self) -> list[torch.Tensor] | None:
        try:
            return self._outbox.get(timeout=PULSE_SECONDS)
        except Empty:
            is_alive, self._has_advanced = self._has_advanced or not self._is_working, False
            return Message({}).encoded() if is_alive else []
