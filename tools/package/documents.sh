#!/bin/bash
# documents.sh PROGRAMS PREFIX: adds the manuals, examples and configuration files to the install at
# PREFIX. PROGRAMS has a muster and a musterd that run on this machine.
set -euo pipefail
umask 022

programs=$(realpath "$1")
prefix=$(realpath "$2")
share=$prefix/share
cd "$(dirname "$0")/../.."
version=$(sed -n 's/^Version: //p' "$prefix/lib/pkgconfig/muster.pc")

# manual SECTION COMMAND...: a page made from the command's help.
manual() {
  local section=$1 name
  shift
  name=$(IFS=- && echo "$*")
  mkdir -p "$share/man/man$section"
  "$programs/$1" "${@:2}" --help | awk -v name="$name" -v section="$section" \
    -v version="$version" -f tools/package/manual.awk |
    gzip -9n >"$share/man/man$section/$name.$section.gz"
}

subcommands() {
  "$programs/muster" "$@" --help | sed -n '/^Subcommands:/I,/^$/s/^  \([a-z_]\+\).*/\1/p'
}

manual 8 musterd
manual 1 muster
for command in $(subcommands); do manual 1 muster "$command"; done
for command in $(subcommands bench); do manual 1 muster bench "$command"; done
"$programs/muster" completion bash |
  install -D -m 644 /dev/stdin "$share/bash-completion/completions/muster"
install -D -m 644 -t "$share/doc/muster" README.md
install -D -m 644 -t "$share/doc/muster/docs" docs/*
# Links follow the files that are installed elsewhere. Other source files are only named.
# shellcheck disable=SC2016  # The backquotes are Markdown's.
sed -i -E -e 's#\]\(\.\./client/include/#](../../../../include/#g' \
  -e 's#\]\(\.\./config/((prometheus|slurm)/)?#](../../../muster/#g' \
  -e 's#\[([^][]*)\]\(\.\./((tests/|Dockerfile)[^)]*)\)#\1 (`\2` in the source)#g' \
  "$share"/doc/muster/docs/*.md
cp -r examples "$share/doc/muster"
rm -rf "$share"/doc/muster/examples/{BUILD,__pycache__}
install -D -m 644 -t "$share/muster" config/{musterd.toml,prometheus/alerts.yml,systemd/*}
install -D -m 644 -t "$share/muster/kubernetes" config/kubernetes/*
install -D -m 644 -t "$share/muster/proto" proto/{admin,report,wire}.proto
install -D -t "$share/muster" config/slurm/muster-health-check
