#!/bin/bash
# deb.sh PREFIX OUT ARCH: packs the install at PREFIX as OUT/muster_VERSION_ARCH.deb.
# shellcheck source=tools/package/system_tree.sh
source "$(dirname "$0")/system_tree.sh"

tree=$work/debian/muster
control=$work/control
declare -A debian_names=([x86_64]=amd64 [aarch64]=arm64)

dependencies() {
  if [[ -d $prefix/lib/muster ]]; then
    echo "libc6 (>= 2.28)"
    return
  fi
  printf 'Source: muster\n\nPackage: muster\nArchitecture: any\n' >"$work/debian/control"
  (cd "$work" && mkdir debian/muster/DEBIAN && dpkg-shlibdeps -O -xmuster --warnings=0 \
    debian/muster/usr/{bin,libexec}/* "debian/muster/usr/lib/libmuster.so.$version" &&
    rmdir debian/muster/DEBIAN) | cut -d= -f2-
}

add_control() {
  local depends
  depends=$(dependencies)
  install -D -t "$control" tools/package/{postinst,prerm,postrm}
  echo "libmuster 0 muster (>= $version)" >"$control/shlibs"
  echo "activate-noawait ldconfig" >"$control/triggers"
  (cd "$tree" && find etc -type f -printf '/%p\n') >"$control/conffiles"
  (cd "$tree" && find lib usr -type f -exec md5sum {} +) >"$control/md5sums"
  sed -e "s/@VERSION@/$version/" -e "s/@ARCH@/${debian_names[$arch]}/" \
    -e "s/@SIZE@/$(du -sk "$tree" | cut -f1)/" -e "s/@LIBRARIES@/$depends/" \
    tools/package/control >"$control/control"
}

lay_out "$tree" lib/systemd/system
# Slim images install nothing in /usr/share/doc but the files of this name.
(cd "$tree/usr/share/doc/muster" && find . -path './notices/*' -type f -print0 | sort -z |
  xargs -0r tail -v -n +1 >copyright)
add_control
# By hand, since only Debian has dpkg-deb; and with gzip, since an older dpkg reads no zstd.
cd "$work" || exit
echo 2.0 >debian-binary
tar --owner=0 --group=0 --sort=name -czf control.tar.gz -C "$control" .
tar --owner=0 --group=0 --sort=name -czf data.tar.gz -C "$tree" .
"${AR:-ar}" rcD muster.deb debian-binary control.tar.gz data.tar.gz
mv muster.deb "$out/muster_${version}_${debian_names[$arch]}.deb"
