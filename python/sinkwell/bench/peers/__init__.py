"""The other libraries that sinkwell is timed against. Each is imported only if it is to run."""

import importlib
from importlib.util import find_spec
from pathlib import Path

from ..runner import Peer, UnsupportedError

# For each peer, its module here and the packages that it needs.
PEERS = {
    "torch": ("torch_sdpa", ("torch",)),
    "onnxruntime": ("onnxruntime_gqa", ("onnxruntime", "onnx")),
    "openvino": ("openvino_paged", ("openvino",)),
    "ggml": ("ggml_flash", ()),
    "vllm": ("vllm_cpu", ("torch",)),
}


def load(name: str, threads: int, ggml: Path | None) -> Peer:
    module, packages = PEERS[name]
    if missing := [package for package in packages if find_spec(package) is None]:
        raise UnsupportedError(f"not installed (pip install {' '.join(missing)})")
    if name == "vllm" and find_spec(name) is None:
        raise UnsupportedError("not installed (it takes vLLM's CPU build, which is not on PyPI)")
    if name == "ggml" and ggml is None:
        raise UnsupportedError("no build was given (--ggml DIR)")
    try:
        make = importlib.import_module(f"{__name__}.{module}").Library
        peer: Peer = make(threads, ggml) if name == "ggml" else make(threads)
    except ImportError as error:
        raise UnsupportedError(f"cannot be imported: {error}") from error
    return peer
