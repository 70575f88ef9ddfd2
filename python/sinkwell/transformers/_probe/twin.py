"""A decoder's double, which can be run without a trace on the model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from .._rotary import hook_rotary

# Their modules keep nothing between calls that a copy could lose, and their hooks may be needed.
_LIBRARIES = ("torch.", "transformers.")


@dataclass(frozen=True)
class Twin:
    """It has the model's weights, but is in eval mode and as a rule lacks the user's hooks."""

    decoder: Any
    forward: Callable[..., Any]


def twin_of(decoder: Any, own_forward: Callable[..., Any], *, with_hooks: bool) -> Twin:
    double = _copied(decoder, {}, with_hooks)
    hook_rotary(double)
    return Twin(double, _for_copy(own_forward, decoder, double))


def is_altered(decoder: Any) -> bool:
    """Whether it is transformers' own class, but has a user's code inside."""
    return _is_from_library(type(decoder)) and any(
        not _is_from_library(module.forward) for module in decoder.modules()
    )


def _copied(module: Any, copies: dict[int, Any], with_hooks: bool) -> Any:
    if id(module) in copies:
        return copies[id(module)]
    # A quantised layer may repack its weights when it first runs, and must remember that itself.
    if module._parameters and not (module._modules or _is_from_library(type(module))):
        return module
    double = copies[id(module)] = object.__new__(type(module))
    own = vars(double)
    for name, value in vars(module).items():
        own[name] = (
            copy.copy(value) if name.startswith("_") and isinstance(value, dict | set) else value
        )
    own.update(training=False, _compiled_call_impl=None)
    for hooks in (own["_forward_pre_hooks"], own["_forward_hooks"]):
        for key in [
            key for key, hook in hooks.items() if not (with_hooks or _is_from_library(hook))
        ]:
            del hooks[key]
    if "forward" in own:
        own["forward"] = _for_copy(own["forward"], module, double)
    own["_modules"].update(
        (name, _copied(child, copies, with_hooks))
        for name, child in module._modules.items()
        if child is not None
    )
    return double


def _is_from_library(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith(_LIBRARIES)


def _for_copy(forward: Any, module: Any, double: Any) -> Any:
    """Any other replacement of `forward`, such as accelerate's, goes on with the model itself."""
    forward = getattr(forward, "own_forward", forward)
    is_method = getattr(forward, "__self__", None) is module
    return MethodType(forward.__func__, double) if is_method else forward
