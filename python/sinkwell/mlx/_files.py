"""mlx-lm's prompt-cache files. mlx-lm itself reads and writes them: this converts the caches."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal, overload

import mlx.core as mx
from mlx_lm.models import cache as stock
from safetensors import safe_open

from .._errors import ArgumentError, FormatError, shown
from .._layer import Storage
from .._output_file import staged
from ._batch import BatchCache
from ._cache import DEFAULT_REWIND, STORAGE_OF_BITS, LayerCache, trim_together
from ._kinds import KVCache, RotatingKVCache
from ._layers import leaves, own_layers, replace_each
from ._origin import Origin
from ._rows import storages

SUFFIX = ".safetensors"
GROUP_SIZES = (128, 64, 32)
RECORD_VERSION = 1


def _path(file_name: str | os.PathLike[str]) -> Path:
    """MLX adds the suffix when it writes, and needs it when it reads."""
    if not isinstance(file_name, str | os.PathLike):
        raise ArgumentError(f"file_name is {shown(file_name)}, but must be a path.")
    return Path(os.fspath(file_name).removesuffix(SUFFIX) + SUFFIX)


def save_prompt_cache(
    file_name: str | os.PathLike[str], cache: list[Any], metadata: dict[str, str] | None = None
) -> None:
    """Writes a file that mlx-lm loads. An older one is replaced whole or not at all.

    Full layers in int8 or int4 are written quantised, which mlx-lm's function of this name cannot.
    """
    if not isinstance(cache, list | tuple) or not all(map(_can_be_saved, leaves(cache))):
        raise ArgumentError(
            f"save_prompt_cache: cache is {shown(cache)}, but must be a list with a cache for each "
            "layer. Of a batch, extract one row."
        )
    pairs = metadata.items() if isinstance(metadata, dict) else [(metadata,)] if metadata else ()
    if not all(isinstance(each, str) and len(pair) == 2 for pair in pairs for each in pair):
        raise ArgumentError("save_prompt_cache: metadata must map strings to strings.")
    for key in metadata or ():
        if "." in key or key.isdecimal():
            raise ArgumentError(
                f"save_prompt_cache: mlx-lm would misread the metadata key {key!r}. "
                "Use one that has no dot and is not a number."
            )
    path = _path(file_name).resolve()
    caches = replace_each(cache, _quantised) + _record(own_layers(cache))
    try:
        with staged(path, f".partial{SUFFIX}") as partial:
            partial.touch()  # for the system's own error
            stock.save_prompt_cache(str(partial), caches, metadata)
    except RuntimeError as error:  # which is how MLX reports a full disk
        raise OSError(f"cannot write {path}: {error}") from error


def _can_be_saved(cache: object) -> bool:
    return hasattr(type(cache), "state") and not isinstance(cache, BatchCache)


def _record(layers: list[LayerCache]) -> list[object]:
    """A last cache, without arrays, whose class has JSON for a name: where the keys came from.

    mlx-lm writes that name, and passes over it when it loads. Metadata would be handed to the
    user, and might be saved again with other keys.
    """
    origins = list(dict.fromkeys(layer._origin for layer in layers))
    if not any(origins):
        return []
    record = {
        "sinkwell": RECORD_VERSION,
        "origins": [origin and origin.to_record() for origin in origins],
        "layers": [origins.index(layer._origin) for layer in layers],
    }
    return [type(json.dumps(record, separators=(",", ":")), (), {"state": ()})()]


def _apply_record(name: str, layers: list[LayerCache]) -> None:
    if not name.startswith("{"):
        return
    record = json.loads(name)
    if record["sinkwell"] != RECORD_VERSION:
        raise FormatError(f"it is of version {record['sinkwell']!r}. Use a later sinkwell.")
    origins = [each and Origin.from_record(each) for each in record["origins"]]
    for layer, index in zip(layers, record["layers"], strict=True):
        layer._origin = origins[index]


def _quantised(cache: Any) -> Any:
    """mlx-lm's quantised cache for one that it can stand for, and any other as it is."""
    if not isinstance(cache, KVCache) or (held := cache._settled()) is None:
        return cache
    bits = {name: bits for bits, name in STORAGE_OF_BITS.items()}
    dims = (held.layer.head_dim, held.layer.value_dim or held.layer.head_dim)
    sizes = [
        size
        for size in GROUP_SIZES
        if size <= cache._group_size and not any(dim % size for dim in dims)
    ]
    if not sizes or not set(storages(held.layer)) <= set(bits):
        return cache
    widest = max(count for name, count in bits.items() if name in storages(held.layer))
    return stock.KVCache.from_state(cache.state).to_quantized(sizes[0], widest)


@overload
def load_prompt_cache(
    file_name: str | os.PathLike[str], return_metadata: Literal[False] = False, **options: Any
) -> list[Any]: ...
@overload
def load_prompt_cache(
    file_name: str | os.PathLike[str], return_metadata: Literal[True], **options: Any
) -> tuple[list[Any], dict[str, str]]: ...
def load_prompt_cache(  # type: ignore[misc]
    file_name: str | os.PathLike[str],
    return_metadata: bool = False,
    *,
    storage: Storage | None = None,
    rewind: int = DEFAULT_REWIND,
) -> Any:
    """Reads a file of mlx-lm's into sinkwell's caches. Recurrent layers keep mlx-lm's.

    Args:
        file_name: A file from `mlx_lm.cache_prompt`, or from either `save_prompt_cache`.
        return_metadata: Return (caches, metadata).
        storage: Unless given, the file's dtype; or if it is quantised, int4 for up to 4 bits and
            int8 for more.
        rewind: How many tokens can be trimmed once a window has filled.
    """
    RotatingKVCache(1, storage=storage, rewind=rewind)  # so that the file is not blamed for these
    suffixed = _path(file_name)
    path = Path(file_name) if Path(file_name).is_file() else suffixed
    path.open("rb").close()  # for the system's own error
    ours: list[LayerCache] = []

    def replace(theirs: Any) -> Any:
        if isinstance(theirs, stock.ArraysCache):
            mx.eval(theirs.state)  # MLX reads lazily, and the file may be gone by then
            return theirs
        ours.append(_converted(theirs, storage, rewind))
        return ours[-1]

    try:
        header = _check_header(path)
        theirs, metadata = _read(path, header)
        caches = replace_each(theirs, replace)
        _apply_record(header.get(f"1.{len(caches)}", ""), ours)
    except MemoryError:
        raise
    except Exception as error:  # mlx-lm checks nothing, so anything may come of a wrong file
        cause = str(error) if isinstance(error, FormatError) else f"{error!r}."
        raise FormatError(f"cannot load {path} as a prompt cache of mlx-lm: {cause}") from error
    # The layers of a draft model may be a token behind.
    for origin in {each._origin for each in ours}:
        if len(lengths := {each.offset for each in ours if each._origin is origin}) > 1:
            raise FormatError(
                f"cannot load {path}: its layers differ in length: {sorted(lengths)}."
            )
    trim_together(ours)
    return (caches, metadata) if return_metadata else caches


def _check_header(path: Path) -> dict[str, str]:
    """The metadata. mlx-lm makes a list as long as any number in a name, so those are bounded."""
    with safe_open(path, "numpy") as file:
        metadata: dict[str, str] = file.metadata() or {}
        names = [*file.keys(), *metadata]
    if metadata.get("format") == "sinkwell":
        raise FormatError("it is in sinkwell's own format, which Cache.load reads.")
    if "1.0" not in metadata and "2.0" not in metadata:
        raise FormatError("it is a safetensors file, but lists no caches.")
    for name in names:
        if any(int(part) > len(names) for part in name.split(".") if re.fullmatch(r"\d+", part)):
            raise FormatError(f"the index in {name!r} is out of range.")
    return metadata


def _read(path: Path, header: dict[str, str]) -> tuple[list[Any], dict[str, str]]:
    if not header.get("2.0"):
        caches, metadata = stock.load_prompt_cache(str(path), return_metadata=True)
        return caches, metadata
    # Earlier releases list the classes here, and keep each cache's numbers in the metadata too.
    arrays: Any = mx.load(str(path))
    caches = []
    while (name := header.get(f"2.{(layer := len(caches))}")) is not None:
        caches.append(_earlier_cache(name, layer, arrays, header))
    return caches, {key[2:]: value for key, value in header.items() if key.startswith("1.")}


def _earlier_cache(name: str, layer: int, arrays: dict[str, Any], header: dict[str, str]) -> Any:
    def numbers(count: int) -> list[int]:
        return [int(header[f"0.{layer}.{i}"]) for i in range(count)]

    if name == "QuantizedKVCache":
        parts = ([arrays[f"{layer}.{side}.{i}"] for i in range(3)] for side in range(2))
        return stock.QuantizedKVCache.from_state((*parts, *numbers(3)))
    if name not in ("KVCache", "RotatingKVCache"):
        raise FormatError(f"it is from an earlier release and holds a {name}. Make it again.")
    keys, values = arrays[f"{layer}.0"], arrays[f"{layer}.1"]
    if name == "KVCache":
        return stock.KVCache.from_state((keys, values, keys.shape[2]))
    keep, max_size, offset, index = numbers(4)
    return stock.RotatingKVCache.from_state((keys, values, offset, keep, max_size, index))


def _converted(theirs: Any, storage: Storage | None, rewind: int) -> LayerCache:
    ours: KVCache | RotatingKVCache
    state = theirs.state
    if type(theirs) is stock.RotatingKVCache:
        ours = RotatingKVCache(theirs.max_size, theirs.keep, storage=storage, rewind=rewind)
    elif type(theirs) is stock.KVCache:
        ours = KVCache(storage=storage)
    elif type(theirs) is stock.QuantizedKVCache:
        *sides, offset, size, bits = state
        ours = KVCache(storage=storage or ("int4" if bits <= 4 else "int8"))
        ours._group_size = size
        floats = (side and mx.dequantize(side[0], side[1], side[2], size, bits) for side in sides)
        state = (*floats, offset)
    else:
        raise FormatError(f"it holds a {type(theirs).__name__}, which sinkwell does not replace.")
    ours.state = state
    return ours
