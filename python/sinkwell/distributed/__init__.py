"""One transformers model, split by layers across the processes that torchrun starts."""

from .._extras import require_extra

require_extra("sinkwell.distributed", "transformers", ["torch", "transformers"])

from ._errors import ShardError  # noqa: E402
from ._shard import Shard  # noqa: E402

__all__ = ["Shard", "ShardError"]
