# shellcheck shell=bash
# ./dev demo, on what build/ holds.

heading() { printf '\n== %s\n\n' "$*"; }

demo() {
  local name
  for name in "${!MUSTER_@}"; do unset "$name"; done
  export PATH=$PWD/build/bin:$PATH MUSTER_SOCKET_IFNAME=lo MUSTER_DAEMON=none
  cc examples/all_reduce.c -Ibuild/include -Lbuild/lib -Wl,-rpath,"$PWD/build/lib" -lmuster \
    -o build/all_reduce

  heading "Four ranks run a checked all-reduce: muster run -n 4 -- build/all_reduce"
  muster run -n 4 -- build/all_reduce

  heading "The same job with a 2 s deadline, and rank 2 stuck before it calls init"
  # shellcheck disable=SC2016  # Each rank's shell expands it.
  if MUSTER_CONNECT_TIMEOUT=2s MUSTER_JOB=demo muster run -n 4 -- \
    sh -c '[ "$RANK" = 2 ] && exec sleep 60; exec build/all_reduce 2>/dev/null' 2>&1; then
    die "the job should have failed"
  fi
}
