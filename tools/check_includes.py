"""Checks that the parts depend one way: frontend -> {cache, backends} -> core -> public headers.

The front ends reach a back end only through core/backend.h, and a back end sees only a `Batch`.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PARTS = {"sinkwell", *(path.name for path in (ROOT / "src").iterdir() if path.is_dir())}
# For each folder, the parts that its files may include. A folder not listed here may include none.
ALLOWED = {
    "include/sinkwell": {"sinkwell"},
    "src/core": {"sinkwell", "core"},
    "src/cache": {"sinkwell", "core", "cache"},
    "src/backends": {"sinkwell", "core", "backends"},
    "src/frontend": {"sinkwell", "core", "cache", "frontend"},
    "python/binding": {"sinkwell"},
    "examples": {"sinkwell"},
    "integrations/executorch": {"sinkwell"},
    "integrations/ggml": {"sinkwell"},
}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
BACKEND = re.compile(r"(?:src/)?backends/(\w+)/")
# The back ends that build on backends/gpu.
VENDORS = {"cuda", "sycl"}
CHOICE = Path("src/backends/choice.cpp")
PUBLIC_CALL = re.compile(r"\b(?:\w+Args|borrowed::(?:Entry|NewTokens))\b")


def backend_of(path: str) -> str | None:
    found = BACKEND.match(path)
    return found[1] if found else None


def reachable_from(path: Path) -> tuple[str | None, ...]:
    own = backend_of(path.as_posix())
    return (None, own, "gpu") if own in VENDORS else (None, own)


def violations(path: Path, text: str) -> Iterator[str]:
    folder = "/".join(path.parent.parts[:2])
    for target in INCLUDE.findall(text):
        part = target.split("/")[0]
        if ".." in target or (part in PARTS and part not in ALLOWED.get(folder, ())):
            yield f"{path}: {folder} may not include {target}"
        elif backend_of(target) not in reachable_from(path) and path != CHOICE:
            yield f"{path}: only {CHOICE} may include {target} from outside its back end"
    if folder in ("src/backends", "src/cache", "src/core"):
        for name in sorted(set(PUBLIC_CALL.findall(text))):
            yield f"{path}: only a front end may read {name}"


def main() -> int:
    files = [
        path.relative_to(ROOT)
        for top in ("include", "src", "python/binding", "examples", "integrations")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".h", ".c", ".cpp", ".cu")
    ]
    found = [line for path in sorted(files) for line in violations(path, (ROOT / path).read_text())]
    print("\n".join(found) or f"includes point one way in {len(files)} files")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
