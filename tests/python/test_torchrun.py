"""`torchrun --rdzv-backend=muster`, on simulated hosts, since PyTorch's store looks names up."""

import os
import signal
import time
from pathlib import Path

import pytest

from harness import wait_until
from harness.elastic import SLOW, ElasticJob, changes


@pytest.fixture
def hosts(network):
    return network.add_hosts(4)


@pytest.fixture
def torchruns(spawn, tmp_path, package, hosts):
    def start(python, sizes, kind, count, **env):
        job = ElasticJob(spawn, tmp_path, sizes, "n1", package | env, kind, python)
        for host in hosts[:count]:
            job.start(host.name, host)
        return job

    return start


def test_a_gloo_job_outlives_its_endpoints_host_and_takes_a_replacement(
    torchruns, each_python, hosts, why
):
    job = torchruns(each_python, "2:3", "gloo", 2, MUSTER_HOSTS="n[1-3]")
    report = why(lambda report: report["joined"] == 2, host=hosts[1])
    assert (report["state"], report["findings"][0]["hosts"]) == ("joining", ["n3"])
    job.start("n3", hosts[2])
    assert job.seats(3) == ["n1", "n2", "n3"]
    killed = job.signal("n1", signal.SIGKILL)
    assert job.seats(2, killed) == ["n2", "n3"]
    report = why(lambda report: report["source"] == "observer", host=hosts[2])
    assert (report["state"], changes(report)) == ("running", [(0, "n1", "exited")])
    job.start("again", hosts[0])
    assert job.seats(3, killed) == ["n2", "n3", "again"]
    job.finish("n2", "n3", "again")
    assert not [name for name in ("n2", "n3", "again") if "exit barrier" in job.nodes[name].stderr]


def test_a_frozen_worker_under_a_healthy_torchrun_costs_its_node_the_seat(
    torchruns, python, hosts, why
):
    job = torchruns(python, "2:2", "gloo", 2, MUSTER_EVICT_HUNG="3s")
    assert job.seats(2) == ["n1", "n2"]
    job.start("n3", hosts[2])
    why(lambda report: report["spares"] == ["n3"], host=hosts[0])
    worker = job.worker_of("n2")
    os.kill(worker, signal.SIGSTOP)
    since = job.events("stepped")[-1]["t"]
    assert job.seats(2, since) == ["n1", "n3"]
    assert changes(why(host=hosts[0])) == [(1, "n2", "hung")]
    os.kill(worker, signal.SIGCONT)
    why(lambda report: report["spares"] == ["n2"], host=hosts[0])
    job.finish("n1", "n2", "n3")


def test_restarts_spares_and_a_node_that_gives_up(torchruns, python, hosts, why):
    job = torchruns(python, "2:2", "idle", 1)
    job.flags[-1] = "--max-restarts=1"
    job.start("n2", hosts[1])
    assert job.seats(2) == ["n1", "n2"]
    for host in hosts[2:]:
        job.start(host.name, host)
        why(lambda report: host.name in report["spares"], host=host)  # noqa: B023
    rows = job.await_round(2, job.fail_worker("n2"))
    assert [(row["node"], row["round"]) for row in rows] == [("n1", "2"), ("n2", "2")]
    report = why(host=hosts[0])
    assert changes(report) == [] and "seat 1 on n2 was the first" in report["rounds"][-1]["reason"]
    assert job.seats(2, job.fail_worker("n2")) == ["n1", "n3"]
    assert job.nodes["n2"].wait(SLOW) == 1
    assert changes(why(host=hosts[0])) == [(1, "n2", "left")]
    job.finish("n1", "n3", "n4")
    assert "did not need this spare" in job.nodes["n4"].stderr


def test_a_node_whose_workers_have_succeeded_stays_until_all_have(
    torchruns, each_python, hosts, why, tmp_path
):
    job = torchruns(each_python, "2:3", "idle", 2, MUSTER_LAST_CALL="1s")
    assert job.seats(2) == ["n1", "n2"]
    (tmp_path / "donen2").touch()
    worker = Path(f"/proc/{job.worker_of('n2')}")
    wait_until(lambda: not worker.exists(), "torchrun to see its worker succeed", SLOW)
    job.start("n3", hosts[2])
    why(lambda report: report["spares"] == ["n3"], host=hosts[0])
    time.sleep(1)  # Ten looks of torchrun's.
    assert {row["round"] for row in job.events("spawned")} == {"1"}
    assert job.seats(3, job.fail_worker("n1")) == ["n1", "n2", "n3"]
    job.finish("n1", "n2", "n3")
    assert not [name for name, node in job.nodes.items() if "exit barrier" in node.stderr]


def test_a_script_that_fails_everywhere_is_the_cause_and_not_the_nodes_that_left(
    torchruns, python, hosts, why
):
    job = torchruns(python, "2:2", "gloo", 0)
    job.flags[1:] = ["--max-restarts=0", "--rdzv-conf=join_timeout=30"]
    nodes = [job.start(host.name, host) for host in hosts[:2]]
    job.seats(2)
    job.fail_worker("n2")
    assert [node.wait(SLOW) for node in nodes] == [1, 1]
    why(lambda report: "told to fail" in str(report["findings"][:1]), host=hosts[0])


def test_why_gives_the_exception_for_which_a_node_has_left(torchruns, python, hosts, why):
    job = torchruns(python, "2:2", "gloo", 1)
    job.flags[-1] = "--max-restarts=0"
    job.start("n2", hosts[1])
    job.seats(2)
    job.fail_worker("n2")
    report = why(lambda report: "told to fail" in str(report["findings"]), host=hosts[0])
    assert report["state"] == "joining"
    assert [finding["hosts"] for finding in report["findings"][:2]] == [["n2"], ["n2"]]


def test_a_death_before_the_ranks_are_assigned(torchruns, python, hosts, spawn):
    job = torchruns(python, "1:2", "idle", 1)
    code = """
import os, muster
job = muster.Job(1, 2, "n1")
job._next_round()
os._exit(0)
"""
    assert spawn([python, "-c", code], env=job.env, host=hosts[1]).wait(SLOW) == 0
    assert job.seats(1) == ["n1"]
    job.finish("n1")


def test_a_waiting_torchrun_obeys_sigterm_and_a_lonely_one_says_why(torchruns, python, hosts, why):
    job = torchruns(python, "2:2", "idle", 2)
    job.await_round(2)
    job.signal("n2", signal.SIGKILL)
    report = why(lambda report: "1 of the 2" in str(report["findings"]), host=hosts[0])
    assert (report["state"], report["findings"][0]["hosts"]) == ("joining", ["n2"])
    job.nodes["n1"].signal(signal.SIGTERM)
    assert job.nodes["n1"].wait() == 1
    job.flags.append("--rdzv-conf=join_timeout=2")
    lonely = job.start("n3", hosts[2])
    wait_until(lambda: lonely.returncode is not None, "torchrun to give up", SLOW)
    assert "RendezvousTimeoutError" in lonely.stderr and "connection refused" in lonely.stderr
