"""A model reads far past its context length, with and without sink tokens, and writes on."""

from pydoc_data.topics import topics
from typing import Any

import torch

import sinkwell
from sinkwell.transformers import SinkwellCache
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 10_000
KEPT = 1024
PIECE = 512
# The model's own type is bfloat16, which is slow on a processor without instructions for it.
DTYPE = torch.bfloat16 if sinkwell.info()["isa"] in ("avx512bf16", "amx") else torch.float32


def read(model: Any, cache: SinkwellCache, ids: torch.Tensor, piece: slice) -> torch.Tensor:
    """Feeds a piece of the text, and gives the loss of the token after each of its own."""
    logits = model(ids[None, :-1][:, piece], cache=cache).logits[0].float()
    return torch.nn.functional.cross_entropy(logits, ids[1:][piece], reduction="none")


def print_row(heading: str, cells: list[str]) -> None:
    print(f"{heading:>12}", *(f"{cell:>32}" for cell in cells), flush=True)


@torch.inference_mode()
def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=DTYPE)
    text = "\n".join(topics.values())
    ids = tokenizer(text, truncation=True, max_length=TOKENS, return_tensors="pt").input_ids[0]
    print(f"{MODEL} has a context of {model.config.max_position_embeddings:,} tokens.")
    print(f"It now reads {len(ids):,} tokens of Python's documentation, keeping {KEPT:,}.\n")

    caches = {
        f"{sink_tokens} sink tokens + window {KEPT - sink_tokens:,}": SinkwellCache(
            model, sink_tokens=sink_tokens, window=KEPT - sink_tokens
        )
        for sink_tokens in (4, 0)
    }
    losses = torch.empty(len(caches), len(ids) - 1)
    print_row("tokens read", list(caches))
    for start in range(0, len(ids) - 1, PIECE):
        piece, cells = slice(start, min(start + PIECE, len(ids) - 1)), []
        for own, cache in zip(losses, caches.values(), strict=True):
            own[piece] = read(model, cache, ids, piece)
            cells.append(f"loss {own[piece].mean():5.2f}, {cache.bytes_in_use / 2**20:.1f} MiB")
        print_row(f"{piece.stop:,}", cells)
    print_row("perplexity", [f"{own.mean().exp():.2f}" for own in losses])

    print(f"\nThe text ends:\n...{tokenizer.decode(ids[-40:])}")
    options = {"max_new_tokens": 60, "min_new_tokens": 60, "do_sample": False}
    for label, cache in caches.items():
        print(f"\nWith {label}, the model writes on:")
        whole = model.generate(
            ids[None], attention_mask=torch.ones_like(ids[None]), cache=cache, **options
        )
        print(tokenizer.decode(whole[0, len(ids) :]))


if __name__ == "__main__":
    main()
