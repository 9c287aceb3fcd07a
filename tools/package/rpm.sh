#!/bin/bash
# rpm.sh PREFIX OUT ARCH: packs the pinned install at PREFIX as OUT/muster-VERSION-1.ARCH.rpm.
# shellcheck source=tools/package/system_tree.sh
source "$(dirname "$0")/system_tree.sh"

tree=$work/tree
lay_out "$tree" usr/lib/systemd/system
# These distributions look for 64-bit libraries in lib64. musterd's own stay where it looks.
mkdir "$tree/usr/lib64"
mv "$tree"/usr/lib/{lib*,cmake,pkgconfig} "$tree/usr/lib64"
sed -i 's|}/lib\b|}/lib64|' "$tree"/usr/lib64/{pkgconfig/muster.pc,cmake/muster/muster-config.cmake}
rpmbuild --quiet -bb --target "$arch-linux" --define "_topdir $work" --define "tree $tree" \
  --define "muster_version $version" tools/package/muster.spec >&2
mv "$work/RPMS/$arch"/*.rpm "$out"
