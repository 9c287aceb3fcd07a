# shellcheck shell=bash
# Builds parts of Muster, and lays them out as an install.

# shellcheck source=tools/dev/toolchain.sh
source tools/dev/toolchain.sh

declare -A targets=(
  [lib]=//client:libmuster.so
  [muster]=//client/cli:muster
  [musterd]=//daemon:musterd
  [observer]=//daemon/observer:muster-observer
  [rank]=//tests/harness:rank
  [profiler]=//client/nccl:libnccl-profiler-muster.so
  [tuners]=//collectives/tuner/plugins
  [efa]=//tests/efa_device:libefa_device.so
  [cuda]=//tests/cuda_driver:libcuda.so.1
  [fabric]=//tests/unit/ofi:staged
)
# shellcheck disable=SC2034  # For the scripts that source this one.
product=(lib muster musterd observer profiler tuners)

version() { sed -n 's/^#define MUSTER_VERSION "\(.*\)"/\1/p' client/include/muster/muster.h; }

# place MODE FILE DESTINATION [SEARCH_PATH [FLAG]]. The pinned toolchain leaves its own folders in a
# file's search path, and SEARCH_PATH, which is relative to the file, replaces them. With the FLAG
# --force-rpath, SEARCH_PATH comes before LD_LIBRARY_PATH, where a cluster may have an older libstdc++.
place() {
  if [[ $toolchain == debian ]]; then
    install -CD -m "$1" "$2" "$3"
  else
    install -D -m "$1" "$2" "$3.new"
    patchelf --remove-rpath "$3.new"
    [[ -z ${4:-} ]] || patchelf "${@:5}" --set-rpath "\$ORIGIN${4#.}" "$3.new"
    mv "$3.new" "$3"
  fi
}

# bundle FILE FOLDER: copies in the pinned shared libraries that FILE needs, and those that they do.
bundle() {
  local name
  for name in $(patchelf --print-needed "$1"); do
    [[ -e $shared_libraries/$name && ! -e $2/$name ]] || continue
    place 644 "$shared_libraries/$name" "$2/$name" . --force-rpath
    bundle "$2/$name" "$2"
  done
}

stage_library() {
  local file
  place 644 bazel-bin/client/libmuster.so "$1/lib/libmuster.so.$(version)"
  ln -sfn "libmuster.so.$(version)" "$1/lib/libmuster.so.0"
  ln -sfn libmuster.so.0 "$1/lib/libmuster.so"
  install -CD -m 644 -t "$1/include/muster" client/include/muster/*
  for file in pkgconfig/muster.pc cmake/muster/muster-config{,-version}.cmake; do
    sed "s/@VERSION@/$(version)/" "tools/package/${file##*/}" |
      install -D -m 644 /dev/stdin "$1/lib/$file"
  done
}

stage_daemon() {
  place 755 bazel-bin/daemon/musterd "$1/bin/musterd" ./../lib/muster --force-rpath
  rm -rf "$1/lib/muster"
  [[ $toolchain == debian ]] || bundle "$1/bin/musterd" "$1/lib/muster"
}

# stage PREFIX PART...
stage() {
  local prefix=$1 part file labels=()
  shift
  for part; do
    [[ -v targets[$part] ]] || die "no part named '$part'; there are: ${!targets[*]}"
    labels+=("${targets[$part]}")
  done
  bazel build "${labels[@]}"
  for part; do
    case $part in
      muster) place 755 bazel-bin/client/cli/muster "$prefix/bin/muster" ;;
      musterd) stage_daemon "$prefix" ;;
      observer) place 755 bazel-bin/daemon/observer/muster-observer "$prefix/libexec/muster-observer" ;;
      rank) install -CD bazel-bin/tests/harness/rank "$prefix/libexec/rank" ;;
      lib) stage_library "$prefix" ;;
      profiler)
        file=libnccl-profiler-muster.so
        place 644 "bazel-bin/client/nccl/$file" "$prefix/lib/$file" .
        ;;
      tuners)
        for file in bazel-bin/collectives/tuner/plugins/libnccl-tuner-*.so; do
          place 644 "$file" "$prefix/lib/${file##*/}"
        done
        ;;
      efa) install -CD -t "$prefix/libexec" bazel-bin/tests/efa_device/libefa_device.so ;;
      cuda) install -CD -t "$prefix/libexec/cuda" bazel-bin/tests/cuda_driver/libcuda.so.1 ;;
      fabric)
        install -CD -t "$prefix/libexec/strict" bazel-bin/tests/strict_fabric/libfabric.so.1
        install -CD bazel-bin/tests/unit/ofi/rxm_test "$prefix/libexec/ofi_suites"
        ;;
    esac
  done
}

# stage_notices PREFIX [ARCH]: the licences of the other projects' code in the install.
stage_notices() {
  local notices=$1/share/doc/muster/notices package
  rm -rf "$notices"
  mkdir -p "$notices"
  if [[ $toolchain == pinned ]]; then
    "$cache/tools/bin/python" tools/package/notices.py "$1" "$cache" "${2:-$native_arch}"
    return
  fi
  # These have headers or static libraries that are compiled in.
  for package in $(listed build.apt | grep -e -dev$) libfmt-dev; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$notices/$package/copyright"
  done
}
