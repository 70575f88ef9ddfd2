"""`sinkwell plan`."""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ... import longest_forward, peak_bytes
from ..._errors import ArgumentError
from ..._layer import Layer
from ...transformers._planning import (
    DEFAULT_MAX_FORWARD,
    DEFAULT_REWIND,
    impose_window,
    own_layers,
    text_config,
)
from ..shared.model import check_window_flags, load_config
from ..shared.table import print_rows
from ..shared.terminal import printable
from ..shared.values import OWN_LAYERS, STORAGES


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    unit = ("B", "KiB", "MiB", "GiB", "TiB")[power]
    return f"{count / 1024**power:,.2f} {unit}" if power else f"{count} {unit}"


def _rule(layer: Layer) -> str:
    if layer.chunk:
        return f"chunks of {layer.chunk:,}"
    if layer.window:
        sinks = f"{layer.sink_tokens:,} sink tokens + " if layer.sink_tokens else ""
        recall = f" + recall {layer.recall:,}" if layer.recall else ""
        return f"{sinks}window {layer.window:,}{recall}"
    return "full"


def _kind(layer: Layer | None) -> tuple[str, str]:
    """What the layer sees, and what it stores for a token."""
    if layer is None:
        return "not attention", "no keys"
    if layer.shares is not None:
        return _rule(layer), "shared"
    if layer.values_in_keys:
        return _rule(layer), f"latent of {layer.head_dim}"
    return _rule(layer), f"{layer.kv_heads} x {layer.head_dim}"


def _notes(config: Any, layers: list[Layer | None], context: int) -> Iterator[str]:
    text = text_config(config)
    if None in layers or "hybrid" in (getattr(text, "layer_types", None) or ()):
        yield "The state of recurrent layers is the model's own, and is not counted."
    if context > text.max_position_embeddings:
        yield f"The model's own context length is only {text.max_position_embeddings:,}."


def run(args: argparse.Namespace) -> None:
    check_window_flags(args)
    config = load_config(args.model, may_be_file=True)
    layers = own_layers(config)
    if not any(layers):
        raise ArgumentError(f"{args.model} has no attention layers, so it needs no cache.")
    if args.window != OWN_LAYERS:
        layers = impose_window(layers, args.window, args.sink_tokens, args.recall)
    context = args.context or text_config(config).max_position_embeddings
    rewind = DEFAULT_REWIND if args.rewind is None else args.rewind
    max_forward = args.max_forward or DEFAULT_MAX_FORWARD
    load = {"context": context, "sequences": args.sequences, "rewind": rewind}
    storages: Any = [args.storage] if args.storage else STORAGES

    def stored(chosen: list[Layer | None]) -> list[list[Layer]]:
        """For each storage type, those of the layers that take memory."""
        owners = [layer for layer in chosen if layer and layer.shares is None]
        return [[replace(layer, storage=storage) for layer in owners] for storage in storages]

    def sizes(chosen: list[Layer | None]) -> list[int]:
        return [
            peak_bytes(each, max_forward=max_forward, **load) if each else 0
            for each in stored(chosen)
        ]

    rows = [
        [*kind, str(count), *map(_size, sizes([each for each in layers if _kind(each) == kind]))]
        for kind, count in Counter(map(_kind, layers)).items()
    ]
    rows.append(["total", "", str(len(layers)), *map(_size, sizes(layers))])
    rows.append(["in bytes", "", "", *(f"{size:,}" for size in sizes(layers))])
    if args.max_bytes:
        longest = (longest_forward(each, args.max_bytes, **load) for each in stored(layers))
        cells = (f"{tokens:,}" if tokens else "none fits" for tokens in longest)
        rows.append([f"longest forward in {_size(args.max_bytes)}", "", "", *cells])

    print(
        f"{printable(args.model)}: {args.sequences:,} x {context:,} tokens, "
        f"max_forward {max_forward:,}, rewind {rewind:,}\n"
    )
    names = (each if isinstance(each, str) else ",".join(each) for each in storages)
    print_rows(["kind", "KV heads x size", "layers", *names], rows)
    if notes := list(_notes(config, layers, context)):
        print("", *notes, sep="\n")
