"""Elastic jobs whose nodes are the ranks themselves."""

import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import muster
from harness import PREFIX, REPOSITORY, wait_until
from harness.elastic import ElasticJob, changes

MUSTER = PREFIX / "bin/muster"


@pytest.fixture
def live(spawn, tmp_path, package, free_port):
    def make(sizes, endpoints=None, **env):
        endpoints = endpoints or f"127.0.0.1:{free_port()}"
        return ElasticJob(spawn, tmp_path, sizes, endpoints, package | env)

    return make


def form(job, names, hosts=None):
    """The first of `names` keeps the lobby."""
    for index, name in enumerate(names):
        job.start(name, hosts and hosts[index])
        wait_until(lambda: len(job.events("opened")) > index, "a node")  # noqa: B023
    assert job.seats(len(names)) == sorted(names)


def add_spare(job, why, name, host=None):
    job.start(name, host)
    why(lambda report: name in report["spares"], host=host)


def blamed(job):
    reports = [row["report"] for row in job.events("failed") if row["report"]]
    return {report["findings"][0]["ranks"] for report in reports}


@pytest.mark.parametrize("victim", [0, 1])
def test_a_spare_takes_the_seat_and_then_seats_close_up(live, why, victim):
    job, names = live("2:3"), ["a", "b", "c"]
    form(job, names)
    add_spare(job, why, "spare")
    killed = job.signal(names[victim], signal.SIGKILL)
    expected = [*names[:victim], "spare", *names[victim + 1 :]]
    assert job.seats(3, killed) == expected
    assert blamed(job) <= {str(victim)}
    report = why(lambda report: report["state"] == "running")
    assert changes(report) == [(victim, names[victim], "exited")]
    assert changes(report, "came") == [(victim, "spare", "")]
    assert report["rounds"][-1]["lobby"] == ("b" if victim == 0 else "a")
    killed = job.signal("spare", signal.SIGKILL)
    expected.remove("spare")
    assert job.seats(2, killed) == expected
    job.finish(*expected)
    report = why()
    assert (report["state"], len(report["rounds"])) == ("finished", 3)


def test_a_newcomer_finds_a_lobby_that_has_moved_and_so_does_why(live, why, run):
    job = live("1:3", MUSTER_LAST_CALL="2s")
    form(job, ["a", "b", "c"])
    killed = job.signal("a", signal.SIGKILL)
    job.await_round(2, killed)
    report = why(lambda report: report["state"] == "running", "--root", job.endpoints)
    assert report["rounds"][-1]["term"] == 2
    job.start("d")
    assert job.seats(3, killed) == ["b", "c", "d"]
    text = run([MUSTER, "why"]).stdout
    assert re.search(r"Round 2 .* 2 nodes, formed in .*: seat 0 on a exited", text)
    assert "newcomers were waiting; d took seat 2" in text
    add_spare(job, why, "e")
    job.finish("b", "c", "d", "e")
    assert [row["node"] for row in job.events("unused")] == ["e"]


@pytest.mark.parametrize("victim", ["a", "c"])
def test_a_frozen_node_is_evicted_and_comes_back_as_a_spare(live, why, victim):
    job = live("3:3", MUSTER_EVICT_SILENT="4s")
    form(job, ["a", "b", "c"])
    add_spare(job, why, "spare")
    stopped = job.signal(victim, signal.SIGSTOP)
    seat = "abc".index(victim)
    rows = job.await_round(3, stopped)
    assert rows[seat]["node"] == "spare"
    assert blamed(job) == {str(seat)}
    job.signal(victim, signal.SIGCONT)
    report = why(lambda report: report["spares"] == [victim])
    assert changes(report) == [(seat, victim, "silent")]
    job.finish(*job.nodes)


def test_an_exception_on_one_node_is_no_mismatch(live):
    job = live("1:2")
    form(job, ["a", "b"])
    assert job.seats(1, job.fail_worker("b")) == ["a"]
    assert blamed(job) == {"1"}
    assert job.events("failed")[0]["report"]["findings"][0]["cause"] in ("aborted", "exited")
    job.finish("a")


def test_a_frozen_lobby_is_named_and_has_not_the_last_word(live, why, run, network):
    hosts = network.add_hosts(3)
    job = live("1:3", "n1", MUSTER_EVICT_SILENT="12s", MUSTER_CONNECT_TIMEOUT="15s")
    form(job, ["n1", "n2", "n3"], hosts)
    stopped = job.signal("n1", signal.SIGSTOP)
    finding = why(host=hosts[1])["findings"][0]
    assert "the lobby on n1 does not answer" in finding["detail"]
    assert (finding["confidence"], finding["hosts"]) == ("unknown", [])
    refusal = run([MUSTER, "abort"], host=hosts[1])
    assert refusal.returncode == 3 and "the lobby on n1 does not answer" in refusal.stderr
    assert job.seats(2, stopped) == ["n2", "n3"]
    job.finish("n2", "n3")
    job.signal("n1", signal.SIGCONT)
    assert job.nodes["n1"].wait(60) == 1
    report = why(host=hosts[1])
    assert (report["state"], changes(report)) == ("finished", [(0, "n1", "silent")])


def test_a_job_that_is_suspended_whole_keeps_its_round(live, why):
    job = live("1:2", MUSTER_EVICT_SILENT="3s")
    form(job, ["a", "b"])
    for name in job.nodes:
        job.signal(name, signal.SIGSTOP)
    time.sleep(5)
    for name in job.nodes:
        job.signal(name, signal.SIGCONT)
    job.finish("a", "b")
    assert len(why()["rounds"]) == 1


def test_only_the_greater_side_of_a_partition_goes_on(live, why, network):
    hosts = network.add_hosts(3)
    job = live("1:3", "n1", MUSTER_EVICT_SILENT="4s")
    form(job, ["n1", "n2", "n3"], hosts)
    cut = time.monotonic()
    network.switch.sh("ip link set port1 nomaster")
    assert job.seats(2, cut) == ["n2", "n3"]
    alone = why(lambda report: "no majority" in str(report["findings"]), host=hosts[0])
    assert [each["confidence"] for each in alone["findings"]] == ["unknown"]
    assert changes(why(host=hosts[2])) == [(0, "n1", "silent")]
    assert "n1" not in [row["node"] for row in job.events("stepped", cut)]
    network.switch.sh("ip link set port1 master br0")
    assert job.seats(3, cut) == ["n2", "n3", "n1"]
    job.finish(*job.nodes)
    assert why(lambda _: True, "--attempt", 1, host=hosts[0])["findings"][0]["ranks"] == "0"


def test_a_second_endpoint_serves_newcomers_once_the_first_host_is_gone(live, why, network):
    hosts = network.add_hosts(4)
    job = live("2:3", "n1,n2")
    form(job, ["n1", "n2", "n3"], hosts)
    killed = job.signal("n1", signal.SIGKILL)
    job.await_round(2, killed)
    network.switch.sh("ip link set port1 nomaster")
    job.start("n4", hosts[3])
    assert job.seats(3, killed) == ["n2", "n3", "n4"]
    job.finish("n2", "n3", "n4")


def test_a_musterd_can_keep_the_lobby_and_may_die(live, why, musterd):
    daemon = musterd()
    job = live("2:3", daemon.root, MUSTER_JOB="hosted")
    form(job, ["a", "b", "c"])
    killed = job.signal("a", signal.SIGKILL)
    job.await_round(2, killed)
    elsewhere = {"XDG_STATE_HOME": "/nonexistent"}
    report = why(
        lambda report: report["joined"] == 2, "hosted", "--root", daemon.root, env=elsewhere
    )
    assert (report["root"], changes(report)) == (daemon.root, [(0, "a", "exited")])
    daemon.kill()
    musterd(like=daemon)
    job.start("d")
    assert job.seats(3, killed) == ["b", "c", "d"]
    assert len(why()["rounds"]) == 3  # The loss of the daemon has ended no round.
    job.finish("b", "c", "d")


def test_the_first_round_names_the_missing_hosts_while_it_waits_and_at_its_deadline(live, why):
    job = live("3:3", MUSTER_HOSTS="n[1-3]", MUSTER_CONNECT_TIMEOUT="8s")
    nodes = [job.start(name) for name in ("n1", "n3")]
    report = why(lambda report: report["joined"] == 2)
    assert (report["state"], report["findings"][0]["hosts"]) == ("joining", ["n2"])
    for node in nodes:
        assert node.wait() == 1
        assert re.search(r"DeadlineError: .*never_connected.*: on n2 ", node.stderr)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"MUSTER_TOKEN": "another"}, "unauthorized"),
        ({"MUSTER_TOKEN": None}, "the job has a secret"),
        ({"MUSTER_JOB": "another"}, "not another"),
        ({"MUSTER_EVICT_SILENT": "5m"}, "MUSTER_EVICT_SILENT is 1m for the job, and 5m"),
        ({"MUSTER_EVICT_SILENT": "10ms"}, 'MUSTER_EVICT_SILENT: "10ms" is less than 1s'),
    ],
)
def test_a_node_that_differs_is_refused_and_harms_nobody(live, env, said):
    job = live("1:2", MUSTER_LAST_CALL=0)
    form(job, ["a"])
    stranger = job.start("b", **env)
    assert stranger.wait() == 1
    assert said in stranger.stderr
    job.finish("a")
    assert len(job.events("stepped")) == 1


def test_abort_ends_the_job_and_not_only_its_round(live, why, run):
    job = live("2:2")
    form(job, ["a", "b"])
    add_spare(job, why, "spare")
    assert run([MUSTER, "abort", "--reason", "draining"]).returncode == 0
    for node in job.nodes.values():
        assert node.wait() == 1
        assert "AbortedError" in node.stderr and "draining" in node.stderr


def test_ctrl_c_ends_a_spares_wait(live, why):
    job = live("1:1")
    form(job, ["a"])
    add_spare(job, why, "spare")
    job.signal("spare", signal.SIGINT)
    job.nodes["spare"].wait_for_log("KeyboardInterrupt")
    job.finish("a")


def test_agreement_and_misuse(library, free_port):
    endpoint, everyone = f"127.0.0.1:{free_port()}", threading.Barrier(3)

    def act(index):
        with muster.Job(2, 3, endpoint, exec_timeout=3) as job:
            with pytest.raises(muster.UsageError, match="no seat yet"):
                job.agree(True)
            comm = job.form()
            assert (comm.size, job.waiting()) == (3, 0)
            assert [job.agree(comm.rank != no) for no in (-1, 1, -1)] == [True, False, True]
            # The last vote comes after the others' timeout.
            if comm.rank == 2:
                everyone.wait(60)
            assert not job.agree(True)
            if comm.rank != 2:
                everyone.wait(60)
            if index == 0:
                job.close(finished=False)
                with pytest.raises(muster.UsageError, match="closed"):
                    job.form()
                return None
            assert not job.agree(True)
            with pytest.raises(muster.PeerFailedError, match="round 1 is over"):
                job.waiting()
            total = job.form().all_reduce(np.ones(1))
            assert job.agree(True)
            return total[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(act, range(3))) == [None, 2, 2]
    for arguments in ((0, 1, endpoint), (3, 2, endpoint), (1, 1, "n1:x"), (1, 1)):
        with pytest.raises(muster.ArgumentError):
            muster.Job(*arguments)


def test_the_example_ends_with_the_same_weights_after_kills_and_joins(spawn, package, free_port):
    env = package | {"MUSTER_ROOT": f"127.0.0.1:{free_port()}", "MUSTER_LAST_CALL": 0}
    command = [sys.executable, REPOSITORY / "examples/train_elastic.py", "--steps", 1500]

    def start(count):
        started = [spawn(command, env=env) for _ in range(count)]
        wait_until(lambda: all("rank" in each.stdout for each in started), "their seats")
        return started

    ranks = start(3)
    for _ in range(3):
        ranks.pop(0).kill()
        ranks += start(1)
    assert [rank.wait(120) for rank in ranks] == [0, 0, 0]
    endings = {rank.stdout.splitlines()[-1] for rank in ranks}
    assert len(endings) == 1
    assert float(endings.pop().split()[1].rstrip(",")) < 0.05


def test_pytorchs_group_follows_the_job(spawn, newest_python, package, free_port):
    code = """
import os, torch, torch.distributed as dist, muster, muster.torch
alone = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
dist.init_process_group("muster", enable_reconfigure=True, **alone)
with muster.Job(2, 3) as job:
    while muster.torch.reconfigure(job):
        try:
            total = torch.ones(1)
            dist.all_reduce(total)
            print(dist.get_world_size(), total.item(), flush=True)
            dist.barrier()
            if dist.get_world_size() == 3 and dist.get_rank() == 0:
                os._exit(0)
            dist.barrier()
            if job.agree(True):
                break
        except dist.DistBackendError:
            pass
dist.destroy_process_group()
"""
    env = package | {"MUSTER_ROOT": f"127.0.0.1:{free_port()}", "MUSTER_LAST_CALL": "100s"}
    ranks = [spawn([newest_python, "-c", code], env=env) for _ in range(3)]
    assert [rank.wait(120) for rank in ranks] == [0, 0, 0]
    assert sorted(rank.stdout for rank in ranks) == ["3 3.0\n", *["3 3.0\n2 2.0\n"] * 2]
