"""A small model grows a tree of drafts in forks of its cache, and a larger one verifies the whole
tree in one forward. The text is that of plain greedy decoding, far past the window."""

import argparse
import copy
from pydoc_data.topics import topics
from typing import Any

import torch

import sinkwell as sw
from sinkwell.transformers import SinkwellCache
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW = 124
PROMPT_TOKENS = 300
# The tree has a root, and WIDTH nodes at each of DEPTH levels below it.
DEPTH, WIDTH = 3, 3


def logits_of(model: Any, cache: SinkwellCache, rows: list[list[int]]) -> torch.Tensor:
    logits: torch.Tensor = model(torch.tensor(rows), cache=cache).logits
    return logits


def grow(draft: Any, cache: SinkwellCache, text: list[int]) -> tuple[list[int], list[int]]:
    """The tokens and the parents of a tree whose root is the text's last token."""
    logits = logits_of(draft, cache, [text[cache.get_seq_length() :]])
    tokens, parents = [text[-1]], [-1]
    # A row of `branches` for each leaf. They share the text's pages, and are dropped afterwards.
    branches, leaves, scores = copy.copy(cache), [0], torch.zeros(1)
    for depth in range(1, DEPTH + 1):
        continuations = scores[:, None] + logits[:, -1].log_softmax(-1)
        scores, best = continuations.flatten().topk(WIDTH)
        rows, chosen = torch.unravel_index(best, continuations.shape)
        parents += [leaves[row] for row in rows]
        leaves = list(range(len(tokens), len(parents)))
        tokens += chosen.tolist()
        if depth < DEPTH:
            branches.batch_select_indices(rows)
            logits = logits_of(draft, branches, chosen[:, None].tolist())
    return tokens, parents


def verify(model: Any, cache: SinkwellCache, tokens: list[int], parents: list[int]) -> list[int]:
    """The greedy tokens after the root: the drafts that were right, and then one more."""
    with cache.drafts(sw.Tree(parents)) as drafts:
        wanted = logits_of(model, cache, [tokens])[0].argmax(-1).tolist()
        path = [0]
        for node, parent in enumerate(parents):
            if parent == path[-1] and tokens[node] == wanted[parent]:
                path.append(node)
        drafts.accept(path)
    return [wanted[node] for node in path]


def new_cache(model: Any) -> SinkwellCache:
    # GPT-2's positions are learned, so it cannot stream.
    return SinkwellCache(model, window=WINDOW, streaming=model.config.model_type != "gpt2")


def speculate(model: Any, draft: Any, prompt: list[int], count: int) -> tuple[list[int], int]:
    """`count` new tokens, and how many forwards of `model` they took."""
    cache, draft_cache = new_cache(model), new_cache(draft)
    logits_of(model, cache, [prompt[:-1]])
    text, forwards = prompt.copy(), 0
    while len(text) < len(prompt) + count:
        text += verify(model, cache, *grow(draft, draft_cache, text))
        forwards += 1
    return text[len(prompt) :][:count], forwards


def decode_plainly(model: Any, prompt: list[int], count: int) -> list[int]:
    cache, text = new_cache(model), prompt.copy()
    for _ in range(count):
        text.append(int(logits_of(model, cache, [text[cache.get_seq_length() :]])[0, -1].argmax()))
    return text[len(prompt) :]


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--draft", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=48, help="how many to write")
    args = parser.parse_args()
    if args.tokens < 1:
        parser.error("--tokens must be at least 1")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model, draft = (
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        for name in (args.model, args.draft)
    )
    prompt = tokenizer(topics["objects"][:2000]).input_ids[:PROMPT_TOKENS]

    written, forwards = speculate(model, draft, prompt, args.tokens)
    print(f"...{tokenizer.decode(prompt[-20:])}[{tokenizer.decode(written)}]\n")
    print(f"After {len(prompt)} tokens, with a window of {WINDOW}:")
    print(f"{len(written)} tokens in {forwards} forwards of {1 + DEPTH * WIDTH} nodes each.")
    if written != decode_plainly(model, prompt, args.tokens):
        raise SystemExit("Plain greedy decoding gives another text.")
    print("Plain greedy decoding gives the same text.")


if __name__ == "__main__":
    main()
