#!/bin/sh
# Puts nanobind and GoogleTest into the folder $1, for a machine without a network. Both are source,
# so they suit any processor and compiler.
set -eu

partial="$1.partial"
rm -rf "$partial"
"${PYTHON:-python3}" -m pip install --quiet --no-compile --target "$partial/python" 'nanobind>=2.9'
sh "$(dirname "$0")/unpack_deb.sh" googletest "$partial/deb"
mv "$partial/deb/usr/src/googletest" "$partial"
rm -rf "$partial/deb" "$1"
mv "$partial" "$1"
