#!/bin/sh
# Installs Intel's SYCL compiler and its OpenCL device for the CPU from conda-forge into the folder $1,
# and beside them the dpctl that is built for the same runtime. It takes about 3 GB.
set -eu
command -v micromamba >/dev/null ||
  { echo "test-sycl: micromamba is not on PATH. See docs/internals/sycl.md." >&2; exit 1; }
rm -rf "$1"
micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
  'dpcpp_impl_linux-64=2025.3' 'intel-opencl-rt=2025.3'
uv pip install --quiet --no-deps --python "$(command -v python)" --target "$1/python" dpctl==0.21.1
