"""Says what to install when an optional dependency is missing, or is of a release that fails."""

import importlib
import re
import sys
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ._errors import VersionError


@dataclass(frozen=True)
class Releases:
    """Those of a host that work: from `oldest`, and before the next `major` version.

    Parts of sinkwell may work with others, so those only get a warning, unless they are older than
    `partly`, where nothing does.
    """

    oldest: str
    major: int
    partly: str


# pyproject.toml and docs/guide/installing.md follow this.
# ggml is judged by its interface instead, in integrations/ggml/admission.cpp.
HOSTS = {
    "transformers": Releases("5.24", 6, partly="5.24"),
    "torch": Releases("2.6", 3, partly="2.4"),
    "mlx_lm": Releases("0.32", 1, partly="0.32"),
    "mlx": Releases("0.32.1", 1, partly="0.31.2"),
    "executorch": Releases("1.5.1", 2, partly="1.5.1"),
    "vllm": Releases("0.36", 1, partly="0.36"),
}


def require_extra(feature: str, extra: str, modules: Collection[str]) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"{feature} needs {module}. Install it with: pip install 'sinkwell[{extra}]'",
                name=module,
            )
    for module in modules:
        if module in HOSTS:
            check_release(feature, module, HOSTS[module])


def check_release(feature: str, module: str, releases: Releases) -> None:
    version = _version_of(module)
    found = _numbers(version)
    if not any(found) or _numbers(releases.oldest) <= found < (releases.major,):
        return
    name = module.replace("_", "-")
    wanted = f"{name}>={releases.oldest},<{releases.major}"
    fact = f"{feature} needs {wanted}, but this is {name} {version}"
    advice = f"Install one that works with: pip install '{wanted}'"
    if found < _numbers(releases.partly):
        raise VersionError(f"{fact}. {advice}", name=module)
    verdict = "is untested" if found[0] >= releases.major else "works only in part"
    warnings.warn(f"{fact}, which {verdict}. {advice}", stacklevel=4)


def _numbers(version: str) -> tuple[int, ...]:
    """A development or local version counts as its release, and what is no version as 0.0.0."""
    release = re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", version)
    return tuple(map(int, release.groups("0"))) if release else (0, 0, 0)


def _version_of(module: str) -> str:
    """Of the copy that an import finds. An import may fail and hide the cause, so it is last."""
    from importlib.metadata import distributions

    if version := getattr(sys.modules.get(module), "__version__", None):
        return str(version)
    spec = find_spec(module)
    folders = [str(Path(each).parent) for each in (spec and spec.submodule_search_locations) or ()]
    for installed in distributions(name=module, path=folders):
        return installed.version
    return str(getattr(importlib.import_module(module), "__version__", ""))
