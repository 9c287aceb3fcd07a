# shellcheck shell=bash disable=SC2034  # The variables are for the scripts that source this one.
# What the .deb and the .rpm have in common. Sourced with a package script's arguments: the install
# at PREFIX, which documents.sh has completed; the folder OUT; and the architecture, as uname has it.
set -euo pipefail
umask 022

prefix=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
arch=$3
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=$(sed -n 's/^Version: //p' "$prefix/lib/pkgconfig/muster.pc")

# lay_out TREE UNITS: UNITS is the folder in which the distribution keeps systemd's units.
lay_out() {
  mkdir -p "$1"/{usr,etc/muster,"$2"}
  cp -r --no-dereference "$prefix"/{bin,include,lib,share} "$1/usr"
  install -D -t "$1/usr/libexec" "$prefix/libexec/muster-observer"
  mv "$1"/usr/share/muster/musterd.{service,socket} "$1/$2"
  mv "$1/usr/share/muster/musterd.toml" "$1/etc/muster"
  # The loader finds the library there by itself.
  sed -i -e 's|^prefix=.*|prefix=/usr|' -e 's| -Wl,-rpath,[^ ]*||' "$1/usr/lib/pkgconfig/muster.pc"
}
