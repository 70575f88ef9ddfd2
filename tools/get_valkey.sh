#!/bin/sh
# Installs conda-forge's Valkey server into the folder $1, for the tests of RedisStore.
set -eu
command -v micromamba >/dev/null ||
  { echo "The tests need valkey-server or redis-server on PATH, or micromamba to install one." >&2; exit 1; }
rm -rf "$1"
micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge valkey-server
