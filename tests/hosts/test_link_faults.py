"""Faults of the paths between ranks, on simulated hosts."""

import time

import pytest

from harness import Status, assert_blames, expand
from harness.running import await_finding, form, tell


def test_containers_that_share_a_hostname_use_the_network(new_job, network):
    first, second = network.add_host("same"), network.add_host("same")
    job = new_job(4, root=f"{first.ip}:29500")
    ranks = form(job, "topo", "all_reduce", hosts=[first, first, second, second])
    table = ranks[0].result("topo").table
    assert [row["transport"] for row in table] == ["self", "shm", "tcp", "tcp"]
    job.assert_succeeds()


def test_a_host_that_drops_inbound_connections_fails_init(new_job, network):
    hosts = network.add_hosts(3)
    hosts[1].drop("iifname eth0 tcp flags == syn")
    job = new_job(3, root=f"{hosts[0].ip}:29500", MUSTER_PORT_RANGE="20000")
    for rank in job.start_all("init", hosts=hosts):
        result = rank.result("init")
        finding = result.report["findings"][0]
        assert finding["cause"] == "link_down"
        assert expand(finding["ranks"]) in ({1}, {0, 1}, {1, 2})
        assert f"{hosts[1].ip}:20000" in finding["detail"]


def test_shared_memory_has_no_name_to_lose_or_leave(new_job, network, spawn):
    host = network.add_host()
    sweeper = spawn(["sh", "-c", "for i in $(seq 5000); do rm -rf /dev/shm/*; done"], host=host)
    job = new_job(4, root=f"{host.ip}:29500", MUSTER_TRANSPORT="shm")
    ranks = form(job, "all_to_all", hosts=[host] * 4)
    sweeper.kill()
    tell(ranks, "split color=0 as=twin", "all_gather comm=twin")
    assert all(rank.result("all_gather").ok for rank in ranks)
    for rank in ranks:
        rank.kill()
    assert host.sh("ls -A /dev/shm; tail -n +2 /proc/sysvipc/shm") == ""


@pytest.mark.parametrize("transport", ["tcp", "ofi"])
def test_dropped_data_with_flowing_heartbeats_is_link_down(new_job, network, muster, transport):
    hosts = network.add_hosts(4)
    settings = {"MUSTER_TRANSPORT": transport, "MUSTER_ALGO": "ring", "MUSTER_EXEC_TIMEOUT": "6s"}
    if transport == "ofi":
        settings["MUSTER_PROVIDER"] = "tcp;ofi_rxm"
    job = new_job(4, root=f"{hosts[0].ip}:29500", **settings)
    ranks = form(job, "barrier", hosts=hosts)
    hosts[2].drop(f"ip saddr {hosts[1].ip} ip length > 600")
    tell(ranks, "all_reduce count=100000")
    assert_blames(await_finding(muster, job, "link_down", host=hosts[0]), "link_down", "1-2")
    for rank in ranks:
        result = rank.result("all_reduce")
        assert result.status in (Status.TIMEOUT, Status.PEER_FAILED)
        assert_blames(result, "link_down", "1-2")


def test_a_host_that_vanishes_is_silent_and_not_exited(new_job, network, muster):
    hosts = network.add_hosts(3)
    job = new_job(3, root=f"{hosts[0].ip}:29500")
    ranks = form(job, "barrier", hosts=hosts)
    hosts[2].drop("iifname eth0")
    hosts[2].drop("oifname eth0", hook="output")
    tell(ranks, "all_reduce")
    assert_blames(await_finding(muster, job, "silent", host=hosts[0]), "silent", "2", hosts=["n3"])
    hosts[2].stop_dropping()
    job.assert_succeeds()


def test_a_rank_that_leaves_during_a_short_outage_is_not_taken_for_dead(new_job, network):
    hosts = network.add_hosts(3)
    job = new_job(3, root=f"{hosts[0].ip}:29500")
    ranks = form(job, "split color=0 as=twin", "barrier", hosts=hosts)
    hosts[2].drop(f"ip saddr {hosts[1].ip}")
    ranks[1].stdin.close()
    time.sleep(1.5)
    # Rank 2's goodbye to the twin would meet a closed socket.
    ranks[2].do("destroy comm=twin")
    ranks[2].result("destroy")
    hosts[2].stop_dropping()
    ranks[1].assert_succeeds()
    time.sleep(3)  # For TCP's next try.
    job.assert_succeeds()
