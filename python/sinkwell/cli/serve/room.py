"""How long a request may be.

Requests run one at a time, and prefixes give way to them. So the limit is the same for each, and
one that is too long is refused before it has waited for its turn.
"""

from bisect import bisect_left
from dataclasses import dataclass

from ..._errors import ArgumentError, CapacityError
from ..shared.model import Model, Policy
from .job import RequestError

# Further than any request goes.
ENDLESS = 2**30


@dataclass(frozen=True)
class Room:
    # Of a prompt and its answer together.
    tokens: int
    # What sets that limit, and how to lift it.
    cause: str
    advice: str

    def for_answer(self, prompt: int, wanted: int, *, is_required: bool) -> int:
        """The most tokens to write. A limit that the client has not asked for may be lowered."""
        least = wanted if is_required else 1
        if prompt + least > self.tokens:
            answer = f" and the answer may have {wanted:,}" if is_required else ""
            raise RequestError(
                f"the prompt has {prompt:,} tokens{answer}, but {self.cause} has room for "
                f"{self.tokens:,}, prompt and answer together. Ask for less, or {self.advice}.",
                code="context_length_exceeded",
            )
        return min(wanted, self.tokens - prompt)


def room_of(model: Model, policy: Policy) -> Room:
    context = min(model.context_length, ENDLESS)
    if policy.streaming and policy.sink_tokens + (policy.window or 0) > context:
        raise ArgumentError(
            f"{policy.sink_tokens:,} sink tokens and a window of {policy.window:,} are more than "
            f"the model's context of {context:,}. Lower --sink-tokens or --window."
        )
    longest = ENDLESS if policy.streaming else context

    def overflows(tokens: int) -> bool:
        try:
            model.check_room(policy, tokens)
        except CapacityError:
            return True
        return False

    if not overflows(longest):
        advice = "start the server with a --window and streaming positions"
        return Room(longest, "the model's context", advice)
    fitting = bisect_left(range(1, longest), True, key=overflows)
    if model.max_bytes is None:
        return Room(fitting, "the memory", "start the server with a narrower --window")
    if fitting < 2:
        raise ArgumentError(
            f"--max-bytes is {model.max_bytes:,}, too few for any request. Raise it."
        )
    cause = f"the cache, with --max-bytes {model.max_bytes:,},"
    return Room(fitting, cause, "start the server with more bytes or a narrower --window")
