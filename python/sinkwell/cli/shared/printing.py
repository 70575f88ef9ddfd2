"""Prints a model's text as it is written."""

import sys
from typing import Any

import torch
from transformers.generation.streamers import BaseStreamer

from .terminal import printable


class Printer(BaseStreamer):
    """transformers' TextStreamer decodes a whole line for each token, and a line may never end."""

    def __init__(self, tokenizer: Any) -> None:
        self.is_blank = True
        self._tokenizer = tokenizer
        self._has_seen_prompt = False
        # Those that were printed last, since a token's text depends on what is before it.
        self._shown: list[int] = []
        self._waiting: list[int] = []

    def write(self, token: int) -> None:
        self._waiting.append(token)
        # The next token may complete a character, or a line end.
        if (text := self._waiting_text()) and not text.endswith(("\ufffd", "\r")):
            self._show(text)
            self._shown, self._waiting = self._waiting, []

    def end(self) -> None:
        self._show(self._waiting_text())
        print(flush=True)

    def put(self, value: torch.Tensor) -> None:
        """`generate` gives its prompt first."""
        for token in value.flatten().tolist() if self._has_seen_prompt else ():
            self.write(token)
        self._has_seen_prompt = True

    def _waiting_text(self) -> str:
        before, after = self._tokenizer.batch_decode(
            [self._shown, self._shown + self._waiting],
            skip_special_tokens=True,
            clean_up_tokenization_spaces=False,
        )
        return str(after[len(before) :])

    def _show(self, text: str) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        shown = printable(text.replace("\r\n", "\n")).encode(encoding, "replace").decode(encoding)
        print(shown, end="", flush=True)
        self.is_blank &= not text.strip()
