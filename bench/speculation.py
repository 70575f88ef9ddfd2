"""Times plain greedy decoding against prompt lookup and a draft model, end to end, past the window.

Run it on an idle machine. Reading the prompt is not timed, and each text is checked against the
plain one.
"""

import argparse
import copy
import statistics
import time
from dataclasses import dataclass, field
from pydoc_data.topics import topics
from typing import Any

import torch
from flags import positive, windowed_parser

import sinkwell as sw
from sinkwell.cli.generate import DEFAULT_DRAFT_TOKENS
from sinkwell.cli.generate.run import prompt_ids
from sinkwell.cli.generate.speculation import Tally, load_draft, new_assistant, tallied
from sinkwell.cli.shared.flags import DEFAULT_MODEL
from sinkwell.cli.shared.model import Model, Policy, load_model, use_threads
from sinkwell.cli.shared.reading import read_all
from sinkwell.cli.shared.values import count
from sinkwell.transformers import SinkwellCache
from sinkwell.transformers._planning import why_not_streaming

LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
BACKGROUND = " ".join(topics["objects"].split()[:230])
PASSAGE = " ".join(topics["truth"].split()[:80])
# For each prompt: what a chat model is asked, and what any other model continues.
PROMPTS = {
    "ordinary": (
        f"{BACKGROUND}\n\nThat is enough about Python. Write a story about a lighthouse keeper.",
        f"{BACKGROUND}\n\nThat is enough about Python. In 1871 the keeper of the lighthouse",
    ),
    "copy-heavy": (
        f"{BACKGROUND}\n\nRepeat this paragraph word for word:\n\n{PASSAGE}",
        f"{BACKGROUND}\n\nThe original:\n{PASSAGE}\n\nAn exact copy:\n{PASSAGE[:24]}",
    ),
}


@dataclass
class Runs:
    """What one way of decoding did in each round."""

    speeds: list[float] = field(default_factory=list)
    texts: list[list[int]] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    def add(self, model: Model, cache: SinkwellCache, ids: torch.Tensor, **options: Any) -> None:
        start = time.perf_counter()
        with tallied(model) as self.tally:
            text = model.network.generate(
                ids[None],
                attention_mask=torch.ones_like(ids[None]),
                cache=copy.copy(cache),
                **options,
            )[0, len(ids) :]
        self.speeds.append(len(text) / (time.perf_counter() - start))
        self.texts.append(text.tolist())


def measure(
    model: Model, draft: Model | None, policy: Policy, ids: torch.Tensor, args: argparse.Namespace
) -> dict[str, Runs]:
    cache = model.new_cache(policy, args.draft_tokens)
    read_all(model, cache, ids[:-1], "reading")
    modes: dict[str, dict[str, Any]] = {
        "plain": {},
        "lookup": {"prompt_lookup_num_tokens": args.draft_tokens},
    }
    if draft:
        assistant = new_assistant(draft, policy, args.draft_tokens)
        read_all(draft, assistant.cache, ids[:-1], "reading for drafts")
        after_prompt = assistant.cache
        modes["draft"] = {"assistant_model": assistant}
    runs = {name: Runs() for name in modes}
    for turn in range(1 + args.rounds):
        for name, mode in modes.items():
            if draft:
                assistant.cache = copy.copy(after_prompt)
            # The first round is short, and only warms up.
            into, tokens = (runs[name], args.tokens) if turn else (Runs(), 4)
            into.add(model, cache, ids, max_new_tokens=tokens, min_new_tokens=tokens, **mode)
    return runs


def cells(runs: Runs, plain: Runs) -> list[str]:
    text, tally = plain.texts[0], runs.tally
    gain = statistics.median(a / b for a, b in zip(runs.speeds, plain.speeds, strict=True))
    differences = [
        index for each in runs.texts for index, token in enumerate(each) if token != text[index]
    ]
    # A model that falls into a loop flatters speculation, so the table shows it.
    quartets = [tuple(text[index : index + 4]) for index in range(len(text) - 3)]
    return [
        f"{statistics.median(runs.speeds):.1f} ({min(runs.speeds):.1f} to {max(runs.speeds):.1f})",
        f"{gain:.2f}x",
        f"{tally.accepted(len(text)) / tally.drafts:.0%} of {tally.drafts}" if tally.drafts else "",
        f"{len(text) / tally.forwards:.2f}",
        f"{1 - len(set(quartets)) / len(quartets):.0%}",
        f"differs from token {min(differences)}" if differences else "same",
    ]


def arguments() -> argparse.Namespace:
    parser = windowed_parser(__doc__, window=252, model=LARGER_MODEL)
    add = parser.add_argument
    add("--draft", default=DEFAULT_MODEL, help="a model of the same tokenizer, or 'none'")
    add("--tokens", type=count(4), default=64, help="to write in each run")
    add("--draft-tokens", type=positive, default=DEFAULT_DRAFT_TOKENS)
    add("--rounds", type=positive, default=3)
    return parser.parse_args()


@torch.inference_mode()
def main() -> None:
    args = arguments()
    use_threads(args.threads)
    model = load_model(args.model, args.dtype)
    policy = Policy(4, args.window, streaming=not why_not_streaming(model.network.base_model))
    draft = None if args.draft == "none" else load_draft(args.draft, model, policy)
    print(f"{args.model}, with the draft model {args.draft}")
    print(f"{sw.info()['isa']}, {args.dtype}, {args.threads} threads, PyTorch {torch.__version__}")
    print(
        f"{args.tokens} tokens with {policy}, and up to "
        f"{args.draft_tokens} drafts. The median and range of {args.rounds} interleaved rounds."
    )
    print("Loops: the share of the text's runs of four tokens that it had already written.\n")
    headings = ["prompt", "mode", "tokens per second", "gain", "accepted"]
    headings += ["tokens per forward", "loops", "text"]
    print(f"| {' | '.join(headings)} |\n{'| --- ' * len(headings)}|")
    all_same = True
    chat = bool(model.tokenizer.chat_template)
    for kind, (question, beginning) in PROMPTS.items():
        ids = prompt_ids(model, question if chat else beginning, chat)
        if len(ids) <= 4 + args.window:
            raise SystemExit(f"A prompt of {len(ids)} tokens does not fill that --window.")
        runs = measure(model, draft, policy, ids, args)
        for mode, each in runs.items():
            row = [f"{kind}, {len(ids)} tokens", mode, *cells(each, runs["plain"])]
            print(f"| {' | '.join(row)} |", flush=True)
            all_same &= row[-1] == "same"
    if not all_same:
        raise SystemExit("A text differs from the plain one, so its times do not compare.")


if __name__ == "__main__":
    main()
