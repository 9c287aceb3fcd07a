# shellcheck shell=bash
# ./dev package

# shellcheck source=tools/dev/stage.sh
source tools/dev/stage.sh

# stage_release ARCH: stages a whole install in build/release/muster-VERSION-linux-ARCH, which it
# names in `release`. This machine's must be staged before another architecture's.
stage_release() {
  local programs
  provide_toolchain "$1"
  release=$PWD/build/release/muster-$(version)-linux-$1
  programs=${release%-*}-$native_arch/bin
  rm -rf "$release"
  stage "$release" "${product[@]}"
  find "$release"/{bin,lib,libexec} -type f \( -executable -o -name '*.so*' \) \
    -exec "${binutils:-}strip" --strip-unneeded --remove-section=.comment {} +
  stage_notices "$release" "$1"
  tools/package/documents.sh "$programs" "$release"
}

# package_for ARCH
package_for() {
  local release
  stage_release "$1"
  AR=${binutils:-}ar tools/package/deb.sh "$release" dist "$1"
  if [[ $toolchain == debian ]]; then
    "$python" -m pip wheel -q --no-deps -w dist --config-settings "install=$release" .
    return
  fi
  provide_environment rpm rpm
  PATH=$cache/rpm/bin:$PATH tools/package/rpm.sh "$release" dist "$1"
  tar --owner=0 --group=0 --sort=name -czf "dist/${release##*/}.tar.gz" -C build/release "${release##*/}"
  "$cache/tools/bin/pip" wheel -q --no-deps -w dist --config-settings "install=$release" \
    --config-settings "arch=$1" .
}

package() {
  local arch
  case ${1:-} in
    '')
      [[ $toolchain == pinned ]] || provide_apt package
      package_for "$native_arch"
      ;;
    --all)
      toolchain=pinned
      package_for "$native_arch"
      for arch in x86_64 aarch64; do
        [[ $arch == "$native_arch" ]] || package_for "$arch"
      done
      ;;
    *) die "package takes --all, not '$1'" ;;
  esac
  ls dist/*
}
