#!/bin/sh
# Fuzzes the reader of saved sequences under ASan and UBSan: run.sh [SECONDS]. Needs Clang and its
# runtime (Debian: clang, libclang-rt-dev). Findings and the grown corpus are left in build/fuzz.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/corpus
# All that the reader needs. The kernels would take minutes more.
"${CXX:-clang++}" -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
  -D_GLIBCXX_ASSERTIONS -Iinclude -Isrc -o build/fuzz/saved_fuzzer tests/fuzz/saved_fuzzer.cpp \
  src/saved/*.cpp src/cache/*.cpp src/core/*.cpp src/kernels/page_stores.cpp \
  src/kernels/cpu/host_store.cpp src/kernels/cpu/page_format.cpp src/kernels/cpu/page_rows.cpp
exec build/fuzz/saved_fuzzer -max_total_time="${1:-1200}" -max_len=16384 -malloc_limit_mb=64 \
  -timeout=20 -print_final_stats=1 -artifact_prefix=build/fuzz/ \
  build/fuzz/corpus tests/fuzz/seeds tests/fixtures/format1
