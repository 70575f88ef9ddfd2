"""How rank 0 gives orders.

It carries each out itself, and sends it round the circle. The order comes back with every rank's
answer, or with the error of the first rank that refused it; the ranks after that one leave it be.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import Any

import torch

from .._errors import CapacityError
from .._interrupts import Change, at_once, locked
from ._circle import Circle
from ._errors import from_report, to_report
from ._link import Message
from ._stage import Stage


class Leader:
    def __init__(self, circle: Circle, stage: Stage) -> None:
        self.circle = circle
        # Held from an order until its answer, so that no thread gets another's error.
        self.lock = threading.RLock()
        self.stage = stage
        self.numbers = count()
        # Filled by finalisers, which may run in the middle of anything. The next order takes it.
        self.dropped: list[int] = []
        # What to do with each order that is on its way, when it comes back.
        self._awaited: dict[int, Callable[[Message], object]] = {}

    def tell(self, order: str, **arguments: Any) -> None:
        """Does not wait. If another rank refuses, the next `settle` raises that."""
        self._give(order, arguments, lambda _: None)

    def tell_at_once(self, order: str, changes: list[Change], **arguments: Any) -> None:
        """For an order that no rank can refuse. `changes` carry it out here, at once with that."""
        fields = {"order": order, "arguments": arguments, "dropped": [], "answers": [None]}
        self._send(Message(fields), lambda _: None, changes)

    @locked
    def ask(self, order: str, **arguments: Any) -> list[Any]:
        """Every rank's answer."""
        answers: list[Any] = []
        try:
            self._give(order, arguments, lambda reply: answers.extend(reply.fields["answers"]))
            self.settle()
        except BaseException:
            self.abandon()
            raise
        return answers

    def pass_on(self, hidden: torch.Tensor, then: Callable[[Any], None], **arguments: Any) -> None:
        """Sends a chunk through the other ranks' layers. `then` gets what comes out."""
        fields = {"order": "forward", "arguments": arguments, "dropped": []}
        self._send(Message(fields, hidden), lambda reply: then(reply.tensor))

    @locked
    def settle(self, leave: int = 0) -> None:
        """Waits until at most `leave` orders are on their way."""
        try:
            while len(self._awaited) > leave:
                reply = self.circle.receive()
                if handle := self._awaited.pop(reply.fields["serial"], None):
                    if "error" in reply.fields:
                        raise from_report(reply.fields["error"])
                    handle(reply)
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Takes no more notice of the orders that are on their way."""
        self._awaited.clear()

    @locked
    def _give(
        self, order: str, arguments: dict[str, Any], handle: Callable[[Message], object]
    ) -> None:
        self.circle.require_whole()
        dropped = self.dropped[:]
        self.stage.drop(dropped)
        try:
            answers = [self.stage.carry_out(order, arguments)]
        except CapacityError as error:
            raise from_report(to_report(error, self.circle.rank)) from None
        fields = {"order": order, "arguments": arguments, "dropped": dropped}
        self._send(Message(fields | {"answers": answers}), handle)
        del self.dropped[: len(dropped)]

    @locked
    def _send(
        self, message: Message, handle: Callable[[Message], object], changes: Iterable[Change] = ()
    ) -> None:
        message.fields["serial"] = serial = next(self.numbers)
        awaiting = partial(self._awaited.__setitem__, serial, handle)
        at_once([*changes, self.circle.sending(message), awaiting])


class Handle:
    """Stands for an object of which every rank has one. They last as long as this does."""

    def __init__(self, leader: Leader) -> None:
        self.leader = leader
        self.number = next(leader.numbers)
        # Ranks ignore a number that they have dropped already.
        self.drop = partial(leader.dropped.append, self.number)
        weakref.finalize(self, self.drop)

    @property
    def local(self) -> Any:
        """Rank 0's."""
        return self.leader.stage.objects[self.number]
