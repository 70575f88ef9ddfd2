"""A model's chat template, applied to one turn at a time.

Rendering the whole conversation for each turn would need all of it, and would not give back the
tokens in the cache: a reply may be tokenised otherwise than it was written, and many templates trim
or rewrite earlier turns. So the template is asked only what stands between the messages.
"""

from itertools import takewhile

import torch

from ..._errors import ArgumentError
from ..shared.tokens import Tokeniser, control_tokens

# Stand for the messages. They are words that no template or system prompt holds by chance.
QUESTION, EARLIER_QUESTION, REPLY = "qzxQuestionxzq", "qzxEarlierxzq", "qzxReplyxzq"


class ChatTemplate:
    def __init__(self, tokeniser: Tokeniser, system: str | None) -> None:
        if not tokeniser.tokenizer.chat_template:
            raise ArgumentError(
                "chat needs a model with a chat template, and this one has none. "
                "Use an instruction-tuned model, or sinkwell generate."
            )
        self._tokeniser = tokeniser
        opening = [] if system is None else [("system", system)]
        self._first = self._around(QUESTION, tokeniser.render(*opening, ("user", QUESTION)))
        if system is not None and system.strip() not in "".join(self._first):
            raise ArgumentError("the model's chat template drops a system prompt. Leave it out.")
        # Without the system prompt, which some templates move into the latest turn.
        three = tokeniser.render(
            ("user", EARLIER_QUESTION), ("assistant", REPLY), ("user", QUESTION)
        )
        self._later = self._around(QUESTION, self._around(REPLY, three)[1])

    def opening_length(self) -> int:
        """How many tokens begin every conversation: the system prompt and the user's heading."""
        pairs = zip(*(self.turn(text, first=True).tolist() for text in "a1"), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    def end_of_turn(self) -> set[int]:
        """The control token with which the template closes a reply, if it has one."""
        closing = self._tokeniser.spelt_out(self._later[0]).lstrip()
        controls = control_tokens(self._tokeniser.tokenizer)
        return {index for name, index in controls.items() if closing.startswith(name)}

    def turn(self, text: str, *, first: bool) -> torch.Tensor:
        """The tokens from the end of the last reply to the start of the one to `text`."""
        before, after = self._first if first else self._later
        # Some tokenizers put a space before a text. One that follows another gets none.
        for context in () if first else ("\n", "."):
            lead, whole = self._ids(context), self._ids(context + before + text + after)
            if torch.equal(whole[: len(lead)], lead):
                return whole[len(lead) :]
        return self._ids(before + text + after)

    def _ids(self, text: str) -> torch.Tensor:
        return self._tokeniser.ids(text, start_token=False)

    @staticmethod
    def _around(message: str, text: str) -> tuple[str, str]:
        if text.count(message) != 1:
            raise ArgumentError(
                "the model's chat template drops, repeats or alters messages, so a conversation "
                "cannot be continued turn by turn. Use sinkwell generate --chat."
            )
        before, _, after = text.partition(message)
        return before, after
