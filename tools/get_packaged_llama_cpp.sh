#!/bin/sh
# Installs llama.cpp as people do, each package in an environment of its own under $1. Their Python
# is the release that `python` is, so that they can import the same build of sinkwell.
set -eu

release=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
from_conda_forge() {
  name=$1
  shift
  micromamba create --quiet --yes --prefix "$folder/$name" --override-channels -c conda-forge "$@"
}

rm -rf "$1"
mkdir -p "$1"
folder=$(cd "$1" && pwd)
from_conda_forge conda-forge 'llama.cpp=9222=cpu*'
from_conda_forge too-old 'llama.cpp=5649=cpu*'
from_conda_forge conda-forge-python llama-cpp-python=0.3.16 'llama.cpp=*=cpu*' "python=$release"

# PyPI has only the source. What the Python package never loads is left out of its build.
echo 'set(LLAMA_BUILD_COMMON OFF)' >"$folder/less.cmake"
uv venv --quiet --python "$(command -v python)" "$folder/pypi"
CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$folder/less.cmake" \
  uv pip install --quiet --python "$folder/pypi/bin/python" 'llama-cpp-python[server]==0.3.38'
