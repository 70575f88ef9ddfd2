#!/bin/sh
# Unpacks Debian's or Ubuntu's package $1 into the folder $2. Needs no root.
set -eu

mkdir -p "$2/lists/partial"
cd "$2"
apt() {
  apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" \
    -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt download "$1"
dpkg-deb --extract "$1"_*.deb .
rm -rf lists ./*.deb ./*.bin
