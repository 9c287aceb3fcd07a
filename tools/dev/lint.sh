# shellcheck shell=bash
# ./dev lint. Each linter is given those of `files` that it reads.

# shellcheck source=tools/dev/toolchain.sh
source tools/dev/toolchain.sh

matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

# check PATTERN COMMAND...
check() {
  local found
  mapfile -t found < <(matching "$1")
  ((${#found[@]} == 0)) || "${@:2}" "${found[@]}" || failed+=("$(basename "$2")")
}

# Runs as an aspect, so Bazel caches each file's result.
clang-tidy() {
  local targets
  mapfile -t targets < <(bazel query --noshow_progress --keep_going \
    "kind('cc_.* rule', same_pkg_direct_rdeps(set($*)))")
  ((${#targets[@]})) && bazel build --keep_going --show_result=0 --define="clang_tidy=$cache/tidy/bin/clang-tidy" \
    --aspects=//tools:clang_tidy.bzl%clang_tidy --output_groups=clang_tidy "${targets[@]}"
}

# The benchmarks build these themselves, for each MPI.
clang-tidy-peers() {
  local flags
  read -ra flags < <(pkg-config --cflags ompi-c)
  local tidy=("$cache/tidy/bin/clang-tidy" --quiet "$@" -- -D_GNU_SOURCE "-DCORES=0,1" -DCORE_COUNT=2)
  "${tidy[@]}" "${flags[@]}" && "${tidy[@]}" -DMUSTER -DZERO_COPY -Iclient/include
}

lint() {
  local file files=() failed=()
  toolchain=debian
  provide_toolchain "$native_arch"
  provide_apt test lint
  provide_pip lint
  command -v micromamba >/dev/null || die "lint needs micromamba, for clang-tidy and buildifier"
  provide_environment tidy tidy
  provide_environment buildifier buildifier
  while read -r file; do
    [[ -f $file ]] && files+=("$file")
  done < <(git ls-files --cached --others --exclude-standard -- "$@")
  ((${#files[@]})) || die "no files in: $*"

  check '(^|/)(BUILD|WORKSPACE)$|\.bzl$' "$cache/buildifier/bin/buildifier" -mode=diff \
    -diff_command='diff -u' -lint=warn -warnings="$(listed ../buildifier-warnings | paste -sd,)"
  check '\.(c|cc|h|hpp|proto)$' clang-format-19 --dry-run --Werror
  check '^dev$|^\.ci/run$|\.(sh|sbatch)$|/(postinst|prerm|postrm|muster-health-check)$' shellcheck --external-sources
  check '\.pyi?$' "$cache/lint/bin/ruff" check --quiet
  check '\.pyi?$' "$cache/lint/bin/ruff" format --quiet --diff
  if [[ $(matching '^client/python/.*\.py$') ]]; then
    "$cache/lint/bin/mypy" client/python || failed+=(mypy)
  fi
  check '^tools/.*\.py$' "$cache/lint/bin/mypy"
  check '^tests/bench/peers/.*\.c$' clang-tidy-peers
  mapfile -t files < <(printf '%s\n' "${files[@]}" | grep -Ev '^tests/(bench/peers/|compatibility/|process/weak_ordering)')
  check '\.(c|cc|h|hpp)$' clang-tidy

  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
  say "lint passed"
}
