"""Prints a model's text as it is written."""

import sys

import torch

from transformers import TextStreamer

from .terminal import printable


class Printer(TextStreamer):
    def write(self, token: int) -> None:
        TextStreamer.put(self, torch.tensor([token]))

    def finish(self) -> None:
        TextStreamer.end(self)

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        shown = printable(text.replace("\r\n", "\n")).encode(encoding, "replace").decode(encoding)
        print(shown, end="\n" if stream_end else "", flush=True)
