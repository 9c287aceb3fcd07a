"""PyTorch is slow to import, so each launch checks much."""

import json
import re
from pathlib import Path

import pytest

from harness import PREFIX, REPOSITORY, assert_blames, wait_until
from harness.python import SOURCE

PROGRAMS = Path(__file__).parent / "programs"
RUN = [PREFIX / "bin/muster", "run"]
SLOW = 240


def assert_checks_pass(run, python, program, env):
    done = run([*RUN, "-n", 3, "--", python, program], env=env, timeout=SLOW)
    assert done.returncode == 0
    for check in re.findall(r"^def (check_\w+)", program.read_text(), re.MULTILINE):
        assert done.stdout.count(f"{check}\n") == 3
    return done


@pytest.mark.parametrize("part", ["backend", "users", "faults"])
def test_the_backend(run, each_python, package, tmp_path, part):
    # The observer must put up with the backend. But it would hide the backend from torch.compile.
    env = package | {"FOLDER": tmp_path / "files", "MUSTER_OBSERVE": int(part != "users")}
    done = assert_checks_pass(run, each_python, PROGRAMS / f"torch_{part}.py", env)
    assert "steps aside" not in done.stderr


def test_cuda_tensors_on_the_stand_in_driver(run, each_python, package):
    env = package | {"LD_LIBRARY_PATH": f"{PREFIX}/lib:{PREFIX}/libexec/cuda"}
    assert_checks_pass(run, each_python, PROGRAMS / "torch_cuda.py", env)


def test_gloo_can_mean_muster(run, each_python, package):
    env = package | {"MUSTER_REPLACE_GLOO": 1}
    done = assert_checks_pass(run, each_python, PROGRAMS / "torch_as_gloo.py", env)
    assert "MUSTER_REPLACE_GLOO" not in done.stderr


def test_reconfigure_changes_a_groups_members(spawn, newest_python, package, tmp_path):
    command = [newest_python, PROGRAMS / "torch_reconfigure.py", tmp_path / "store"]
    ranks = [spawn(command, env=package | {"ME": rank}) for rank in range(3)]
    assert [rank.wait(SLOW) for rank in ranks] == [0, 0, 0]
    assert [rank.stdout for rank in ranks] == ["reconfigured\n"] * 2 + [""]


def test_lightning_and_hugging_faces_trainer_get_muster_as_gloo(
    run, python, package, tmp_path, free_port
):
    env = {"MUSTER_REPLACE_GLOO": 1, "MUSTER_DEBUG": "info", "MUSTER_OBSERVE": 1}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = [python, PROGRAMS / "observed/trainers.py", tmp_path]
    done = run(command, env=package | env, timeout=SLOW)
    assert done.returncode == 0
    assert "loss on 1" in done.stdout and "torch-group-0" in done.stderr


def test_torchrun_needs_no_muster_variable(run, python, package, free_port):
    # The first init goes through torchrun's own store, and the second through Muster's.
    code = f"""
import runpy, torch.distributed as dist
runpy.run_path({str(REPOSITORY / "examples/train_ddp.py")!r}, run_name="__main__")
dist.init_process_group("gloo", init_method="muster://")
dist.barrier()
print(type(dist.distributed_c10d._get_default_store().underlying_store.underlying_store))
dist.destroy_process_group()
"""
    torchrun = [python, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--no-python"]
    master = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    done = run([*torchrun, *master, python, "-c", code], env=package, timeout=SLOW)
    assert done.returncode == 0
    assert "loss 0.000000 on 2 ranks" in done.stdout
    assert done.stdout.count("muster.torch") == 2


def test_an_unchanged_script_is_diagnosed_under_the_wrapper(
    new_job, spawn, muster, python, package
):
    job = new_job(2, MUSTER_RANK=0, MUSTER_HOSTS="here:1,there:1", MUSTER_CONNECT_TIMEOUT="5s")
    code = """
import json, torch.distributed as dist
try:
    dist.init_process_group("gloo")
except RuntimeError as error:
    print(json.dumps([str(error), error.report]))
"""
    rank = spawn([*RUN, "--", python, "-c", code], env=package | job.env)

    def joining():
        why = muster("why", "--root", job.root, "--json")
        return why.returncode == 1 and why.json["joined"] == 1

    wait_until(joining, "muster why to see the job", SLOW)
    assert rank.wait() == 0
    message, report = json.loads(rank.stdout)
    assert_blames(report, "never_connected", "1", hosts=["there"])
    assert "never_connected" in message and "there" in message


def test_env_is_left_alone_without_the_wrapper_or_the_hook(run, python, package):
    code = """
import os, sys, torch, pytest
assert "libmuster" not in open("/proc/self/maps").read()
with pytest.raises(ValueError, match="env:// rendezvous"):
    torch.distributed.init_process_group("gloo")
del sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
with pytest.warns(UserWarning, match="muster://"):
    sys.modules["muster._autoload"]._take_over_env()
"""
    assert run([python, "-c", code], env=package, timeout=SLOW).returncode == 0


def test_the_library_may_be_loaded_before_torch(run, python, package):
    code = """
import muster
comm = muster.init(root_info=muster.get_root_info(), rank=0, world_size=1)
import muster.torch, torch, torch.distributed as dist
store = muster.torch.Store(comm)
dist.init_process_group("muster", store=store, rank=0, world_size=1)
dist.barrier()
print(comm.all_gather(torch.ones(2)).tolist())
"""
    done = run([python, "-c", code], env=package, timeout=SLOW)
    assert (done.returncode, done.stdout) == (0, "[[1.0, 1.0]]\n")


def test_an_old_pytorch_gets_the_wrapper_and_a_refusal_of_the_backend(
    run, python, package, tmp_path
):
    # The installed PyTorch poses as 2.4.1, which loads no plug-ins.
    (tmp_path / "site/torch-2.4.1.dist-info").mkdir()
    (tmp_path / "site/torch-2.4.1.dist-info/METADATA").write_text("Name: torch\nVersion: 2.4.1\n")
    code = f"""
import site; site.addsitedir({str(SOURCE)!r})
import pytest, torch, torch.distributed as dist
torch.__version__ = type(torch.__version__)("2.4.1")
dist.init_process_group("gloo")
print(type(dist.distributed_c10d._get_default_store().underlying_store.underlying_store))
with pytest.raises(RuntimeError, match="needs PyTorch 2.7 or later, and this is 2.4.1"):
    dist.new_group(backend="muster")
"""
    env = package | {"TORCH_DEVICE_BACKEND_AUTOLOAD": 0}
    done = run([*RUN, "-n", 1, "--", python, "-c", code], env=env, timeout=SLOW)
    assert done.returncode == 0
    assert "muster.torch" in done.stdout


def test_the_backend_forms_through_a_store_that_a_killed_attempt_has_used(
    spawn, python, package, tmp_path
):
    code = f"""
import os, torch, torch.distributed as dist
store = dist.FileStore({str(tmp_path / "store")!r}, -1)
dist.init_process_group("muster", store=store, rank=int(os.environ["R"]), world_size=2)
total = torch.ones(1)
dist.all_reduce(total)
print(total.item())
"""

    def start(rank, restarts):
        env = {"R": rank, "TORCHELASTIC_RESTART_COUNT": restarts, "MUSTER_DEBUG": "info"}
        return spawn([python, "-c", code], env=package | env)

    killed = start(0, restarts=0)
    killed.wait_for_log("waiting for peers", SLOW)
    killed.kill()
    replacement = start(1, restarts=0)
    replacement.wait_for_log("waiting for connect", SLOW)  # It dials the root that is dead.
    for rank in (start(0, restarts=1), replacement):
        assert (rank.wait(SLOW), rank.stdout) == (0, "2.0\n")


def test_pytorchs_own_suite(run, newest_python, package, tmp_path):
    env = package | {"MUSTER_REPLACE_GLOO": 1}
    done = run([newest_python, PROGRAMS / "torch_suite.py"], env=env, cwd=tmp_path, timeout=280)
    assert done.returncode == 0
    results = [json.loads(line) for line in done.stdout.splitlines()]
    failed = {result["test"]: result["log"] for result in results if result["outcome"] == "failed"}
    # DDP logs every backend that is not PyTorch's own as "custom".
    assert "'custom' != 'gloo'" in failed.pop("test_ddp_logging_data_cpu")
    assert failed == {}
    assert sum(result["outcome"] == "passed" for result in results) >= 110
