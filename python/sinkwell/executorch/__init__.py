"""Exports a transformers model to ExecuTorch, with sinkwell as its cache and its attention.

Importing this gives ExecuTorch's Python runtime the op that such a program calls.
"""

# ruff: noqa: E402
from .. import _extras

_extras.require_extra("sinkwell.executorch", "executorch", ["torch", "transformers", "executorch"])

from . import _plugin
from ._export import export
from ._model import replace_cache

_plugin.load_plugin()

__all__ = ["export", "replace_cache"]
