"""The cache object that transformers is given."""

import operator
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import torch
from transformers.cache_utils import Cache as HostCache

from .._autograd import forbid_backward
from .._core import Tree
from .._errors import ArgumentError
from .._layer import Storage
from ._batch import Batch, Drafts
from ._check import check_once
from ._chunks import Runner, hidden_states
from ._families import UNTESTED, family_of
from ._files import load_row, save_row
from ._inputs import WANTED, checked_inputs, checked_text
from ._layout import decoder_of, plan_layers
from ._pool import new_pool
from ._reminder import streamed
from ._repeats import without_repeats
from ._resume import without_held_tokens
from ._rotary import have_same_rope
from ._takeover import Guest, attach
from ._views import layer_views

DEFAULT_REWIND = 64
DEFAULT_MAX_FORWARD = 512


class SinkwellCache(HostCache, Guest):
    """Goes into `generate` or `forward` as `cache`, and makes them attend with sinkwell.

    Args:
        model: A loaded model on the CPU. With any other cache it behaves as before.
        sink_tokens: How many first tokens stay visible beside `window`. 4 unless given.
        window: How many recent tokens each query sees. None follows the model's own layers.
        storage: A storage type of `Layer`, or a (key, value) pair. The model's dtype unless given.
        streaming: Measure distances inside the cache, so that text can run past the model's
            context length. On when there is a `window`, unless False.
        rewind: How many tokens `crop` can take back once the window has filled, and so the
            most drafts that `generate` may try at a time.
        max_forward: Longer inputs go through the model in chunks of this many tokens.
        max_bytes: The most that the cache's pages may take. Chunks are shortened to fit it.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        sink_tokens: int | None = None,
        window: int | None = None,
        storage: Storage | None = None,
        streaming: bool | None = None,
        rewind: int = DEFAULT_REWIND,
        max_forward: int = DEFAULT_MAX_FORWARD,
        max_bytes: int | None = None,
    ) -> None:
        self._model = model
        self._decoder = decoder_of(model)
        if max_forward is None:
            raise ArgumentError("SinkwellCache: max_forward is None, but must be a chunk length.")
        layers = plan_layers(
            self._decoder,
            sink_tokens=sink_tokens,
            window=window,
            storage=storage,
            streaming=streaming,
        )
        self._runner = Runner(self._decoder, layers)
        self._most_drafts = rewind if any(layer and layer.window for layer in layers) else None
        self._speculates = False
        # The least length for which a RoPE that depends on the length picks its frequencies.
        self._expected_length = 0
        limits = {"max_forward": max_forward, "rewind": rewind, "max_bytes": max_bytes}
        pool = new_pool(self._decoder, layers, **limits)
        family = family_of(model)
        self._adopt(Batch(pool, family.packs), len(layers))
        if family is UNTESTED:
            check_once(self._decoder)

    def _adopt(self, batch: Batch, layers: int) -> None:
        self._batch = batch
        super().__init__(layers=layer_views(layers, lambda: batch.columns))
        attach(self._model, self)

    @property
    def bytes_in_use(self) -> int:
        """The bytes of pages that this cache and its copies hold, shared ones once."""
        return self._batch.pool.bytes_in_use

    @property
    def batch_size(self) -> int:
        return len(self._batch.rows) or -1

    def reset(self) -> None:
        """Forget everything."""
        self._batch.clear()
        self._speculates = False

    def align(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
    ) -> int:
        """Goes back to the beginning that the cached text has in common with this one.

        The arguments are the whole text, as `generate` will get it. Its last token is never kept,
        because that has to be read for its logits.

        Returns:
            How many tokens are kept, padding included: the new `get_seq_length()`.

        Raises:
            ArgumentError: The cache cannot go back that far. Nothing has changed.
        """
        marks, is_token = checked_text(
            input_ids, attention_mask, token_type_ids, self._decoder.config
        )
        self._batch.require_no_tree("align")
        lengths = (self._batch.lengths(len(marks)), is_token.sum(1))
        if not have_same_rope(self._decoder, *(max(each.tolist(), default=0) for each in lengths)):
            self._batch.clear()
        return self._batch.align(marks[:, :-1], is_token[:, :-1])

    def save(
        self, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Writes a cache of one row to a file, with its tokens and the model's identity.

        `metadata` is the caller's own, which `sinkwell.inspect_saved` gives back.
        """
        row = self._batch.only_row("save")
        save_row(self._batch.pool, row, path, self._decoder, metadata or {})

    def load(self, path: str | os.PathLike[str]) -> int:
        """Replaces what the cache holds with a saved one, and returns its `get_seq_length()`.

        Raises:
            FormatError: The file is damaged, or from another model, window or storage type.
                Nothing has changed.
        """
        self._batch.require_no_tree("load")
        row = load_row(self._batch.pool, path, self._decoder)
        self._batch.rows = [row] if row.columns else []
        self._speculates = False
        return self._batch.columns

    def drafts(self, tree: Tree) -> AbstractContextManager[Drafts]:
        """Makes the forward inside the `with` block verify a tree, with a token for each node.

            with cache.drafts(Tree([-1, 0, 0, 1])) as drafts:
                logits = model(tokens, cache=cache).logits
                drafts.accept([0, 2])

        Leaving the block keeps the accepted path, or nothing after an exception.
        """
        if not isinstance(tree, Tree):
            raise ArgumentError(
                f"drafts: tree is a {type(tree).__name__}, but must be a sinkwell.Tree(parents)."
            )
        if not self._batch.packs:
            raise ArgumentError(
                f"drafts: {self._decoder.config.model_type} would read a tree's nodes as a chain. "
                "Only models that take positions from position_ids alone can verify a tree."
            )
        return self._batch.open_tree(tree)

    def activate_past_recording(self, recurrent_states_to_keep: int = 0, **_: Any) -> None:
        """How `generate` announces drafts, and how many at a time."""
        if self._runner.recurrent:
            raise ArgumentError(
                "SinkwellCache: the state of this model's recurrent layers cannot take drafts "
                "back. Generate without assistant_model and prompt_lookup_num_tokens."
            )
        self._check_drafts(recurrent_states_to_keep)
        self._speculates = True

    def crop(self, tokens_to_remove: int) -> None:
        """Forget the last n columns, given as -n."""
        count, seen = -operator.index(tokens_to_remove), self._batch.columns
        if not 0 <= count <= seen:
            raise ArgumentError(
                f"crop: the argument is {-count}, but must be from {-seen} to 0: "
                "minus the number of tokens to remove."
            )
        self._batch.truncate(seen - count)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        """Keep these rows. Repeated ones share their pages."""
        if self._batch.rows:
            try:
                rows = torch.arange(len(self._batch.rows))[indices].reshape(-1).tolist()
            except IndexError as error:
                raise ArgumentError(f"SinkwellCache: no such rows: {error}.") from None
            self._batch.rows = self._batch.select(rows).rows

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self._batch.rows)).repeat_interleave(repeats))

    def __copy__(self) -> Self:
        """A fork for the same model, in the same pool."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._adopt(self._batch.select(range(len(self._batch.rows))), len(self.layers))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()

    def __repr__(self) -> str:
        return f"SinkwellCache({self._batch.columns} tokens seen, {self.bytes_in_use} bytes)"

    def _check_drafts(self, drafts: int) -> None:
        """Refuses drafts before they are stored, if `crop` might be unable to take them back."""
        if self._most_drafts is not None and drafts > self._most_drafts:
            raise ArgumentError(
                f"SinkwellCache: {drafts} drafts at a time are more than rewind="
                f"{self._most_drafts} can take back. Make the cache with rewind={drafts} or more, "
                "or lower prompt_lookup_num_tokens or the draft model's num_assistant_tokens."
            )

    def _prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # `generate` never says that it has stopped drafting, but its calls all give positions.
        verifies = self._speculates and arguments.get("position_ids") is not None
        wanted, config = arguments.get("logits_to_keep"), self._decoder.config
        if not (isinstance(wanted, int) and wanted > 0):
            return arguments
        if verifies:
            self._check_drafts(wanted - 1)
        arguments = without_held_tokens(arguments, self._batch, config)
        if arguments.get("output_hidden_states") or config.output_hidden_states:
            return arguments
        return arguments | {WANTED: wanted}

    def _run(self, decoder: Any, forward: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        if decoder is not self._decoder:
            raise ArgumentError("SinkwellCache: this cache was made for another model.")
        as_dict = arguments.pop("return_dict", decoder.config.return_dict)
        batch = self._batch
        arguments, repeats = without_repeats(arguments, batch)
        inputs = checked_inputs(arguments, decoder.config, batch)
        inputs.last_position = max(inputs.last_position, self._expected_length - 1)
        before = batch.columns
        try:
            output = self._runner.run(forward, inputs, batch, repeats)
        finally:
            if repeats > 1 and batch.columns > before:
                self.batch_repeat_interleave(repeats)
        output[self._runner.cache_argument] = self
        streamed.set(self._runner.rotates)
        if torch.is_grad_enabled():
            sources = [*decoder.parameters(), *inputs.per_token.values()]
            for state in hidden_states(output):
                forbid_backward(state, sources)
        return output.to_tuple() if as_dict is False else output
