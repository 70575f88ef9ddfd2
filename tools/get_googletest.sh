#!/bin/sh
# If the compiler finds no GoogleTest, unpacks Debian's or Ubuntu's into the folder $1. Needs no root.
set -eu

if echo '#include <gtest/gtest.h>' | "${CXX:-c++}" -std=c++20 -x c++ -E - >/dev/null 2>&1; then
  exit 0
fi
if ! command -v apt-get >/dev/null; then
  echo "The C++ tests need GoogleTest. Install it (gtest-devel, googletest) if CMake fails next." >&2
  exit 0
fi

sh "$(dirname "$0")/unpack_deb.sh" libgtest-dev "$1"
