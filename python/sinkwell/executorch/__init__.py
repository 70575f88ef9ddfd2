"""Exports a transformers model to ExecuTorch, with sinkwell as its cache and its attention.

Importing this gives ExecuTorch's Python runtime the op that such a program calls.
"""

from .._extras import require_extra

require_extra("sinkwell.executorch", "executorch", ["torch", "transformers", "executorch"])

from ._export import export  # noqa: E402
from ._model import replace_cache  # noqa: E402
from ._plugin import load_plugin  # noqa: E402

load_plugin()

__all__ = ["export", "replace_cache"]
