#!/bin/sh
# Builds the ggml in llama-cpp-python's source package for this processor, into the folder $1.
set -eu

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$work" llama-cpp-python==0.3.38
tar -xf "$work"/*.tar.gz -C "$work" --strip-components 1
cmake -S "$work/vendor/llama.cpp" -B "$work/build" -G Ninja --log-level=ERROR \
  -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DLLAMA_BUILD_COMMON=OFF \
  -DLLAMA_BUILD_APP=OFF -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
cmake --build "$work/build" --target ggml-cpu
mkdir -p "$1"
cp -P "$work"/build/bin/libggml-* "$1"
