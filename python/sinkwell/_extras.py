"""Names the install command when an optional dependency is missing."""

from collections.abc import Iterable
from importlib.util import find_spec


def require_extra(feature: str, extra: str, modules: Iterable[str]) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"{feature} needs {module}. Install it with: pip install 'sinkwell[{extra}]'",
                name=module,
            )
