"""sgl-kernel-xpu's `flash_attn_with_kvcache`, called as SGLang calls it. It does not append."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._gpu import Gpu
from ..runner import UnsupportedError
from .inputs import Inputs
from .pages import Pages
from .runner import Runner, repeatable

PAGE_SIZES = (64, 128)


def load() -> Any:
    try:
        return importlib.import_module("sgl_kernel.flash_attn").flash_attn_with_kvcache
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"sgl-kernel-xpu cannot be imported: {error}") from error


def settings(gpu: Gpu, inputs: Inputs) -> dict[str, Callable[[], Runner]]:
    """It refuses for itself what it lacks, such as sinks at most head sizes."""
    function = load()
    return {
        f"pages of {size}": partial(_runner, gpu, inputs, function, size) for size in PAGE_SIZES
    }


def _runner(gpu: Gpu, inputs: Inputs, function: Callable[..., Tensor], size: int) -> Runner:
    work, pages = inputs.work, Pages(inputs, size)
    query = inputs.query.flatten(0, 1)
    attend = partial(
        function,
        cache_seqlens=pages.lengths,
        page_table=pages.table,
        cu_seqlens_q=torch.arange(0, len(query) + 1, work.queries).to(pages.table),
        max_seqlen_q=work.queries,
        max_seqlen_k=max(work.keys),
        # Its kernel reads them as the query's type, without a check.
        sinks=None if inputs.sinks is None else inputs.sinks.to(query.dtype),
        causal=work.queries > 1,
    )
    return repeatable(gpu, lambda: [attend(query, keys, values) for keys, values in pages.layers])
