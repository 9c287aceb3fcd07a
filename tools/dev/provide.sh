# shellcheck shell=bash
# Installs what the lists in tools/packages name. Sourced by ./dev.

python=/usr/bin/python3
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

# missing_apt LIST...: the Debian packages of tools/packages/LIST.apt that are not installed.
missing_apt() {
  local list
  comm -23 <(for list; do listed "$list.apt"; done | sort -u) \
    <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u)
}

# provide_apt LIST...: installs those.
provide_apt() {
  local missing
  command -v dpkg-query >/dev/null || die "this command needs Debian 12"
  mapfile -t missing < <(missing_apt "$@")
  ((${#missing[@]})) || return 0

  say "installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

debian_mirror() {
  # shellcheck disable=SC2016  # apt fills that in.
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sort -u | head -n 1
}

# provide_debian CODENAME: a minimal root file system of that release, in $cache/CODENAME.
provide_debian() {
  [[ ! -d $cache/$1 ]] || return 0
  say "installing Debian $1 into $cache/$1"
  debootstrap --variant=minbase "$1" "$cache/$1.new" "$(debian_mirror)" >/dev/null
  mv "$cache/$1"{.new,}
}

# provide_pip NAME: a virtual environment in $cache/NAME, from tools/packages/NAME.pip.
provide_pip() {
  local list=tools/packages/$1.pip prefix=$cache/$1
  cmp -s "$list" "$prefix/.list" && return
  say "installing $list into $prefix"
  "$python" -m venv --clear "$prefix"
  "$prefix/bin/pip" install -q -r "$list"
  cp "$list" "$prefix/.list"
}

# provide_environment NAME LIST [PLATFORM [FLAG...]]: an environment in $cache/NAME, from
# tools/packages/LIST.conda and, if there is one, LIST.pip. PLATFORM replaces that word in the list.
provide_environment() {
  local list=tools/packages/$2.conda pip=tools/packages/$2.pip prefix=$cache/$1 packages
  [[ -f $pip ]] || pip=/dev/null
  cmp -s <(cat "$list" "$pip") "$prefix/.list" && return
  say "installing $list into $prefix"
  rm -rf "$prefix"
  mapfile -t packages < <(listed "$2.conda" | sed "s/PLATFORM/${3:-}/")
  # The packages stay in Muster's cache, where `micromamba clean` leaves their licences alone.
  CONDA_PKGS_DIRS=$cache/packages micromamba create -q -y -p "$prefix" \
    --override-channels -c conda-forge "${@:4}" "${packages[@]}" >&2
  [[ $pip == /dev/null ]] || "$prefix/bin/pip" install -q -r "$pip" >&2
  cat "$list" "$pip" >"$prefix/.list"
}

# provide_conda NAME: such an environment for tests, which find its prefix in MUSTERTEST_<NAME>.
# Without micromamba that variable stays unset, except in CI, where nothing may be skipped for lack
# of a tool.
provide_conda() {
  if command -v micromamba >/dev/null; then
    provide_environment "$1" "$1"
    export "MUSTERTEST_${1^^}=$cache/$1"
  else
    [[ -z ${CI:-} ]] || die "CI needs micromamba, for tools/packages/$1.conda"
    say "no micromamba here: skipping what needs $1"
  fi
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
