"""From a model to a .pte file."""

import os
from pathlib import Path
from typing import Any

import torch
from executorch.extension.llm.export.export_passes import RemoveRedundantTransposes
from transformers.integrations.executorch import TorchExportableModuleForDecoderOnlyLM

from .._errors import ArgumentError
from .._layer import Storage
from .._output_file import check_writable, replacing
from ..transformers._model.parts import text_config
from ._lowering import lower
from ._model import DEFAULT_MAX_FORWARD, RingModel, replace_cache
from ._rotation import remove_idle_rotation

# As the context length of a program that has none.
NO_LIMIT = 2**31 - 1


def export(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    attention_sink: tuple[int, int] | str | None = None,
    max_forward: int = DEFAULT_MAX_FORWARD,
    max_length: int | None = None,
    storage: Storage | None = None,
    streaming: bool | None = None,
) -> None:
    """Write a program whose `forward` maps (input_ids, cache_position) to logits.

    Attention and the cache are sinkwell's, and the rest goes to XNNPACK where it can. `model` is a
    causal language model of transformers, and stays as it was. The options are `replace_cache`'s.
    """
    if isinstance(model, TorchExportableModuleForDecoderOnlyLM):
        raise ArgumentError("export takes the model itself, not an exportable module around it.")
    path = Path(path)
    check_writable(path)
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is a device or a pipe. Name a plain file.")
    rings = replace_cache(
        model,
        attention_sink=attention_sink,
        max_forward=max_forward,
        max_length=max_length,
        storage=storage,
        streaming=streaming,
    )
    write(lower(trace(rings, rings.max_forward), metadata(rings)), path)


def trace(module: torch.nn.Module, max_forward: int) -> torch.export.ExportedProgram:
    # An example of one token would fix the length at 1.
    tokens = min(max_forward, 3)
    length = torch.export.Dim("tokens", min=1, max=max_forward) if tokens > 1 else None
    example = torch.zeros((1, tokens), dtype=torch.long), torch.arange(tokens)
    with torch.no_grad():
        program = torch.export.export(module, example, dynamic_shapes=({1: length}, {0: length}))
    remove_idle_rotation(program.graph_module)
    # A model turns its tensors head-major for attention, and the op takes them as they were.
    RemoveRedundantTransposes()(program.graph_module)
    return program


def metadata(rings: RingModel) -> dict[str, Any]:
    """The constant methods, under the names by which ExecuTorch's runners ask for them."""
    generation = rings.model.generation_config
    ends = generation.eos_token_id
    values = {
        "get_max_seq_len": rings.max_forward,
        "get_max_context_len": rings.max_length or NO_LIMIT,
        "get_vocab_size": text_config(rings.model.config).vocab_size,
        "get_bos_id": generation.bos_token_id,
        "get_eos_ids": [ends] if isinstance(ends, int) else ends or None,
        "use_kv_cache": True,
        "enable_dynamic_shape": rings.max_forward > 1,
    }
    return {name: value for name, value in values.items() if value is not None}


def write(program: Any, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        program.write_to_file(file)
