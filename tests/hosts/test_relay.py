"""A node's ranks share one connection to the root through its musterd."""

import signal

import pytest

from harness import assert_blames, wait_until

PORT = 29500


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


def start_running(job):
    """One at a time, since a rank goes direct if a loaded machine makes the daemon slow."""
    for rank, host in enumerate(job.hosts):
        job.start(rank, "init", "all_reduce", "stdin", host=host, env={"MUSTER_DEBUG": "info"})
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


def test_a_rank_killed_behind_a_relay_fails_the_join(cluster):
    job, _ = cluster
    ranks = job.start_all("init", ranks=range(6), hosts=job.hosts, env={"MUSTER_DEBUG": "info"})
    for rank in ranks:
        rank.wait_for_log("waiting for peers")
    ranks.pop(2).kill()
    for rank in ranks:
        assert_blames(rank.result("init"), "exited", "2")
