"""Loads the model that the flags name, and makes caches for it."""

import argparse
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from ..._core import info, set_threads
from ..._errors import ArgumentError, DeviceError, Error
from ..._layer import Storage, StorageName
from ..._pretrained import load_pretrained
from ...distributed import Shard
from ...transformers import SinkwellCache
from ...transformers._planning import (
    CPU,
    DEFAULT_MAX_FORWARD,
    DEFAULT_REWIND,
    DEFAULT_SINK_TOKENS,
    DTYPE_OF,
    check_config,
    check_room,
    context_length,
    expect_length,
    profile_of,
    usable_device,
    why_not_streaming,
    widest_window,
)
from .flags import DEFAULT_WINDOW
from .launch import Launch, current_launch
from .processor import fast_dtype
from .terminal import note
from .tokens import Tokeniser
from .values import OWN_LAYERS


@dataclass(frozen=True)
class Policy:
    """What the cache keeps. Without a window, it follows the model's own layers."""

    sink_tokens: int = 0
    window: int | None = None
    streaming: bool = False
    recall: int | None = None

    @property
    def is_bounded(self) -> bool:
        return self.window is not None and self.recall is None

    def __str__(self) -> str:
        if self.window is None:
            return "no imposed window"
        positions = "" if self.streaming else ", absolute positions"
        recall = f" + recall {self.recall:,}" if self.recall else ""
        return f"{self.sink_tokens:,} sink tokens + window {self.window:,}{recall}{positions}"


@dataclass
class Model:
    network: Any
    tokenizer: Any
    storage: Storage | None = None
    max_forward: int = DEFAULT_MAX_FORWARD
    max_bytes: int | None = None
    rewind: int = DEFAULT_REWIND
    page_folder: Path | None = None
    # Each rank's layers, if the model is split.
    ranges: list[range] = field(default_factory=list)
    # Its authors' settings for `generate`, which `network` no longer has.
    recommended: dict[str, Any] = field(default_factory=dict)

    @property
    def context_length(self) -> int:
        return context_length(self.network.config) or sys.maxsize

    @property
    def end_tokens(self) -> set[int]:
        ends = self.network.generation_config.eos_token_id
        return set(ends if isinstance(ends, list) else [ends]) - {None}

    def fit_window(self, window: int) -> int:
        """`window`, or the widest of the model's own if they are all narrower."""
        return min(window, widest_window(list(profile_of(self.network).layers)) or window)

    def cache_options(self, policy: Policy, drafts: int = 0) -> dict[str, Any]:
        return asdict(policy) | {
            "storage": self.storage,
            "rewind": max(self.rewind, drafts),
            "max_forward": self.max_forward,
            "max_bytes": self.max_bytes,
            "page_folder": self.page_folder,
        }

    def new_cache(self, policy: Policy, drafts: int = 0, *, length: int = 0) -> SinkwellCache:
        """`length` is that of a text which it will be fed in pieces."""
        cache = SinkwellCache(self.network, **self.cache_options(policy, drafts))
        expect_length(cache, length)
        return cache

    def check_room(self, policy: Policy, tokens: int, drafts: int = 0, sequences: int = 1) -> None:
        """A text is fed in pieces, so a cache would otherwise refuse it only part of the way."""
        check_room(self.new_cache(policy, drafts), [tokens + drafts] * sequences)

    def check_length(self, tokens: int, advice: str, role: str = "this model") -> None:
        profile_of(self.network).check_length(tokens, advice, role)

    def warn_of_length(self, policy: Policy, tokens: int, *, is_window_given: bool) -> None:
        """Says so if a query may see further back than the model was trained to."""
        context = self.context_length
        if policy.window is None or (policy.recall and not policy.streaming):
            cause = f"the text, of up to {tokens:,} tokens, is" if tokens > context else None
        elif policy.sink_tokens + policy.window > context and (is_window_given or tokens > context):
            cause = f"{policy.sink_tokens:,} sink tokens and a --window of {policy.window:,} are"
        else:
            cause = None
        if cause:
            note(
                f"warning: {cause} longer than the model's context of {context:,}. It was not "
                "trained to see that far, and may predict badly there. Give a smaller --window."
            )

    def tokeniser_for(self, text: str, *, trusting: bool) -> Tokeniser:
        """Says so if a user's `text` spells a control token that will stay text."""
        tokeniser = Tokeniser(self.tokenizer, trusting=trusting)
        if spelt := tokeniser.control_in(text):
            note(f"{spelt} is read as plain text. --control-tokens makes it the model's own token.")
        return tokeniser


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except torch.OutOfMemoryError:
        raise DeviceError(
            f"the GPU has no room for the model {name}. Choose another --device, a narrower "
            "--dtype, or split the layers with torchrun."
        ) from None
    except Exception as error:  # each layer of the loader has errors of its own
        advice = "Check its files" if Path(name).exists() else "Give a hub name or a folder"
        raise ArgumentError(f"cannot load the model {name}: {_cause(error)}. {advice}.") from error


def _cause(error: BaseException) -> str:
    """The first paragraph of its message, and that of the error which it stands for."""
    said = [
        textwrap.shorten(str(each).strip().split("\n\n")[0], 400).rstrip(".") or type(each).__name__
        for each in (error, error.__cause__ or error.__context__ or error)
    ]
    return said[0] if said[1] in said[0] else f"{said[0]} ({said[1]})"


def torch_dtype(name: StorageName | None, device: torch.device) -> torch.dtype:
    return DTYPE_OF[name or (fast_dtype() if device == CPU else "bf16")]


def use_threads(threads: int | None) -> None:
    set_threads(threads)
    torch.set_num_threads(info()["threads"])


def load_config(name: str, *, may_be_file: bool = False) -> Any:
    transformers.logging.set_verbosity_error()
    if not os.isatty(2) or current_launch().local_rank:
        transformers.logging.disable_progress_bar()
    path = Path(name)
    is_path = path.exists() or name.startswith((".", "/", "~")) or path.name == "config.json"
    if is_path and not ((path / "config.json").is_file() or (may_be_file and path.is_file())):
        wanted = "a config file, or a folder" if may_be_file else "a folder"
        raise ArgumentError(f"cannot load the model {name}: it is not {wanted} with a config.json.")
    with loading(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_network(name: str, dtype: StorageName | None, device: torch.device = CPU) -> Any:
    check_config(load_config(name))
    with loading(name):
        network = load_pretrained(AutoModelForCausalLM, name, dtype=torch_dtype(dtype, device))
        return network if device == CPU else network.to(device)


def load_model(
    name: str,
    dtype: StorageName | None = None,
    storage: Storage | None = None,
    device: torch.device = CPU,
) -> Model:
    return _with_tokenizer(name, load_network(name, dtype, device), storage)


def _with_tokenizer(name: str, network: Any, storage: Storage | None) -> Model:
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name)
    if not tokenizer("a", add_special_tokens=False).input_ids:
        raise ArgumentError(f"cannot load the model {name}: it has no tokenizer files.")
    if tokenizer.vocab_size > network.get_input_embeddings().num_embeddings:
        raise ArgumentError(f"cannot load the model {name}: its tokenizer has too many tokens.")
    own = network.generation_config
    # Only the model's special tokens are kept: its authors' sampling settings are not asked for.
    network.generation_config = GenerationConfig(
        bos_token_id=own.bos_token_id, eos_token_id=own.eos_token_id, pad_token_id=own.pad_token_id
    )
    return Model(network, tokenizer, storage, recommended=own.to_diff_dict())


def flag_that_needs_window(args: argparse.Namespace) -> str | None:
    return "--sink-tokens" if args.sink_tokens else "--recall" if args.recall else None


def check_window_flags(args: argparse.Namespace) -> None:
    if args.window == OWN_LAYERS and (flag := flag_that_needs_window(args)):
        raise ArgumentError(f"{flag} needs a window, but --window is {OWN_LAYERS}.")


def load_from_flags(args: argparse.Namespace, shard: Shard | None) -> tuple[Model, Policy]:
    check_window_flags(args)
    if shard is None:
        model = _load_whole(args)
    else:
        # The budgets are the shards' own.
        model = _with_tokenizer(args.model, shard.model, args.storage)
        model.ranges = shard.ranges
    if args.max_forward:
        model.max_forward = args.max_forward[0]
    model.page_folder = args.page_folder
    return model, _policy(args, model)


def _load_whole(args: argparse.Namespace) -> Model:
    for flag, value in (("--split", args.split), ("--timeout", args.timeout)):
        if value is not None:
            raise ArgumentError(
                f"{flag} needs several ranks: torchrun --nproc-per-node 2 -m sinkwell ..."
            )
    max_bytes, _ = Launch().limits(args)
    use_threads(args.threads)
    device = usable_device("--device", Launch().device(args))
    model = load_model(args.model, args.dtype, args.storage, device)
    model.max_bytes = max_bytes
    return model


def _policy(args: argparse.Namespace, model: Model) -> Policy:
    obstacle = None if args.no_streaming else why_not_streaming(model.network)
    is_wanted = args.window is not None or flag_that_needs_window(args)
    if args.window == OWN_LAYERS or (obstacle and not is_wanted):
        return Policy()
    if obstacle:
        raise ArgumentError(f"{obstacle}, so it cannot stream. Add --no-streaming to use a window.")
    sink_tokens = DEFAULT_SINK_TOKENS if args.sink_tokens is None else args.sink_tokens
    window = args.window or model.fit_window(DEFAULT_WINDOW)
    return Policy(sink_tokens, window, not args.no_streaming, args.recall)
