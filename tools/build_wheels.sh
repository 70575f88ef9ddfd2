#!/bin/sh
# Builds the source package and two manylinux_2_28 wheels into dist/, with tools in the folder $1:
# one for Python 3.11, and one on the stable ABI, which nanobind has from 3.12 on.
# Further arguments go to `uv build`.
set -eu
tools=$1
shift
command -v micromamba >/dev/null || { echo "wheel: micromamba is not on PATH." >&2; exit 1; }
case $(uname -m) in x86_64) platform=linux-64 ;; *) platform=linux-$(uname -m) ;; esac
triple=$(uname -m)-conda-linux-gnu

install() {
  folder=$tools/$1
  shift
  [ -d "$folder" ] ||
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
}

# GCC 12 is the oldest that sinkwell takes, so any later one can link the wheel's static library.
install gcc "gxx_impl_$platform=12" "sysroot_$platform=2.28"
# This compiler would put its own folder in the run path of all that it links.
find "$tools/gcc/lib/gcc" -name specs -exec sed -i 's/-rpath [^ }]*//g' {} +
export CXX="$tools/gcc/bin/$triple-g++"
# manylinux_2_28 has an older libstdc++ than C++20 needs.
export LDFLAGS=-static-libstdc++
if command -v nvcc >/dev/null; then
  export CUDAHOSTCXX="$CXX"
  set -- -C cmake.define.SINKWELL_CUDA=ON "$@"
fi
if command -v icpx >/dev/null; then
  # PyPI's runtime, which PyTorch and dpctl bring, lies in the folder lib of the environment.
  set -- -C cmake.define.SINKWELL_SYCL=ON -C 'cmake.define.SINKWELL_SYCL_RUNTIME=$ORIGIN/../../../../..' "$@"
fi

rm -rf dist build/wheel/plain
uv build --quiet --sdist --out-dir dist
for version in 3.11 3.12; do
  install "python$version" "python=$version"
  uv build --quiet --wheel --python "$tools/python$version/bin/python" --out-dir build/wheel/plain \
    -C build-dir=build/wheel/build -C wheel.py-api=cp312 "$@"
done
# OpenMP stays the system's, or PyTorch's, so that a process has one pool of threads. SYCL's
# runtime stays out for the same reason: a process can load only one.
uv tool run --with patchelf auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat \
  --exclude libgomp.so.1 --exclude 'libsycl.so*' --wheel-dir dist build/wheel/plain/*.whl
ls dist
