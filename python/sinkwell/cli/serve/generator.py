"""Stands for the model in transformers' server, and gives each request a cache of sinkwell's."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import Any

import torch

from ..._errors import CapacityError
from ..._prefixes.store import Store
from ...transformers import SinkwellCache, SinkwellPrefixes
from ...transformers._planning import (
    expect_same_weights,
    has_changing_rope,
    profile_of,
    without_head,
)
from ..shared.model import Model, Policy
from ..shared.stores import PREFIX_BYTES
from ..shared.terminal import note
from .fields import Settings
from .job import Job, RequestError
from .room import ENDLESS, room_of


def new_prefixes(
    model: Model, policy: Policy, stores: Sequence[Store] = ()
) -> SinkwellPrefixes | None:
    """The server's one index, or None if texts that begin alike do not have the same keys."""
    if has_changing_rope(model.network) and not stores:
        return None
    return SinkwellPrefixes(
        model.new_cache(policy), max_bytes=model.max_bytes or PREFIX_BYTES, stores=stores
    )


class Generator:
    def __init__(self, model: Model, policy: Policy, stores: Sequence[Store] = ()) -> None:
        self.model = model
        self.device = model.network.device
        self.room = room_of(model, policy)
        self._policy = policy
        expect_same_weights(model.network)
        self._prefixes = new_prefixes(model, policy, stores)
        self._is_hybrid = bool(profile_of(model.network).recurrent)
        self._ends = torch.tensor([*{*model.end_tokens, model.tokenizer.eos_token_id} - {None}])
        self._running = threading.Lock()
        self._is_closed = False
        # As in transformers' own server, a request starts from what the model's authors recommend.
        # Where they say nothing, `generate` would sample from only 50 tokens.
        own = {name: model.recommended.get(name) for name in Settings.model_fields}
        vars(model.network.generation_config).update(own, top_k=own["top_k"] or 0)

    def __str__(self) -> str:
        tokens = self.room.tokens
        length = "any length" if tokens == ENDLESS else f"up to {tokens:,} tokens"
        sharing = "" if self._prefixes else "; this model's RoPE lets no prefix be shared"
        return f"{self._policy}; requests of {length}{sharing}"

    def close(self) -> None:
        """Has the running request fail at its next forward, and all later ones at once."""
        self._is_closed = True

    def wait(self) -> None:
        """Python aborts if it exits while another thread is inside PyTorch."""
        with self._running:
            if self._prefixes:
                self._prefixes.flush()  # A signal may end the process without Python's own exit.

    def generate(self, job: Job, input_ids: torch.Tensor, **options: Any) -> torch.Tensor:
        try:
            with self._running:
                self._check_wanted(job)
                return self._generate(job, input_ids, options)
        except Exception as error:
            job.failure = _told(error)
        finally:
            torch.seed()  # or one request's seed would decide the next one's answer
            job.begin()
        raise ValueError(str(job.failure))

    def _check_wanted(self, job: Job) -> None:
        if self._is_closed:
            raise RequestError("the server is shutting down.", 503)
        if job.is_abandoned:
            raise RequestError("the client has left.")

    @torch.inference_mode()
    def _generate(self, job: Job, prompt: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
        network, text, start = self.model.network, prompt, time.perf_counter()

        def after_token(ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            nonlocal text
            text = ids
            job.begin()
            has_stopped = self._ends_in_stop(ids[0, prompt.shape[1] :], job.stops)
            return ids.new_full((1,), has_stopped, dtype=torch.bool)

        options["stopping_criteria"] = [*options.get("stopping_criteria", ()), after_token]
        marks = self._marks(prompt)
        cache = self._lookup(job, prompt, marks)
        job.cached_tokens = cache.get_seq_length()
        # Each chunk of a prompt is embedded by itself, so a long one can be given up part way.
        embedding = network.get_input_embeddings()
        outcome = ", stopped"
        try:
            with embedding.register_forward_pre_hook(lambda *_: self._check_wanted(job)):
                self._keep_states(job, prompt, marks, cache)
                network.generate(prompt, cache=cache, **options)
            outcome = ""
        finally:
            try:
                # Also after a hang-up: a client that has timed out is likely to ask again.
                self._insert(job, text, cache)
            finally:
                held = cache.bytes_in_use
                cache.reset()  # now, since a traceback may keep the object
            note(
                f"{prompt.shape[1]:,} prompt tokens, {job.cached_tokens:,} of them cached; wrote "
                f"{text.shape[1] - prompt.shape[1]:,}{outcome}; "
                f"{time.perf_counter() - start:.2f} s; cache {held / 2**20:.1f} MiB"
            )
        return text

    def _ends_in_stop(self, answer: torch.Tensor, stops: list[str]) -> bool:
        """`stop_strings` would sort the vocabulary for each request, and match in the prompt."""
        if not stops:
            return False
        # A token is at least a byte, and a decoder may drop a space from the first.
        reach = 4 * max(map(len, stops)) + 1
        ending = self.model.tokenizer.decode(answer[-reach:])
        return any(stop in ending for stop in stops)

    def _marks(self, prompt: torch.Tensor) -> list[int]:
        """Where requests tend to part: after the first message, and after each of the last two."""
        ends = (torch.isin(prompt[0, :-1].cpu(), self._ends).nonzero()[:, 0] + 1).tolist()
        return sorted({*ends[:1], *ends[-2:]})

    def _lookup(self, job: Job, prompt: torch.Tensor, marks: list[int]) -> SinkwellCache:
        if self._prefixes is None:
            return self.model.new_cache(self._policy)
        marks = [] if self._is_hybrid else marks
        return self._prefixes.lookup(prompt, marks=marks, namespace=job.namespace)

    def _keep_states(
        self, job: Job, prompt: torch.Tensor, marks: list[int], cache: SinkwellCache
    ) -> None:
        """A recurrent state is known only between forwards, so a hybrid pauses at each mark."""
        for mark in marks if self._is_hybrid and self._prefixes else ():
            if (read := cache.get_seq_length()) < mark:
                without_head(self.model.network)(input_ids=prompt[:, read:mark], cache=cache)
                self._insert(job, prompt, cache)

    def _insert(self, job: Job, text: torch.Tensor, cache: SinkwellCache) -> None:
        if self._prefixes is not None and cache.get_seq_length():
            self._prefixes.insert(cache, text, namespace=job.namespace)


def _told(error: Exception) -> RequestError:
    """A new error, which keeps none of the model's frames alive."""
    if isinstance(error, RequestError):
        return RequestError(str(error), error.status)
    if isinstance(error, CapacityError | torch.OutOfMemoryError):
        return RequestError(str(error), 503)
    if isinstance(error, ValueError):  # as `generate` refuses a setting
        return RequestError(str(error))
    logging.getLogger(__name__).error("sinkwell: a request has failed", exc_info=error)
    return RequestError(f"{type(error).__name__}: {error}", 500)
