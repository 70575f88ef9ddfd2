"""Tokenises a text of any length, in which what a user wrote never becomes a control token.

A tokenizer finds control tokens wherever they are spelt, and cannot tell a template's from a
user's. So each has an alias that no text holds. In the text that `Tokeniser.ids` takes, only the
alias means the token, and its own spelling is text like any other.
"""

import json
import re
import secrets
from array import array
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import groupby
from typing import Any

import tokenizers
import torch

from ..._errors import ArgumentError

# A tokenizer needs hundreds of bytes for each character that it is given at once.
PIECE = 1 << 16
# Characters on either side of a cut that are enough to tell how it would be tokenised.
MARGIN = 1 << 10
CUTS_TO_TRY = 64


def control_tokens(tokenizer: Any) -> dict[str, int]:
    """The added tokens that steer a model, as opposed to words and runs of spaces.

    Many are not marked as special, such as <think> and <tool_call>. They are in brackets, and
    either the template has them or the vocabulary does not: Gemma's <table> is an ordinary word.
    """
    try:
        added = tokenizer.added_tokens_decoder
    except NotImplementedError:  # as in mistral-common, which never finds one in a text
        return {}
    template, vocabulary = str(tokenizer.chat_template), tokenizer.vocab_size

    def is_control(index: int, name: str, is_special: bool) -> bool:
        if is_special:
            # Some models pad with "!", which has no other spelling.
            return len(name) > 1 or index >= vocabulary
        is_bracketed = re.fullmatch(r"<.+>|\[.+\]", name) is not None
        return is_bracketed and (index >= vocabulary or name in template)

    return {
        token.content: index
        for index, token in added.items()
        if is_control(index, token.content, token.special)
    }


def _any_of(words: Collection[str]) -> str:
    """A pattern for the longest of them, as a tree: some tokenizers reserve thousands."""
    branches = [
        re.escape(first) + _any_of([word[1:] for word in group])
        for first, group in groupby(sorted(filter(None, words)), lambda word: word[0])
    ]
    return f"(?:{'|'.join(branches) or '(?!)'}){'?' if '' in words else ''}"


class Tokeniser:
    """With `trusting`, a user's text may hold control tokens too."""

    def __init__(self, tokenizer: Any, *, trusting: bool = False) -> None:
        self.tokenizer = tokenizer
        self._controls = {} if trusting else control_tokens(tokenizer)
        # In lower-case letters and digits, which no template or normaliser changes.
        stem = f"q{secrets.token_hex(8)}"
        self._aliases = {name: f"{stem}n{index}q" for name, index in self._controls.items()}
        self._names = {alias: name for name, alias in self._aliases.items()}
        self._any_name = re.compile(_any_of(self._aliases))
        self._any_alias = re.compile(rf"{stem}n\d+q")

    def control_in(self, text: str) -> str | None:
        """The first control token that `text` spells."""
        return found[0] if (found := self._any_name.search(text)) else None

    def render(self, *messages: tuple[str, str]) -> str:
        """These roles and contents in the chat template, whose own control tokens are aliases."""
        turns = [{"role": role, "content": self._exchanged(text)} for role, text in messages]
        try:
            text = self.tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )
        except Exception as error:  # a template is a program, and raises what it likes
            raise ArgumentError(f"the model's chat template fails: {error}") from None
        return self._exchanged(text)

    def spelt_out(self, text: str) -> str:
        """With each control token in place of its alias."""
        return self._any_alias.sub(lambda found: self._names[found[0]], text)

    def ids(self, text: str, limit: int | None = None, *, start_token: bool = True) -> torch.Tensor:
        """The first `limit` ids of `text`, after the start token if the tokenizer adds one."""
        ids = _in_pieces(self._encode, self.spelt_out(text), limit)
        meant = [self._controls[self._names[alias]] for alias in self._any_alias.findall(text)]
        controls = set(self._controls.values())
        if [index for index in ids if index in controls] != meant:
            ids = _in_pieces(self._encode_aliases, text, limit)
        first = self.tokenizer("").input_ids[:1] if start_token else []
        ids[:0] = array("q", [index for index in first if index == self.tokenizer.bos_token_id])
        return torch.frombuffer(ids, dtype=torch.int64)[:limit] if ids else torch.zeros(0).long()

    def _exchanged(self, text: str) -> str:
        """With aliases and control tokens in each other's places."""
        pattern = f"{self._any_alias.pattern}|{self._any_name.pattern}"
        other = self._aliases | self._names
        return re.sub(pattern, lambda found: other[found[0]], text)

    def _encode(self, text: str, **options: bool) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, **options).input_ids)

    def _encode_aliases(self, text: str) -> list[int]:
        if hasattr(self.tokenizer, "backend_tokenizer"):
            return list(self._renamed.encode(text, add_special_tokens=False).ids)
        # A tokenizer that is written in Python cuts a text at its control tokens, as this does.
        ids: list[int] = []
        for part in re.split(f"({self._any_alias.pattern})", text):
            name = self._names.get(part)
            ids += [self._controls[name]] if name else self._encode(part, split_special_tokens=True)
        return ids

    @cached_property
    def _renamed(self) -> Any:
        """The same tokenizer, but it knows control tokens only by their aliases.

        `split_special_tokens` would not do: it also splits the template's, misses those that are
        not marked as special, and leaves the model's own vocabulary free to find them.
        """

        def renamed(name: str) -> str:
            return self._aliases.get(name, name)

        state = json.loads(self.tokenizer.backend_tokenizer.to_str())
        for token in state["added_tokens"]:
            token["content"] = renamed(token["content"])
        model = state["model"]
        if isinstance(model["vocab"], dict):
            model["vocab"] = {renamed(name): index for name, index in model["vocab"].items()}
        else:
            model["vocab"] = [[renamed(name), score] for name, score in model["vocab"]]
        if model.get("unk_token"):
            model["unk_token"] = renamed(model["unk_token"])
        if "merges" in model:
            names = self._aliases.keys()
            model["merges"] = [
                pair for pair in model["merges"] if names.isdisjoint([*pair, "".join(pair)])
            ]
        state |= {"post_processor": None, "truncation": None, "padding": None}
        return tokenizers.Tokenizer.from_str(json.dumps(state))


def _in_pieces(encoder: Callable[[str], list[int]], text: str, limit: int | None) -> "array[int]":
    """The ids of the whole text, or at least its first `limit`."""

    def encode(start: int, end: int) -> list[int]:
        return encoder(text[max(0, start) : end])

    def is_between_tokens(cut: int) -> bool:
        before = encode(cut - MARGIN, cut)
        return encode(cut - MARGIN, cut + MARGIN)[: len(before)] == before

    def next_cut(start: int) -> int:
        for near in range(start + PIECE, len(text), PIECE):
            for cut in filter(is_between_tokens, range(near, near + CUTS_TO_TRY)):
                return cut
        return len(text)

    ids, start = array("q"), 0
    while start < len(text) and (limit is None or len(ids) < limit):
        # With the text before it, so that the piece is not taken for the start of a text.
        end = next_cut(start)
        ids.extend(encode(start - MARGIN, end)[len(encode(start - MARGIN, start)) :])
        start = end
    return ids
