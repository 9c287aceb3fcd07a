# shellcheck shell=bash
# ./dev gpu-check: the hang scenarios on real NCCL, with several ranks on one GPU, and Muster's own
# calls on GPU buffers.

require_gpu() {
  local gpus
  gpus=$(nvidia-smi --list-gpus 2>/dev/null) || true
  [[ $gpus == GPU* ]] ||
    die "gpu-check needs an NVIDIA GPU, and nvidia-smi finds none; nothing was checked"
  command -v nvcc >/dev/null || die "gpu-check needs nvcc on PATH, and NCCL 2.27 or later"
  say "running on ${gpus%%$'\n'*}"
}

# The program has no kernel of its own, so it suits every GPU.
build_nccl_rank() {
  local toolkit
  toolkit=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
  nvcc -std=c++17 -Xcompiler -Wall,-Wextra tests/nccl/rank.cu -o build/libexec/nccl_rank -lnccl \
    -L"$toolkit/lib" -Xlinker -rpath,"$toolkit/lib:$toolkit/lib64" ||
    die "cannot build against NCCL; if it is outside the toolkit, set CPATH and LIBRARY_PATH"
}

gpu_check() {
  local suites=(tests/nccl/test_plugin.py)
  bazel build //tests/unit/requests:requests_test
  MUSTERTEST_CUDA=1 bazel-bin/tests/unit/requests/requests_test --gtest_filter='DeviceTest.*'
  build_nccl_rank
  export MUSTERTEST_NCCL=$PWD/build/libexec/nccl_rank
  if python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
    MUSTERTEST_CUDA_PYTHON=$(command -v python3)
    export MUSTERTEST_CUDA_PYTHON
    suites+=(tests/nccl/gpu_pytorch.py)
  else
    say "PyTorch on NCCL is NOT checked: python3 has no CUDA build of PyTorch"
  fi
  "${python:?}" -m pytest "${suites[@]}" -k real "$@"
}
