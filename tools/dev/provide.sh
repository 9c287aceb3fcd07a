# shellcheck shell=bash
# Installs what the lists in tools/packages name. Sourced by ./dev.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster

say() { printf 'dev: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

listed() { sed -e 's/#.*//' -e '/^\s*$/d' "tools/packages/$1"; }

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "no sudo here: install those packages as root"
    command=(sudo "${command[@]}")
  fi
  "${command[@]}" >/dev/null
}

# provide_apt LIST...: the Debian packages of tools/packages/LIST.apt.
provide_apt() {
  local list wanted=() missing=()
  for list; do mapfile -t -O "${#wanted[@]}" wanted < <(listed "$list.apt"); done
  command -v dpkg-query >/dev/null || die "this script needs Debian 12; it installs: ${wanted[*]}"
  mapfile -t missing < <(comm -23 <(printf '%s\n' "${wanted[@]}" | sort -u) \
    <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u))
  ((${#missing[@]})) || return 0

  say "installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# provide_pip NAME: a virtual environment in $cache/NAME, from tools/packages/NAME.pip.
provide_pip() {
  local list=tools/packages/$1.pip prefix=$cache/$1
  cmp -s "$list" "$prefix/.list" && return
  say "installing $list into $prefix"
  /usr/bin/python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install -q -r "$list"
  cp "$list" "$prefix/.list"
}

# provide_conda NAME: an environment in $cache/NAME, from tools/packages/NAME.conda and, if there is
# one, NAME.pip. Tests find its prefix in MUSTERTEST_<NAME>. Without micromamba that variable stays
# unset, except in CI, where nothing may be skipped for lack of a tool.
provide_conda() {
  local list=tools/packages/$1.conda pip=tools/packages/$1.pip prefix=$cache/$1
  local action=create packages
  if ! cmp -s <(cat "tools/packages/$1".*) "$prefix/.list"; then
    if ! command -v micromamba >/dev/null; then
      [[ -z ${CI:-} ]] || die "CI needs micromamba, for $list"
      say "no micromamba here: skipping what needs $1"
      return
    fi
    say "installing $list into $prefix"
    [[ -d $prefix/conda-meta ]] && action=install
    mapfile -t packages < <(listed "$1.conda")
    micromamba "$action" -q -y -p "$prefix" --override-channels -c conda-forge "${packages[@]}" >&2
    [[ ! -f $pip ]] || "$prefix/bin/pip" install -q -r "$pip" >&2
    cat "tools/packages/$1".* >"$prefix/.list"
  fi
  export "MUSTERTEST_${1^^}=$prefix"
}

# provide_unpacked NAME: the Debian packages of tools/packages/NAME.unpack, unpacked in $cache/NAME
# and not installed. Tests find them in MUSTERTEST_<NAME>.
provide_unpacked() {
  local list=tools/packages/$1.unpack prefix=$cache/$1 packages package
  if ! cmp -s "$list" "$prefix/.list"; then
    say "unpacking $list into $prefix"
    mapfile -t packages < <(listed "$1.unpack")
    mkdir -p "$prefix"
    apt_get update
    (cd "$prefix" && apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "${packages[@]}")
    for package in "$prefix"/*.deb; do dpkg-deb --extract "$package" "$prefix"; done
    rm "$prefix"/*.deb
    cp "$list" "$prefix/.list"
  fi
  export "MUSTERTEST_${1^^}=$prefix"
}
