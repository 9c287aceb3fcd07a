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
  ((${#targets[@]})) && bazel build --keep_going --show_result=0 \
    --aspects=//tools:clang_tidy.bzl%clang_tidy --output_groups=clang_tidy "${targets[@]}"
}

# The benchmarks build these themselves, for each MPI.
clang-tidy-peers() {
  local flags
  read -ra flags < <(pkg-config --cflags ompi-c)
  clang-tidy-19 --quiet "$@" -- "${flags[@]}"
}

lint() {
  local file files=() failed=() buildifier
  toolchain=debian
  provide_toolchain "$native_arch"
  provide_apt test lint
  provide_pip lint
  while read -r file; do
    [[ -f $file ]] && files+=("$file")
  done < <(git ls-files --cached --others --exclude-standard -- "$@")
  ((${#files[@]})) || die "no files in: $*"

  command -v buildifier >/dev/null || provide_conda buildifier
  if buildifier=$(PATH=$PATH:${MUSTERTEST_BUILDIFIER:-}/bin command -v buildifier); then
    check '(^|/)(BUILD|WORKSPACE)$|\.bzl$' "$buildifier" -mode=diff -diff_command='diff -u' \
      -lint=warn -warnings="$(listed ../buildifier-warnings | paste -sd,)"
  else
    say "BUILD files were NOT checked: put buildifier on PATH, or install micromamba"
  fi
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
