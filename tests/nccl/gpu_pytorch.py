"""PyTorch on a GPU: hangs on NCCL, and Muster's backend. Only ./dev gpu-check collects this."""

import os
from pathlib import Path

import pytest

from harness import PREFIX, REPOSITORY
from harness.nccl import NcclJob, one_gpu_settings
from harness.observed import SCRIPTS, SLOW, named_lines
from harness.python import package_environment

SIZE = 3
# Scenarios whose tensors follow the default device, and whose ranks block on NCCL as on Gloo.
HANGS = [
    ("uneven_inputs", "collective_mismatch", "2"),
    ("validation_on_rank_0", "collective_mismatch", "0"),
    ("checkpoint_on_rank_0", "collective_mismatch", "0"),
    ("sum_against_max", "collective_mismatch", "1"),
    ("wrong_type", "collective_mismatch", "0"),
    ("late_under_a_hook", "straggler", "0"),
    ("holds_the_gil", "straggler", "1"),
    ("stopped", "stopped", "2"),
]


@pytest.mark.parametrize(("name", "cause", "ranks"), HANGS, ids=[hang[0] for hang in HANGS])
def test_a_hang_on_real_nccl_is_named(request, spawn, free_port, tmp_path, name, cause, ranks):
    job = NcclJob(request, "real", None)
    command = [os.environ["MUSTERTEST_CUDA_PYTHON"], Path(__file__).with_name("on_nccl.py")]
    env = package_environment(tmp_path) | job.shared
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": SIZE}
    env |= {"MUSTER_OBSERVE": 1, "GO": tmp_path / "go"}
    for rank in range(SIZE):
        own = one_gpu_settings(rank) | {"RANK": rank, "LOCAL_RANK": 0}
        own["LD_LIBRARY_PATH"] = f"{env['LD_LIBRARY_PATH']}:{own['LD_LIBRARY_PATH'] or ''}".rstrip(
            ":"
        )
        spawn([*command, SCRIPTS / "faults.py", name], env=env | own)
    job.await_blame(cause, ranks, *named_lines("faults.py", name), timeout=SLOW)


def test_the_backend_on_real_cuda_tensors(run, tmp_path):
    program = REPOSITORY / "tests/python/programs/torch_cuda.py"
    command = [PREFIX / "bin/muster", "run", "-n", SIZE, "--", os.environ["MUSTERTEST_CUDA_PYTHON"]]
    env = package_environment(tmp_path)
    env["LD_LIBRARY_PATH"] = f"{PREFIX}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    done = run([*command, program], env=env, timeout=SLOW)
    assert done.returncode == 0
    assert done.stdout.count("check_what_needs_real_kernels\n") == SIZE
