"""Ranks that die, freeze, dawdle or fail after init: who is named, and who is not."""

import os
import resource
import signal
import time

import pytest

from harness import Status, assert_blames, wait_until
from harness.running import FOREVER, TRANSPORTS, await_finding, form, tell, without


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_all_survivors_name_a_rank_killed_mid_collective(new_job, transport, victim):
    ranks = form(new_job(5, **TRANSPORTS[transport]))
    tell(ranks, FOREVER)
    time.sleep(0.1)
    ranks[victim].kill()
    for rank in without(ranks, victim):
        result = rank.result("all_reduce")
        assert (result.status, result.wrong) == (Status.PEER_FAILED, 0)
        assert_blames(result, "exited", [victim])


def test_a_death_is_named_though_a_forked_child_lives_on(new_job):
    ranks = form(new_job(3), "fork ms=100000")
    ranks[1].kill()
    for rank in without(ranks, 1):
        rank.do("barrier")
    for rank in without(ranks, 1):
        assert_blames(rank.result("barrier"), "exited", "1")


def test_a_death_fails_only_the_communicators_of_the_dead(new_job):
    ranks = form(new_job(4), "split color=0 as=half only=0,1", "split color=1 as=half only=2,3")
    ranks[3].kill()
    tell(ranks[:3], "all_reduce comm=half")
    assert_blames(ranks[2].result("all_reduce"), "exited", "3")
    assert all(rank.result("all_reduce").ok for rank in ranks[:2])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_frozen_rank_is_named_and_the_job_carries_on(new_job, muster, transport):
    job = new_job(4, **TRANSPORTS[transport])
    ranks = form(job, "barrier")
    ranks[2].signal(signal.SIGSTOP)
    tell(ranks, "all_reduce")
    report = await_finding(muster, job, "silent")
    assert_blames(report, "silent", "2")
    before = [rank.cpu_seconds() for rank in ranks]
    time.sleep(1)
    assert max(rank.cpu_seconds() - then for rank, then in zip(ranks, before, strict=True)) < 0.25
    ranks[2].signal(signal.SIGCONT)
    job.assert_succeeds()


def test_the_nodes_daemon_tells_stopped_from_silent(new_job, muster, musterd):
    job = new_job(3, MUSTER_DAEMON=musterd().socket)
    ranks = form(job)
    ranks[1].signal(signal.SIGSTOP)
    tell(ranks, "barrier")
    assert_blames(await_finding(muster, job, "stopped"), "stopped", "1", confidence="observed")


@pytest.mark.parametrize("frozen", [0, 2])
def test_a_frozen_rank_ends_the_job_at_the_timeout(new_job, frozen):
    ranks = form(new_job(4, MUSTER_EXEC_TIMEOUT="4s"))
    ranks[frozen].signal(signal.SIGSTOP)
    tell(ranks, "all_reduce")
    results = [rank.result("all_reduce") for rank in without(ranks, frozen)]
    assert max(result.seconds for result in results) >= 4
    for result in results:
        assert result.status == Status.TIMEOUT
        assert_blames(result, "silent", [frozen])


@pytest.mark.parametrize("cause", ["silent", "stopped"])
def test_a_timeout_shorter_than_the_heartbeats_still_names_the_frozen(new_job, musterd, cause):
    daemon = musterd().socket if cause == "stopped" else "none"
    ranks = form(new_job(5, MUSTER_EXEC_TIMEOUT="1s", MUSTER_DAEMON=daemon, MUSTER_ALGO="ring"))
    ranks[3].signal(signal.SIGSTOP)
    tell(ranks, "all_reduce")
    for rank in without(ranks, 3):
        assert_blames(rank.result("all_reduce"), cause, "3")


def test_the_daemon_tells_that_the_roots_own_rank_is_stopped(new_job, musterd):
    ranks = form(new_job(3, MUSTER_EXEC_TIMEOUT="3s", MUSTER_DAEMON=musterd().socket))
    ranks[0].signal(signal.SIGSTOP)
    tell(ranks, "all_reduce")
    for rank in ranks[1:]:
        assert_blames(rank.result("all_reduce"), "stopped", "0")


def test_thirty_stragglers_are_named_and_not_the_two_that_wait(new_job, muster):
    job = new_job(32)
    ranks = form(job, "barrier")
    tell([ranks[5], ranks[6]], "all_reduce")
    report = await_finding(muster, job, "straggler")
    assert_blames(report, "straggler", "0-4,7-31")
    assert report["state"] == "stuck"
    tell(without(ranks, 5, 6), "all_reduce")
    job.assert_succeeds()


def test_the_chain_of_waiting_is_followed_across_split_communicators(new_job, muster):
    job = new_job(4)
    ranks = form(job, "split color=0 as=half only=0,1", "split color=1 as=half only=2,3")
    tell(ranks[:3], "all_reduce comm=half", "barrier")
    assert_blames(await_finding(muster, job, "straggler"), "straggler", "3")
    ranks[3].do("all_reduce comm=half", "barrier")
    job.assert_succeeds()


def test_a_local_error_after_joining_reaches_everyone(new_job):
    job = new_job(4)
    others = job.start_all("init", ranks=[0, 1, 3])
    failing = job.start(2, "init", env={"MUSTER_TUNER_PLUGIN": "/no/such/plugin.so"})
    assert failing.result("init").status == Status.SYSTEM_ERROR
    for rank in others:
        result = rank.result("init")
        assert result.status == Status.PEER_FAILED
        assert "/no/such/plugin.so" in assert_blames(result, "local_error", "2")["detail"]


def test_later_errors_are_consequences_of_the_first(new_job, muster):
    job = new_job(4)
    ranks = form(job, "split color=0 as=twin")
    ranks[2].do("abort")
    ranks[3].do("barrier")
    ranks[3].result("barrier")
    ranks[3].kill()
    ranks[0].do("barrier comm=twin")
    ranks[0].result("barrier")
    report = muster("why", "--root", job.root, "--json").json
    assert_blames(report, "aborted", "2")
    assert [(each["cause"], each["consequence"]) for each in report["findings"][1:]] == [
        ("exited", True)
    ]


@pytest.mark.unsanitized
def test_running_out_of_descriptors_reaches_everyone(new_job):
    ranks = form(new_job(6, MUSTER_TRANSPORT="tcp", MUSTER_ALGO="ring"))
    taken = {int(name) for name in os.listdir(f"/proc/{ranks[1].pid}/fd")}
    first_free = min(set(range(len(taken) + 1)) - taken)
    resource.prlimit(ranks[1].pid, resource.RLIMIT_NOFILE, (first_free, first_free))
    ranks[1].do("send peer=4")
    ranks[4].do("recv peer=1")
    tell(ranks, "barrier")
    assert ranks[1].result("send").status == Status.SYSTEM_ERROR
    for rank in without(ranks, 1):
        result = rank.result("barrier")
        assert result.status == Status.PEER_FAILED
        assert "descriptors" in assert_blames(result, "resource_limit", "1")["detail"]


@pytest.mark.parametrize("dead", [0, 3])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_destroy_in_any_order_returns_with_a_rank_dead(new_job, transport, dead):
    job = new_job(4, **TRANSPORTS[transport])
    ranks = form(job, "split color=0 as=a", "split color=0 as=b", "barrier comm=a")
    ranks[dead].kill()
    steps = ["destroy", "destroy comm=a", "destroy comm=b"]
    for turn, rank in enumerate(without(ranks, dead)):
        rank.do(*steps[turn:], *steps[:turn])
    for rank in without(ranks, dead):
        for result in (rank.result("destroy", index) for index in range(3)):
            assert result.seconds < 5
            if not result.ok:
                assert_blames(result, "exited", [dead])


@pytest.mark.parametrize("leaving", ["destroy", "exit"])
@pytest.mark.parametrize("first", [0, 1])
def test_a_clean_exit_is_not_a_crash(new_job, leaving, first):
    ranks = form(new_job(3), "all_reduce")
    ranks[first].do(leaving)
    ranks[first].assert_succeeds()
    rest = without(ranks, first)
    rest[0].do("send peer=2")
    rest[1].do(f"recv peer={1 - first}")
    for rank in rest:
        rank.assert_succeeds()
        assert "exited" not in rank.stderr


def test_a_lost_root_costs_a_line_for_each_change_of_state(new_job, musterd):
    daemon = musterd()
    job = new_job(64, root=daemon.root, MUSTER_TOKEN="secret", MUSTER_JOB="quiet")
    ranks = form(job)
    daemon.kill()

    def lines():
        return [rank.stderr.count("\n") for rank in ranks]

    wait_until(lambda: any(lines()), "a line about the root")
    time.sleep(8)
    assert max(lines()) <= 2
    tell(ranks, "all_reduce")
    job.assert_succeeds()
