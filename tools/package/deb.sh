#!/bin/bash
# deb.sh PREFIX OUT: packs the install at PREFIX as OUT/muster_VERSION_ARCH.deb.
set -euo pipefail
umask 022

prefix=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/muster
version=$(sed -n 's/^Version: //p' "$prefix/lib/pkgconfig/muster.pc")

add_programs() {
  mkdir -p "$tree/usr"
  install -D -m 644 /usr/share/doc/libssl-dev/copyright "$tree/usr/share/doc/muster/copyright.openssl"
  install -D -t "$tree/usr/libexec" "$prefix/libexec/muster-observer"
  cp -r --no-dereference "$prefix"/{bin,include,lib} "$tree/usr"
  strip --strip-unneeded --remove-section=.comment \
    "$tree"/usr/{bin,libexec}/* "$tree/usr/lib/libmuster.so.$version"
  # The loader searches /usr/lib by itself.
  sed -i -e 's|^prefix=.*|prefix=/usr|' -e 's| -Wl,-rpath,[^ ]*||' "$tree/usr/lib/pkgconfig/muster.pc"
}

add_service() {
  install -D -m 644 -t "$tree/lib/systemd/system" config/systemd/musterd.{service,socket}
  install -D -m 644 -t "$tree/etc/muster" config/musterd.toml
  install -D -m 644 -t "$tree/usr/share/muster" config/prometheus/alerts.yml
}

# manual SECTION COMMAND...: a page made from the command's help.
manual() {
  local section=$1 name
  shift
  name=$(IFS=- && echo "$*")
  mkdir -p "$tree/usr/share/man/man$section"
  "$prefix/bin/$1" "${@:2}" --help | awk -v name="$name" -v section="$section" \
    -v version="$version" -f tools/package/manual.awk |
    gzip -9n >"$tree/usr/share/man/man$section/$name.$section.gz"
}

add_documents() {
  local command
  manual 8 musterd
  manual 1 muster
  for command in $("$prefix/bin/muster" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\).*/\1/p'); do
    manual 1 muster "$command"
  done
  "$prefix/bin/muster" completion bash |
    install -D -m 644 /dev/stdin "$tree/usr/share/bash-completion/completions/muster"
  install -D -m 644 -t "$tree/usr/share/doc/muster" README.md
  install -D -m 644 -t "$tree/usr/share/doc/muster/docs" docs/*
  cp -r examples "$tree/usr/share/doc/muster"
  rm -rf "$tree"/usr/share/doc/muster/examples/{BUILD,__pycache__}
}

add_control() {
  local depends
  install -D -t "$tree/DEBIAN" tools/package/{postinst,prerm,postrm}
  echo "libmuster 0 muster (>= $version)" >"$tree/DEBIAN/shlibs"
  echo "activate-noawait ldconfig" >"$tree/DEBIAN/triggers"
  (cd "$tree" && find etc -type f -printf '/%p\n') >"$tree/DEBIAN/conffiles"
  (cd "$tree" && find lib usr -type f -exec md5sum {} +) >"$tree/DEBIAN/md5sums"
  printf 'Source: muster\n\nPackage: muster\nArchitecture: any\n' >"$work/debian/control"
  depends=$(cd "$work" && dpkg-shlibdeps -O -xmuster --warnings=0 \
    debian/muster/usr/{bin,libexec}/* "debian/muster/usr/lib/libmuster.so.$version")
  sed -e "s/@VERSION@/$version/" -e "s/@ARCH@/$(dpkg --print-architecture)/" \
    -e "s/@SIZE@/$(du -sk "$tree" | cut -f1)/" -e "s/@LIBRARIES@/${depends#*=}/" \
    tools/package/control >"$tree/DEBIAN/control"
}

add_programs
add_service
add_documents
add_control
dpkg-deb --root-owner-group -Zzstd --build "$tree" "$out" >/dev/null
