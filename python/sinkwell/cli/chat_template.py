"""A model's chat template, applied to one turn at a time.

Rendering the whole conversation for each turn would need all of it, and would not give back the
tokens in the cache: a reply may be tokenised otherwise than it was written, and many templates trim
or rewrite earlier turns. So the template is asked only what stands between the messages.
"""

from itertools import takewhile
from typing import Any

import torch

from .._errors import ArgumentError
from .tokens import tokenise

# Stand for the messages. They are words that no template or system prompt holds by chance.
QUESTION, EARLIER_QUESTION, REPLY = "qzxQuestionxzq", "qzxEarlierxzq", "qzxReplyxzq"


class ChatTemplate:
    def __init__(self, tokenizer: Any, system: str | None) -> None:
        if not tokenizer.chat_template:
            raise ArgumentError(
                "chat needs a model with a chat template, and this one has none. "
                "Use an instruction-tuned model, or sinkwell generate."
            )
        self._tokenizer = tokenizer
        self._special = [
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        ]
        opening = [] if system is None else [("system", system)]
        self._first = self._around(QUESTION, self._render(*opening, ("user", QUESTION)))
        if system is not None and system.strip() not in "".join(self._first):
            raise ArgumentError("the model's chat template drops a system prompt. Leave it out.")
        # Without the system prompt, which some templates move into the latest turn.
        three = self._render(("user", EARLIER_QUESTION), ("assistant", REPLY), ("user", QUESTION))
        self._later = self._around(QUESTION, self._around(REPLY, three)[1])

    def opening_length(self) -> int:
        """How many tokens begin every conversation: the system prompt and the user's heading."""
        pairs = zip(*(self.turn(text, first=True).tolist() for text in "a1"), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    def end_of_turn(self) -> set[int]:
        """The special token with which the template closes a reply, if it has one."""
        closing = self._later[0].lstrip()
        closers = [token for token in self._special if closing.startswith(token)]
        return set(self._tokenizer.convert_tokens_to_ids(closers))

    def turn(self, text: str, *, first: bool) -> torch.Tensor:
        """The tokens from the end of the last reply to the start of the one to `text`."""
        before, after = self._first if first else self._later
        if not any(token in text for token in self._special):
            return self._encode(before + text + after, follows=not first)
        # Text that looks like one of the model's own markers stays text.
        plain = self._encode(text, follows=True, split_special_tokens=True)
        return torch.cat(
            [self._encode(before, follows=not first), plain, self._encode(after, follows=True)]
        )

    def _encode(self, text: str, *, follows: bool, **options: bool) -> torch.Tensor:
        """Some tokenizers put a space before a text. One that `follows` another gets none."""

        def ids(text: str) -> torch.Tensor:
            return tokenise(self._tokenizer, text, start_token=False, **options)

        for context in ("\n", ".") if follows else ():
            lead, whole = ids(context), ids(context + text)
            if torch.equal(whole[: len(lead)], lead):
                return whole[len(lead) :]
        return ids(text)

    def _render(self, *messages: tuple[str, str]) -> str:
        turns = [{"role": role, "content": content} for role, content in messages]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    turns, add_generation_prompt=True, tokenize=False
                )
            )
        except Exception as error:  # a template is a program, and raises what it likes
            raise ArgumentError(f"the model's chat template fails: {error}") from None

    @staticmethod
    def _around(message: str, text: str) -> tuple[str, str]:
        if text.count(message) != 1:
            raise ArgumentError(
                "the model's chat template drops, repeats or alters messages, so a conversation "
                "cannot be continued turn by turn. Use sinkwell generate --chat."
            )
        before, _, after = text.partition(message)
        return before, after
