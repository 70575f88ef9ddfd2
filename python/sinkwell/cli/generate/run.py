"""`sinkwell generate`."""

import argparse
import sys
import time
from typing import Any

import torch

from ..._errors import ArgumentError
from ...distributed import Shard
from ...transformers import SinkwellCache, SinkwellPrefixes
from ..shared.model import Model, load_from_flags
from ..shared.printing import Printer
from ..shared.prompt_cache import PromptCache
from ..shared.reading import read_all
from ..shared.sampling import sampling_from_flags
from ..shared.stores import PREFIX_BYTES, stores_from_flags
from ..shared.terminal import note
from ..shared.text_file import argument_or_file
from .speculation import draft_tokens, load_draft, new_assistant, tallied

# With --prompt-cache, the next prompt may differ in this many last tokens: another question, say.
SAVED_REWIND = 512


def _write_on(
    model: Model, cache: SinkwellCache, ids: torch.Tensor, **options: Any
) -> torch.Tensor:
    """The tokens that continue `ids`, of which the cache has seen all but the last."""
    ids = ids.to(model.network.device)
    with torch.inference_mode():
        text = model.network.generate(
            ids[None], attention_mask=torch.ones_like(ids[None]), cache=cache, **options
        )
    return torch.as_tensor(text[0, len(ids) :])


def _prompt(args: argparse.Namespace) -> str:
    if args.file is None and args.encoding:
        raise ArgumentError("--encoding applies to --file, and there is none.")
    if args.file is None and not args.prompt:
        raise ArgumentError("the prompt is empty. Give some text to continue.")
    return argument_or_file(args.prompt, args.file, args.encoding, "--file")


def prompt_ids(model: Model, prompt: str, chat: bool, *, trusting: bool = False) -> torch.Tensor:
    if chat and not model.tokenizer.chat_template:
        raise ArgumentError("--chat needs a model with a chat template, and this one has none.")
    tokeniser = model.tokeniser_for(prompt, trusting=trusting)
    if chat:
        return tokeniser.ids(tokeniser.render(("user", prompt)), start_token=False)
    return tokeniser.ids(prompt)


def _explain_silence(model: Model, chat: bool) -> None:
    advice = "--ignore-eos makes it go on."
    if model.tokenizer.chat_template and not chat:
        advice = f"If the prompt is a question or an instruction, add --chat. {advice}"
    note(f"the model ended the text at once. {advice}")


def _read_prompt(
    model: Model, cache: SinkwellCache, ids: torch.Tensor, file: PromptCache | None
) -> int:
    """Brings the cache up to all but the last of `ids`. Returns how many came from the file."""
    saved = kept = 0
    if file is not None:
        file.load(cache)
        saved = cache.get_seq_length()
    if saved:
        try:
            kept = cache.align(ids[None])
        except ArgumentError:  # The prompt departs from the saved one too early.
            cache.reset()
    read_all(model, cache, ids[kept:-1], "reading")
    if file is not None and kept < len(ids) - 1:
        file.save(cache)
    return kept


def _read_through(
    prefixes: SinkwellPrefixes, model: Model, ids: torch.Tensor
) -> tuple[SinkwellCache, int]:
    """A cache with all but the last of `ids`, and how many came from the stores."""
    cache = prefixes.lookup(ids)
    kept = cache.get_seq_length()
    read_all(model, cache, ids[kept:-1], "reading")
    if kept < len(ids) - 1:
        prefixes.insert(cache, ids)
        prefixes.flush()  # now, since a long answer would push the prompt out of memory
    return cache, kept


def run(args: argparse.Namespace, shard: Shard | None = None) -> None:
    prompt, options, drafts = _prompt(args), sampling_from_flags(args).options(), draft_tokens(args)
    if args.prompt_cache and args.prefix_store:
        raise ArgumentError("--prompt-cache and --prefix-store both keep the prompt. Give one.")
    stores = stores_from_flags(args)
    file = None if args.prompt_cache is None else PromptCache(args.prompt_cache, "generate")
    model, policy = load_from_flags(args, shard)
    if file is not None:
        model.rewind = SAVED_REWIND
    # A bare argument is the whole prompt, and so the place to write a template out by hand.
    is_bare = args.file is None and not args.chat
    ids = prompt_ids(model, prompt, args.chat, trusting=args.control_tokens or is_bare)
    if len(ids) == 0:
        raise ArgumentError("the model's tokenizer finds no tokens in the prompt.")
    length = len(ids) + args.max_new_tokens - 1
    model.check_length(length, "Lower --max-new-tokens")
    model.check_room(policy, length, drafts)
    assistant = None
    if args.lookup:
        # transformers does not shorten its last lookups to the tokens that are still wanted.
        model.check_length(length + drafts - 1, "Lower --max-new-tokens or --draft-tokens")
        options["prompt_lookup_num_tokens"] = drafts
    elif args.draft is not None:
        draft = load_draft(args.draft, model, policy)
        draft.check_length(length - 1, "Lower --max-new-tokens", "the draft model")
        options["assistant_model"] = assistant = new_assistant(draft, policy, drafts)
        read_all(draft, assistant.cache, ids[:-1], "reading for drafts")
    model.warn_of_length(policy, length, is_window_given=args.window is not None)
    cache = model.new_cache(policy, drafts, length=len(ids))
    if stores:
        limit = PREFIX_BYTES if policy.is_bounded and not model.max_bytes else None
        cache, kept = _read_through(
            SinkwellPrefixes(cache, max_bytes=limit, stores=stores), model, ids
        )
    else:
        kept = _read_prompt(model, cache, ids, file)
    if args.ignore_eos:
        options["min_new_tokens"] = args.max_new_tokens
    options["streamer"] = printer = Printer(model.tokenizer)
    start = time.perf_counter()
    with tallied(model) as tally:
        new = _write_on(model, cache, ids, max_new_tokens=args.max_new_tokens, **options)
    written = len(new)
    speed = written / (time.perf_counter() - start)
    if printer.is_blank and int(new[-1]) in model.end_tokens:
        _explain_silence(model, args.chat)
    source = "the prefix store" if stores else "the prompt cache" if file else None
    reused = f" after {kept:,} from {source}" if source else ""
    facts = [
        f"read {len(ids) - kept:,} tokens{reused}, wrote {written:,} at {speed:.1f} per second"
    ]
    if drafts:
        facts.append(tally.summary(written))
    facts += [str(policy), f"cache {cache.bytes_in_use / 2**20:.1f} MiB"]
    if model.ranges:
        facts.append(f"layers per rank {' + '.join(str(len(each)) for each in model.ranges)}")
    if assistant is not None:
        facts.append(f"draft cache {assistant.cache.bytes_in_use / 2**20:.1f} MiB")
    print("; ".join(facts), file=sys.stderr)
