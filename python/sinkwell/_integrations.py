"""Finds or builds a plug-in for another engine.

One that needs its host's headers, which are absent when sinkwell itself is built, is built here
against the static library that the package carries. Only its own few files are compiled, never the
kernels.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ._errors import Error

# The C++ package. In a source tree: cmake --install BUILD --prefix python/sinkwell/native
PREFIX = Path(__file__).resolve().parent / "native"
COMPILERS = ("c++", "g++", "clang++")
LOG_LINES = 25


def ggml_back_end() -> Path:
    """It needs nothing of its host's, so the package carries it ready built."""
    library = PREFIX / "lib" / "libggml-sinkwell.so"
    if not library.is_file():
        raise Error(f"The ggml plug-in is missing from {PREFIX}. Install sinkwell again.")
    return library


def preloadable(library: Path) -> Path:
    """A path to `library` for LD_PRELOAD, which splits its value at spaces and colons."""
    if not re.search("[ :]", str(library)):
        return library
    link = _cache() / f"link-{hashlib.sha256(bytes(library)).hexdigest()[:16]}" / library.name
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(library)
    return link


def built(name: str, defines: Mapping[str, object], host: Iterable[str] = ()) -> Path:
    """The folder into which the CMake project `integrations/<name>` has installed itself.

    It is built once, and kept in the user's cache for as long as the package, `defines` and `host`
    stay the same. `host` is whatever else tells one release of the host from another.
    """
    source = PREFIX / "share" / "sinkwell" / "integrations" / name
    if not source.is_dir():
        raise Error(f"The {name} plug-in is missing from {PREFIX}. Install sinkwell again.")
    options = [f"-D{key}={value}" for key, value in sorted(defines.items())]
    folder = _cache() / f"{name}-{_digest([*options, *host])}"
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        work = tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent)
    except OSError as error:
        raise Error(
            f"Cannot build the {name} plug-in in {folder.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that can be written."
        ) from None
    with work:
        result = _build(source, Path(work.name), options)
        # The folder appears whole or not at all. Of processes that race, the first one's stays.
        try:
            result.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    return folder


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "sinkwell"


def _digest(texts: list[str]) -> str:
    digest = hashlib.sha256(repr(texts).encode())
    for path in sorted(PREFIX.rglob("*")):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _build(source: Path, work: Path, options: list[str]) -> Path:
    # pip's CMake and Ninja lie beside this interpreter, whose environment may not be activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    failure = f"Cannot build the {source.name} plug-in"
    cmake = shutil.which("cmake", path=path)
    if cmake is None:
        raise Error(f"{failure}: there is no CMake. Install it with: pip install cmake")
    if not os.environ.get("CXX") and not any(shutil.which(each, path=path) for each in COMPILERS):
        raise Error(f"{failure}: there is no C++ compiler. Install GCC or Clang, or set CXX.")
    build, result = work / "build", work / "result"
    configure = ["-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=Release", *options]
    configure += [f"-Dsinkwell_ROOT={PREFIX}", f"-DCMAKE_INSTALL_PREFIX={result}"]
    if shutil.which("ninja", path=path):
        configure.append("-GNinja")
    environment = os.environ | {"PATH": path, "DESTDIR": ""}
    for arguments in (configure, ["--build", build, "--target", "install"]):
        run = subprocess.run(
            [cmake, *map(str, arguments)],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if run.returncode:
            log = "\n".join(run.stdout.splitlines()[-LOG_LINES:])
            raise Error(f"{failure}, which needs a C++20 compiler. CMake ended with:\n{log}")
    return result
