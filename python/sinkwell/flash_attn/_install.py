"""Puts sinkwell behind the names of flash-attn's modules."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from .._errors import StateError
from ._versions import modules

_ORIGIN = "sinkwell"


def install() -> None:
    """Make `flash_attn` (FA2), `flash_attn_interface` (FA3) and `flash_attn.cute` (FA4) sinkwell's.

    Call it before the code that imports them. It lasts for this process, and hides an installed
    flash-attn.

    Raises:
        StateError: The real flash-attn is already imported.
    """
    contents = modules()
    parents = {name.rpartition(".")[0] for name in contents}
    made: dict[str, ModuleType] = {}
    for name in contents:
        parent, _, child = name.rpartition(".")
        module = sys.modules.get(name)
        if module is None:
            is_package = not parent or name in parents
            module = module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=is_package))
            vars(module).update(contents[name])
        elif getattr(module.__spec__, "origin", None) != _ORIGIN:
            raise StateError(f"install: {name} is already imported. Call install() before that.")
        made[name] = module
        if parent:
            setattr(made[parent], child, module)
    sys.modules.update(made)  # in one step, so that an interrupt leaves all of them or none
