"""`muster run` around the real torchrun, whose second node is late."""

import pytest

from harness import assert_blames, wait_until
from harness.observers import end_observers

WORKER = ["--no-python", "sh", "-c", "echo observe=$MUSTER_OBSERVE"]


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_a_node_that_has_not_come_is_named(spawn, muster, network, python, backend):
    hosts = network.add_hosts(2)

    def start(node):
        flags = ["--nnodes=2", "--nproc-per-node=2", f"--rdzv-backend={backend}"]
        flags += ["--rdzv-endpoint=n1:29411", "--rdzv-id=train", f"--node-rank={node}"]
        command = ["muster", "run", "--", python, "-m", "torch.distributed.run", *flags, *WORKER]
        return spawn(command, host=hosts[node], env={"MUSTER_HOSTS": "n[1-2]"})

    first = start(0)
    wait_until(lambda: muster("why", host=hosts[0]).returncode == 1, "a report")
    report = muster("why", "train", "--json", host=hosts[0]).json
    assert (report["state"], report["joined"], report["world_size"]) == ("joining", 2, 4)
    assert_blames(report, "never_connected", [2, 3] if backend == "static" else [], hosts=["n2"])

    for node in (start(1), first):
        assert node.wait(120) == 0
        assert node.stdout.split() == ["observe=1"] * 2


def test_a_job_that_is_cancelled_while_it_waits_for_a_node_keeps_that_node(
    spawn, muster, network, python, tmp_path
):
    [host] = network.add_hosts(1)
    flags = ["--nnodes=2", "--node-rank=0", "--master-addr=n1", "--nproc-per-node=2"]
    command = ["muster", "run", "--", python, "-m", "torch.distributed.run", *flags, *WORKER]
    node = spawn(command, host=host, env={"MUSTER_HOSTS": "n[1-2]"})
    wait_until(lambda: list(tmp_path.glob("state/muster/reports/*.report")), "the stored report")
    node.kill()
    end_observers(tmp_path)
    report = muster("why", "--json", host=host).json
    assert report["state"] == "failed"
    assert_blames(report, "never_connected", [2, 3], hosts=["n2"])
