"""One transformers model, split by layers across the processes that torchrun starts."""

# ruff: noqa: E402
from .. import _extras, _surface

_extras.require_extra("sinkwell.distributed", "transformers", ["torch", "transformers"])

from ._errors import ShardError
from ._shard import Shard

__all__ = ["Shard", "ShardError"]
_surface.publish(__name__)
