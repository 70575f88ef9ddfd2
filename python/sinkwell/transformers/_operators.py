"""Makes the PyTorch operators as which torch.compile sees the adapter's work."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Library.define costs a fraction of torch.library.custom_op on each call.
_library = torch.library.Library("sinkwell", "FRAGMENT")


def while_tracing(function: _Function) -> _Function:
    """torch.compile runs it as it traces, on the real arguments, and keeps the result."""
    return cast(_Function, torch.compiler.assume_constant_result(function))


def define(
    name: str, kernel: Callable[..., Any], fake: Callable[..., Any], *, on_cache: bool = False
) -> Any:
    """The schema is the kernel's annotations. An argument called `handle` counts as written to.

    An operator `on_cache` does its work on the host, so a CUDA graph cannot replay it.
    """
    if hasattr(torch.ops.sinkwell, name):  # from an earlier import
        return getattr(torch.ops.sinkwell, name).default
    written = ["handle"] if "handle" in kernel.__annotations__ else []
    tags = [torch.Tag.pt2_compliant_tag]
    if on_cache and hasattr(torch.Tag, "cudagraph_unsafe"):
        tags.append(torch.Tag.cudagraph_unsafe)
    _library.define(name + torch.library.infer_schema(kernel, mutates_args=written), tags=tags)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    # No caller passes a tensor that autograd follows, so its costly look at each is saved.
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"sinkwell::{name}", fake, lib=_library)
    return getattr(torch.ops.sinkwell, name).default
