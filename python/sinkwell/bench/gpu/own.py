"""Runs a workload on sinkwell: in its own cache, and over pages that PyTorch owns."""

from functools import partial

import torch

from ..._attention import attention
from ..._core import Cache, Step
from ..._gpu import Gpu
from ...flash_attn import flash_attn_with_kvcache
from ..storage import Storage
from .inputs import Inputs
from .pages import Pages
from .runner import Runner, repeatable

PAGE = 64
# The sequences of a batch take turns to grow by this many tokens, which interleaves their pages.
PIECE = 512


class OwnCache:
    """Holds all but the new tokens. Its calls begin a step, append, attend and commit."""

    def __init__(self, gpu: Gpu, inputs: Inputs, storage: Storage) -> None:
        work, held = inputs.work, inputs.held
        self._gpu, self._held, self._sinks = gpu, held, inputs.sinks
        self._cache = Cache([work.layer(storage)] * work.layers, device=gpu.name)
        self._batch = {self._cache.new_sequence(): work.queries for _ in work.keys}
        for first in range(0, held, PIECE):
            end = min(first + PIECE, held)
            key, value = (x[:, first:end].flatten(0, 1) for x in (inputs.key, inputs.value))
            with self._cache.step(dict.fromkeys(self._batch, end - first)) as step:
                for layer in range(work.layers):
                    attention(step=step, layer=layer, query=key, key=key, value=value)
        new = (inputs.query, inputs.key[:, held:], inputs.value[:, held:])
        self._new = [tensor.flatten(0, 1).contiguous() for tensor in new]
        self._outputs = [torch.empty_like(self._new[0]) for _ in range(work.layers)]

    def eager(self) -> Runner:
        def call() -> None:
            with self._cache.step(self._batch) as step:
                self._attend(step)

        return Runner(call, self._outputs.copy, self._restore)

    def replayed(self) -> Runner:
        cache, batch = self._cache, self._batch
        self.eager().call()  # Kernels are loaded outside the capture.
        self._restore()
        with cache.step(batch) as first:
            recording = first.record()
            launch = self._gpu.capture(lambda: self._attend(first))
            first.replay(recording, launch)
        self._restore()

        def call() -> None:
            with cache.step(batch) as step:
                step.replay(recording, launch)

        return Runner(call, self._outputs.copy, self._restore, kept=self)

    def _attend(self, step: Step) -> None:
        query, key, value = self._new
        for layer, out in enumerate(self._outputs):
            attention(
                step=step,
                layer=layer,
                query=query,
                key=key,
                value=value,
                sinks=self._sinks,
                out=out,
            )

    def _restore(self) -> None:
        for sequence in self._batch:
            sequence.rewind(sequence.length - self._held)


def through_flash_attn(gpu: Gpu, inputs: Inputs) -> Runner:
    pages = Pages(inputs, PAGE)
    attend = partial(
        flash_attn_with_kvcache,
        cache_seqlens=pages.lengths,
        page_table=pages.table,
        causal=True,
        sinks=inputs.sinks,
    )
    return repeatable(
        gpu, lambda: [attend(inputs.query, keys, values) for keys, values in pages.layers]
    )
