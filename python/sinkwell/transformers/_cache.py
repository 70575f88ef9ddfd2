"""The cache object that transformers is given."""

import operator
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Self

import torch
from transformers.cache_utils import Cache as HostCache

from .. import _torch_gpu
from .._core import Tree
from .._errors import ArgumentError, shown
from .._layer import Storage
from .._limits import MOST_SEQUENCES
from ._calls.binding import Binding
from ._calls.notices import notice_calls, notice_generate
from ._chunks.inputs import checked_text
from ._compiled.guest import CompiledGuest
from ._contents.methods import OpenContents
from ._model.layout import decoder_of, unwrapped
from ._model.rope import rope_border
from ._model.transfers import CPU
from ._outer_layers import OuterLayers, refuse_tensors
from ._probe.learning import quick_plan
from ._saving.files import load_row, save_row
from ._saving.pickles import Traits, pickled, unpickled
from ._text.align import Text, align
from ._text.batch import Batch
from ._text.choice import new_pool
from ._text.drafts import Drafts

DEFAULT_REWIND = 64
DEFAULT_MAX_FORWARD = 512


class SinkwellCache(HostCache, CompiledGuest, OpenContents):
    """Goes into `generate` or `forward` as `cache`, and makes them attend with sinkwell.

    Args:
        model: A loaded model on the CPU or on GPUs, with or without PEFT's adapters. Each layer's
            pages lie on that layer's device. With any other cache the model behaves as before.
        sink_tokens: How many first tokens stay visible beside `window`. 4 unless given.
        window: How many recent tokens each query sees. None follows the model's own layers.
        storage: A storage type of `Layer`, or a (key, value) pair. The model's dtype unless given.
        streaming: Measure distances inside the cache, so that text can run past the model's
            context length. On when there is a `window`, unless False.
        rewind: How many tokens `crop` can take back once the window has filled, and so the
            most drafts that `generate` may try at a time.
        max_forward: Longer inputs go through the model in chunks of this many tokens.
        max_bytes: The most that the cache's pages may take on a device. Chunks are cut to fit it.
        recall: The layers that get `window` keep all their keys, and each token also reads so many
            older ones, in the blocks that match it best. Only on the CPU.
        page_folder: On the CPU, the pages lie in mapped files in this folder, and not in memory.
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
        recall: int | None = None,
        page_folder: str | os.PathLike[str] | None = None,
    ) -> None:
        model = unwrapped(model)
        decoder = decoder_of(model)
        if max_forward is None:
            raise ArgumentError("SinkwellCache: max_forward is None, but must be a chunk length.")
        policy: dict[str, Any] = {"sink_tokens": sink_tokens, "window": window}
        policy |= {"storage": storage, "streaming": streaming, "recall": recall}
        runner = quick_plan(model, policy)
        limits: dict[str, Any] = {"max_forward": max_forward, "rewind": rewind}
        limits |= {"max_bytes": max_bytes, "page_folder": page_folder}
        pool = new_pool(decoder, runner.layers, runner.placement.layers, **limits)
        embeds_types = runner.intake.embeds_types
        traits = Traits(decoder.config.model_type, rope_border(decoder), policy, embeds_types)
        self._set_up(Batch(pool, runner.profile.packs), traits, Binding(model, runner))

    def _set_up(self, batch: Batch, traits: Traits, binding: Binding | None) -> None:
        notice_generate()
        self._traits = traits
        self._binding = binding
        self._adopt(batch)

    def _adopt(self, batch: Batch) -> None:
        self._batch = batch
        self._take_handle()
        vars(self).pop("layers", None)
        super().__init__(layers=OuterLayers(batch, self._binding and self._binding.decoder))

    def __setattr__(self, name: str, value: object) -> None:
        if name == "layers" and name in vars(self):
            refuse_tensors("layers cannot be replaced")
        super().__setattr__(name, value)

    @property
    def bytes_in_use(self) -> int:
        """The bytes of pages that this cache and its copies hold, shared ones once."""
        sources = {row.source for row in self._batch.rows if row.source}
        return self._batch.pool.bytes_in_use + sum(source.bytes_in_use for source in sources)

    @property
    def batch_size(self) -> int:
        return len(self._batch.rows) or -1

    @property
    def is_initialized(self) -> bool:
        return self._batch.columns > 0

    def reset(self) -> None:
        """Forget everything."""
        self._batch.clear()
        self._speculates, self._set_aside = False, None

    def align(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
    ) -> int:
        """Goes back to the beginning that the cached text has in common with this one.

        The arguments are the whole text, as the model will get it. Its last token is never kept,
        because that has to be read for its logits. Nothing is kept if the model's weights or
        adapters have changed. `generate` does all this by itself, and `forward` does not.

        Returns:
            How many tokens are kept, padding included: the new `get_seq_length()`.

        Raises:
            ArgumentError: The cache cannot go back that far. Nothing has changed.
        """
        given = {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        text = Text(
            *checked_text("align", {"input_ids": input_ids, **given}, self._traits.embeds_types)
        )
        batch = self._batch
        batch.require_no_tree("align")
        batch.lengths(len(text.marks))  # for its refusal
        if batch.columns and self._may_serve(text):
            align(batch, text)
        else:
            batch.clear()
        return batch.columns

    def save(
        self, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
    ) -> None:
        """Writes a cache of one row to a file, with its tokens and the model's identity.

        `metadata` is the caller's own, which `sinkwell.inspect_saved` gives back.
        """
        row = self._batch.only_row("save")
        save_row(
            self._batch.pool, row, self._function(), path, {} if metadata is None else metadata
        )

    def load(self, path: str | os.PathLike[str]) -> int:
        """Replaces what the cache holds with a saved one, and returns its `get_seq_length()`.

        Raises:
            FormatError: The file is damaged, or from another model, adapter, window or storage
                type. Nothing has changed.
        """
        self._batch.require_no_tree("load")
        binding = self._bound("load")
        pool = binding.pool_for(self._batch, self._batch.pool.layers)
        row, function = load_row(pool, path, binding.decoder, binding.runner.recurrent)
        self._batch.replace(pool, [row] if row.columns else [], function)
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
                f"drafts: {self._traits.model_type} would read a tree's nodes as a chain. "
                "Only models that take positions from position_ids alone can verify a tree."
            )
        return self._batch.open_tree(tree)

    def activate_past_recording(self, recurrent_states_to_keep: int = 0, **_: Any) -> None:
        """How `generate` announces drafts, and how many at a time."""
        if not self._bound("generate").runner.profile.goes_back:
            raise ArgumentError(
                "SinkwellCache: the state of this model's recurrent layers cannot take drafts "
                "back. Generate without assistant_model and prompt_lookup_num_tokens."
            )
        self._check_drafts(recurrent_states_to_keep)
        self._speculates = True

    def crop(self, tokens_to_remove: int) -> None:
        """Forget the last n columns, given as -n."""
        count = -_integer("crop: the argument", tokens_to_remove)
        if count < 0:
            raise ArgumentError(
                f"crop: the argument is {-count}, but must be minus the number of tokens to remove."
            )
        if count and count >= self._batch.columns:
            self._batch.clear()
        else:
            self._batch.truncate(self._batch.columns - count)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        """Keep these rows. Repeated ones share their pages. Indices on a GPU are waited for."""
        if self._batch.rows:
            if _torch_gpu.holds(indices):
                indices = indices.cpu()
            try:
                every = torch.arange(len(self._batch.rows), device=CPU)
                rows = every[indices,].reshape(-1).tolist()
            except (IndexError, RuntimeError, TypeError, ValueError) as error:
                raise ArgumentError(f"SinkwellCache: no such rows: {error}.") from None
            self._batch.rows = self._batch.select(rows).rows

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        count, rows = _integer("batch_repeat_interleave: repeats", repeats), len(self._batch.rows)
        if count < 0 or count * rows > MOST_SEQUENCES:
            raise ArgumentError(
                f"batch_repeat_interleave: repeats is {count}, but must give from 0 to "
                f"{MOST_SEQUENCES} rows."
            )
        self._batch.repeat(count)

    def __iter__(self) -> NoReturn:
        refuse_tensors("its keys and values cannot be listed")

    def __copy__(self) -> Self:
        """A fork for the same model, in the same pool."""
        return self._with_batch(self._batch.select(range(len(self._batch.rows))))

    def _with_batch(self, batch: Batch) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._adopt(batch)
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        if self._binding is None or id(self._binding.decoder) not in memo:
            return self.__copy__()
        # The model has been copied too, and the copy of the cache is for that.
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return pickled(self._batch, self._function(), self._traits)

    def __setstate__(self, state: dict[str, Any]) -> None:
        notice_calls()
        self._set_up(*unpickled(state), None)

    def __repr__(self) -> str:
        return f"SinkwellCache({self._batch.columns} tokens seen, {self.bytes_in_use} bytes)"


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {shown(value)}, but must be an integer.") from None
