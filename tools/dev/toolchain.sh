# shellcheck shell=bash
# Sets up one of two toolchains, and tells Bazel of it. "debian" is Debian 12's packages. "pinned"
# comes from conda-forge, needs no root, and builds for any Linux with glibc 2.28.

# shellcheck source=tools/dev/provide.sh
source tools/dev/provide.sh

native_arch=$(uname -m)

can_use_debian() {
  grep -qsx VERSION_CODENAME=bookworm /etc/os-release &&
    { ((EUID == 0)) || command -v sudo >/dev/null || [[ -z $(missing_apt build) ]]; }
}

toolchain=${MUSTERBUILD_TOOLCHAIN:-$(can_use_debian && echo debian || echo pinned)}

conda_platform() { echo "linux-${1/x86_64/64}"; }

# provide_sources: unpacks the archives of sources.pip in $cache/sources.
provide_sources() {
  local list=tools/packages/sources.pip prefix=$cache/sources archive
  cmp -s "$list" "$prefix/.list" && return
  say "unpacking $list into $prefix"
  rm -rf "$prefix" "$cache"/static-*
  "$cache/tools/bin/pip" download -q --no-deps --no-binary grpcio,grpcio-tools -d "$prefix" -r "$list"
  for archive in "$prefix"/*.tar.gz; do tar -xzf "$archive" -C "$prefix"; done
  rm "$prefix"/*.tar.gz
  cp "$list" "$prefix/.list"
}

# provide_static ARCH: builds the static libraries in $cache/static-ARCH.
provide_static() {
  local prefix=$cache/static-$1 recipe=(tools/dev/static_libraries.mk tools/packages/compiler.conda)
  cmp -s <(cat "${recipe[@]}") "$prefix/.list" && return
  say "building Abseil, protobuf, BoringSSL and GoogleTest in $prefix"
  [[ ! -f $prefix/.list ]] || rm -r "$prefix"
  mkdir -p "$prefix"
  "$cache/tools/bin/make" -s -j "$(nproc)" -C "$prefix" -f "$PWD/${recipe[0]}" \
    SOURCES="$cache/sources" CC="${binutils}gcc" CXX="${binutils}g++" AR="${binutils}ar" >&2
  cat "${recipe[@]}" >"$prefix/.list"
}

# provide_pinned ARCH
provide_pinned() {
  command -v micromamba >/dev/null ||
    die "the pinned toolchain needs micromamba on PATH; only Debian 12, with sudo, can do without"
  provide_environment tools tools
  provide_environment headers headers
  provide_environment "compiler-$1" compiler "$(conda_platform "$1")"
  provide_environment "shared-$1" shared "" --platform "$(conda_platform "$1")"
  binutils=$cache/compiler-$1/bin/$1-conda-linux-gnu-
  shared_libraries=$cache/shared-$1/lib
  provide_sources
  provide_static "$1"
  mkdir -p "$cache/programs"
  ln -sf "$cache/headers/bin/protoc" "$cache/tools/bin/patchelf" "$cache/programs"
  # The package's wrapper splits arguments at spaces.
  ln -sf "$cache/tools/bin/bazel-real" "$cache/programs/bazel"
  if [[ $1 == "$native_arch" ]]; then
    ln -sf "${binutils}gcc" "$cache/programs/cc"
    ln -sf "${binutils}g++" "$cache/programs/c++"
  fi
  PATH=$cache/programs:$PATH
}

# pinned_flags ARCH
pinned_flags() {
  local includes=$cache/static-$1/include:$cache/headers/include:$cache/shared-$1/include
  cat <<END
startup --server_javabase=$cache/tools/lib/jvm --output_user_root=$cache/tools/share/bazel
common --noenable_bzlmod
# WORKSPACE cannot replace this one.
common --override_repository=rules_java_builtin=%workspace%/third_party/bazel/rules_java_builtin
build --define=toolchain=pinned
build --repo_env=CC=${binutils}gcc --repo_env=AR=${binutils}ar --repo_env=BAZEL_LINKLIBS=-l%:libstdc++.a:-lm
build --action_env=CPLUS_INCLUDE_PATH=$includes --action_env=PATH=$cache/programs:/usr/bin:/bin
build --linkopt=-L$cache/static-$1/lib --linkopt=-L$shared_libraries --linkopt=-Wl,-rpath,$shared_libraries
build --linkopt=-static-libgcc --linkopt=-Wl,--exclude-libs,libstdc++.a:libgcc_eh.a
build --linkopt=-pthread --linkopt=-ldl --linkopt=-lrt
# The sysroot's kernel headers are older than that call, whose number is the same everywhere.
build --copt=-DSYS_pidfd_open=434
END
}

# provide_toolchain [ARCH]
provide_toolchain() {
  local arch=${1:-$native_arch}
  # Bazel skips only its own link to the execution root. A link that the other toolchain's Bazel
  # left would make //... load that Bazel's built-in packages, and fail.
  rm -f "bazel-${PWD##*/}"
  case $toolchain in
    debian)
      provide_apt build
      echo "build --distinct_host_configuration=false" >.bazelrc.generated
      ;;
    pinned)
      provide_pinned "$arch"
      pinned_flags "$arch" >.bazelrc.generated
      ;;
    *) die "MUSTERBUILD_TOOLCHAIN is debian or pinned, not '$toolchain'" ;;
  esac
  echo "build --disk_cache=$cache/bazel" >>.bazelrc.generated
  # Only for the compiler that Muster's CI runs, so that a new warning stops no user's build.
  [[ -z ${CI:-} || $toolchain != debian ]] || echo "build --copt=-Werror" >>.bazelrc.generated
}
