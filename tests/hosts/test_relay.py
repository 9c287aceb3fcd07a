"""A node's ranks share one connection to the root through its musterd."""

import signal
import time

import pytest

from harness import Status, assert_blames, wait_until
from harness.running import tell

PORT = 29500
TIMEOUT = 6


@pytest.fixture
def cluster(network, musterd, new_job):
    """Rank 0 and the root on one host, ranks 1-4 behind a relay, and ranks 5-6 without one."""
    head, relayed, direct = network.add_hosts(3)
    daemon = musterd(host=relayed)
    job = new_job(7, root=f"{head.ip}:{PORT}", MUSTER_TOKEN="secret")
    job.hosts = [head] + [relayed] * 4 + [direct] * 2
    job.connections = lambda host: head.sh(
        f"ss -Htn state established '( sport = :{PORT} )' dst {host.ip}"
    ).count("\n")
    return job, daemon


def start_running(job, **env):
    """One at a time, since a rank goes direct if a loaded machine makes the daemon slow."""
    env["MUSTER_DEBUG"] = "info"
    for rank, host in enumerate(job.hosts):
        job.start(rank, "init", "all_reduce", "stdin", host=host, env=env)
        job.ranks[rank].wait_for_log("waiting for peers")
    assert all(rank.result("all_reduce").ok for rank in job.ranks.values())


def test_relayed_and_direct_ranks_mix(cluster):
    job, _ = cluster
    start_running(job)
    assert job.connections(job.hosts[1]) == 1
    assert job.connections(job.hosts[5]) == 2
    job.assert_succeeds()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_losing_the_relay_costs_a_reconnect(cluster, muster, how):
    job, daemon = cluster
    start_running(job)
    daemon.signal(how)
    wait_until(lambda: job.connections(job.hosts[1]) >= 4, "the ranks to go direct")
    daemon.kill()
    for rank in job.ranks.values():
        rank.do("all_reduce")
    assert all(rank.result("all_reduce", 1).ok for rank in job.ranks.values())
    report = muster("why", "--json", "--root", f"127.0.0.1:{PORT}", host=job.hosts[0]).json
    assert (report["state"], report["findings"]) == ("running", [])
    job.assert_succeeds()


def test_one_frozen_rank_is_told_from_the_others_behind_its_relay(cluster, muster):
    job, _ = cluster
    start_running(job)
    job.ranks[3].signal(signal.SIGSTOP)

    def with_findings():
        report = muster("why", "--json", "--root", f"127.0.0.1:{PORT}", host=job.hosts[0]).json
        return report if report["findings"] else None

    assert_blames(wait_until(with_findings, "a finding"), "stopped", "3")
    job.ranks[3].signal(signal.SIGCONT)
    job.assert_succeeds()


def test_why_names_nobody_for_a_frozen_relay(cluster, muster):
    job, daemon = cluster
    start_running(job)
    daemon.signal(signal.SIGSTOP)

    def ranks_are_direct():
        report = muster("why", "--json", "--root", f"127.0.0.1:{PORT}", host=job.hosts[0]).json
        assert (report["state"], report["findings"]) == ("running", [])
        return job.connections(job.hosts[1]) >= 4

    wait_until(ranks_are_direct, "the ranks to go direct")
    job.assert_succeeds()


@pytest.mark.parametrize("before_timeout", [0.2, 1.2, 2.6])
@pytest.mark.parametrize("late", [0, 3, 6], ids=["holder", "relayed", "direct"])
def test_a_relay_that_freezes_near_a_timeout_gets_only_the_late_rank_named(
    cluster, late, before_timeout
):
    job, daemon = cluster
    start_running(job, MUSTER_EXEC_TIMEOUT=TIMEOUT)
    waiting = [process for rank, process in job.ranks.items() if rank != late]
    tell(waiting, "barrier")
    time.sleep(TIMEOUT - before_timeout)
    daemon.signal(signal.SIGSTOP)
    for rank in waiting:
        result = rank.result("barrier")
        assert result.status == Status.TIMEOUT
        # A rank that is in no call has no reason to hurry past the relay, so it may be unheard.
        unheard = late == 3 and result.report["findings"][0]["cause"] == "silent"
        assert_blames(result, "silent" if unheard else "straggler", [late])


@pytest.mark.parametrize("before_timeout", [0.2, 1.2])
def test_a_timeout_gets_its_cause_when_all_who_wait_are_behind_a_frozen_relay(
    cluster, before_timeout
):
    job, daemon = cluster
    job.hosts[5:] = job.hosts[1:3]
    start_running(job, MUSTER_EXEC_TIMEOUT=TIMEOUT)
    waiting = [job.ranks[rank] for rank in range(1, 7)]
    tell(waiting, "barrier")
    time.sleep(TIMEOUT - before_timeout)
    daemon.signal(signal.SIGSTOP)
    for rank in waiting:
        assert_blames(rank.result("barrier"), "straggler", "0", confidence="observed")


@pytest.mark.parametrize("after_timeout", [0.1, 0.2])
def test_a_relay_that_dies_just_after_a_timeout_gets_no_waiting_rank_named(cluster, after_timeout):
    job, daemon = cluster
    start_running(job, MUSTER_EXEC_TIMEOUT=TIMEOUT)
    job.ranks[3].signal(signal.SIGSTOP)
    waiting = [process for rank, process in job.ranks.items() if rank != 3]
    tell(waiting, "barrier")
    time.sleep(TIMEOUT + after_timeout)
    daemon.kill()
    for rank in waiting:
        result = rank.result("barrier")
        assert [finding["ranks"] for finding in result.report["findings"]] == ["3"]


def test_why_names_only_the_straggler_beside_a_relay_that_froze_before_the_call(cluster, muster):
    job, daemon = cluster
    start_running(job)
    daemon.signal(signal.SIGSTOP)
    tell([job.ranks[rank] for rank in range(6)], "barrier")

    def with_findings():
        report = muster("why", "--json", "--root", f"127.0.0.1:{PORT}", host=job.hosts[0]).json
        return report if report["findings"] else None

    assert_blames(wait_until(with_findings, "a finding"), "straggler", "6")


def test_a_rank_killed_behind_a_relay_fails_the_join(cluster):
    job, _ = cluster
    ranks = job.start_all("init", ranks=range(6), hosts=job.hosts, env={"MUSTER_DEBUG": "info"})
    for rank in ranks:
        rank.wait_for_log("waiting for peers")
    ranks.pop(2).kill()
    for rank in ranks:
        assert_blames(rank.result("init"), "exited", "2")


@pytest.mark.parametrize("before_deadline", [1.2, 2.6])
def test_a_relay_that_freezes_near_the_deadline_gets_only_the_missing_rank_named(
    cluster, before_deadline
):
    job, daemon = cluster
    deadline = 10
    freeze_at = time.monotonic() + deadline - before_deadline
    # Each rank exits as soon as its init has failed, so the root ends with rank 0.
    ranks = job.start_all(
        "init", ranks=range(6), hosts=job.hosts, env={"MUSTER_CONNECT_TIMEOUT": deadline}
    )
    time.sleep(max(0, freeze_at - time.monotonic()))
    daemon.signal(signal.SIGSTOP)
    for rank in ranks:
        result = rank.result("init")
        assert result.status == Status.TIMEOUT
        assert_blames(result, "never_connected", "6")
