"""Restarts under two real torchruns, which count their restarts separately."""

import re
import signal

import pytest

from harness import wait_until
from harness.python import package_environment, torch_python

pytestmark = pytest.mark.unsanitized  # The workers load the library into Python.

SLOW = 240

# Forms the backend through torchrun's store, and then through muster://. The worker of a node
# with FAIL set fails after that, the first time, and the other worker waits to be restarted.
WORKER = """
import os, pathlib, time, torch, torch.distributed as dist
for method in ("env://", "muster://"):
    dist.init_process_group("muster", init_method=method)
    first = torch.tensor([int(not pathlib.Path("formed").exists())])
    dist.all_reduce(first)
    dist.barrier()
    if method == "env://":
        dist.destroy_process_group()
print(f"restarts={os.environ['TORCHELASTIC_RESTART_COUNT']} first={first.item()}", flush=True)
if first.item():
    pathlib.Path("formed").touch()
    if "FAIL" in os.environ:
        os._exit(7)
    time.sleep(200)
dist.destroy_process_group()
"""


@pytest.fixture
def torchrun(spawn, tmp_path):
    """torchrun(host, **variables) starts one of two nodes. The rendezvous is on n1."""
    python = torch_python() or pytest.skip("./dev test provides PyTorch")
    package = package_environment(tmp_path)
    command = [python, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400", "--rdzv-id=train"]
    command += ["--no-python", "setpriv", "--pdeathsig", "KILL", python, "-c", WORKER]
    return lambda host, **env: spawn(command, host=host, env=package | env, cwd=tmp_path)


def rounds(node):
    return re.findall(r"^restarts=(\d) first=(\d)", node.stdout, re.M)


def test_the_backend_forms_again_when_only_one_node_has_counted_a_restart(network, torchrun):
    a, b = network.add_hosts(2)
    nodes = [torchrun(a), torchrun(b, FAIL=1)]
    assert [node.wait(SLOW) for node in nodes] == [0, 0]
    assert [rounds(node) for node in nodes] == [[("0", "2"), ("0", "0")], [("0", "2"), ("1", "0")]]


def test_the_backend_forms_with_a_replacement_node(network, torchrun, tmp_path):
    a, b, c = network.add_hosts(3)
    # With its default, a store that is shared with the workers, torchrun admits no new node.
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}
    survivor, lost = torchrun(a, FAIL=1, **env), torchrun(b, **env)
    wait_until(lambda: rounds(lost), "the first round", SLOW)
    lost.signal(signal.SIGKILL)
    replacement = torchrun(c, **env)
    assert [node.wait(SLOW) for node in (survivor, replacement)] == [0, 0]
    assert rounds(survivor) == [("0", "2"), ("1", "0")]
    assert rounds(replacement) == [("0", "0")]
