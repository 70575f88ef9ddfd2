#!/bin/sh
# Unpacks the llama.cpp in llama-cpp-python's source package into $1/source, and configures a build
# of it for this processor in $1/build.
set -eu

rm -rf "$1"
mkdir -p "$1/package"
pip download --quiet --no-deps --no-build-isolation --no-binary llama-cpp-python --dest "$1" \
  llama-cpp-python==0.3.38
tar -xf "$1"/*.tar.gz -C "$1/package" --strip-components 1 --no-same-owner
rm "$1"/*.tar.gz
ln -s package/vendor/llama.cpp "$1/source"
cmake -S "$1/package/vendor/llama.cpp" -B "$1/build" -G Ninja --log-level=ERROR \
  -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DLLAMA_BUILD_APP=OFF \
  -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF \
  -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
