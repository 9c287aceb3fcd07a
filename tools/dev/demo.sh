# shellcheck shell=bash
# ./dev demo, on what build/ holds.

# shellcheck source=tools/dev/toolchain.sh
source tools/dev/toolchain.sh

heading() { printf '\n== %s\n\n' "$*"; }

# Keeps the demo on loopback, and away from the caller's settings and from a running musterd.
isolate() {
  local name
  for name in "${!MUSTER_@}"; do unset "$name"; done
  export PATH=$PWD/build/bin:$PATH MUSTER_SOCKET_IFNAME=lo MUSTER_DAEMON=none
}

demo() {
  isolate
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

# Ranks 0 and 1 are on one simulated host, and ranks 2 and 3 on another. Each host has eight NICs.
demo_efa() {
  isolate
  if [[ $toolchain == pinned ]]; then
    provide_conda libfabric
    export LD_LIBRARY_PATH=$MUSTERTEST_LIBFABRIC/lib
  fi
  export EFA_DEVICE_DIR=$PWD/build/efa_demo EFA_DEVICE_NICS=8
  rm -rf "$EFA_DEVICE_DIR"
  mkdir "$EFA_DEVICE_DIR"
  # shellcheck disable=SC2016  # Each rank's shell expands it.
  local on_its_host=(sh -c 'EFA_DEVICE_HOST=$((RANK / 2)) MUSTER_HOST_ID=host$((RANK / 2)) \
    LD_PRELOAD=$0 exec "$@"' "$PWD/build/libexec/libefa_device.so")

  heading "libfabric's own efa provider, on an emulated device: muster doctor"
  RANK=0 "${on_its_host[@]}" muster doctor | grep -E ' (provider|efa rdma) '

  heading "Four ranks on two simulated hosts: muster bench all_reduce -b 8 -e 64M -f 4"
  muster run -n 4 -- "${on_its_host[@]}" muster bench all_reduce -b 8 -e 64M -f 4 -n 3 -w 1

  heading "Every ring edge, and every NIC: muster preflight"
  muster run -n 4 -- "${on_its_host[@]}" muster preflight --slow-factor 1000
  rm -rf "$EFA_DEVICE_DIR"
  echo "The values are real. The times are those of the emulation, and say nothing about EFA."
}

demo_hang() {
  isolate
  [[ ${MUSTERTEST_TORCH:-} ]] || die "this demo needs micromamba, to install PyTorch"
  local folder=$PWD/build/hang_demo tries
  rm -rf "$folder"
  # This stands for `pip install`: it lets `import torch` find the package in the source tree.
  PYTHONPATH=tests "$MUSTERTEST_TORCH/bin/python" -c 'import sys; from harness import python as p
p.package_environment(p.Path(sys.argv[1]))' "$folder"
  export XDG_STATE_HOME=$folder/state MUSTER_JOB=demo-$$

  heading "An unchanged script hangs: MUSTER_OBSERVE=1 torchrun --nproc-per-node 3 examples/hang.py"
  MUSTER_OBSERVE=1 PYTHONPATH=$PWD/client/python:$folder/site LD_LIBRARY_PATH=$PWD/build/lib \
    OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo "$MUSTERTEST_TORCH/bin/python" -m torch.distributed.run \
    --nproc-per-node 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
    --rdzv-conf is_host=1 examples/hang.py 2>"$folder/stderr" &
  # shellcheck disable=SC2064  # The process id is that of now.
  trap "kill $! 2>/dev/null || true" EXIT
  for ((tries = 0; ; ++tries)); do
    [[ $(muster why --json 2>/dev/null) != *'"stuck"'*collective_mismatch* ]] || break
    kill -0 $! 2>/dev/null || die "the job ended instead of hanging; see $folder/stderr"
    ((tries < 400)) || die "the hang was not named; see $folder/stderr"
    sleep 0.5
  done

  heading "muster why"
  muster why || true
  heading "muster stacks"
  muster stacks
  heading "muster abort"
  muster abort
  wait $! || true
  trap - EXIT
}
