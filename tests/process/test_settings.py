"""Settings and host lists as people and schedulers write them."""

import json
import os

import pytest

from harness import Status, assert_blames


def rank_table(**table):
    return json.dumps(table)


def server(name, address, *ranks):
    return {"server_id": name, "host_ip": address, "device": [{"rank_id": r} for r in ranks]}


@pytest.mark.parametrize("text", ["10mins", "10 minutes", "600", "'0h10m'"])
def test_a_duration_means_what_it_says(new_job, muster, text):
    job = new_job(2, MUSTER_CONNECT_TIMEOUT=text)
    job.start(0, "init")
    job.await_joined(1)
    assert 560 < muster("why", "--json", env=job.env).json["timeout_seconds"] <= 600


@pytest.mark.parametrize("text", ["10moons", "00:10:00", "1m30", "1,5"])
def test_a_duration_that_is_unclear_is_refused(new_job, text):
    result = new_job(2, MUSTER_CONNECT_TIMEOUT=text).start(0, "init").result("init")
    assert result.status == Status.INVALID_ARGUMENT
    assert f'MUSTER_CONNECT_TIMEOUT: "{text}"' in result.error


# Each puts rank 0 on one host, and ranks 1-3 on the host that is given beside it.
HOST_FILES = {
    "lsf": ("n1 1 n2 3", "n2"),
    "open-mpi": ("n1 slots=1 username=alice\nalice@n2 slots=3 max_slots=8\n", "n2"),
    "hydra": ("n1:1 ifhn=n1-ib\nn2:3\n", "n2"),
    "pbs": ("n1.cluster\nn2.cluster\nn2.cluster\nn2.cluster\n", "n2.cluster"),
    "grid-engine": ("n1 1 all.q@n1 UNDEFINED\nn2 3 all.q@n2 UNDEFINED\n", "n2"),
    "windows": ("\ufeffn1:1\r\nn2:3\r\n", "n2"),
    "ipv6": ("n1 slots=1\n::1 slots=3\n", "::1"),
    "hccl-1.0": (
        rank_table(server_list=[server("n1", "", 0), server("b", "127.0.0.2", 1, 2, 3)]),
        "127.0.0.2",
    ),
    "hccl-2.0": (
        rank_table(rank_list=[{"rank_id": r, "server_id": f"n{min(r, 1) + 1}"} for r in range(4)]),
        "n2",
    ),
}


@pytest.mark.parametrize("kind", HOST_FILES)
def test_a_host_file_places_the_absent_ranks(network, new_job, tmp_path, kind):
    text, expected = HOST_FILES[kind]
    (tmp_path / "hosts").write_bytes(text.encode())
    hosts = text if kind == "lsf" else f"@{tmp_path}/hosts"
    job = new_job(4, root="n1:29400", MUSTER_HOSTS=hosts, MUSTER_CONNECT_TIMEOUT=2)
    rank = job.start(0, "init", host=network.add_host())
    assert_blames(rank.result("init"), "never_connected", "1-3", hosts=[expected])
    assert "warning: rank 0: MUSTER_HOSTS" not in rank.stderr


@pytest.mark.parametrize(
    ("text", "why"),
    [("n1\nn2 slot=3\n", "line 2"), ("n[1-262144]\n" * 5000, "past 262144"), (None, "is a pipe")],
    ids=["misspelt", "huge", "fifo"],
)
def test_a_host_file_that_cannot_be_read_stops_no_job(new_job, tmp_path, text, why):
    path = tmp_path / "hosts"
    path.write_text(text) if text else os.mkfifo(path)
    job = new_job(2, MUSTER_HOSTS=f"@{path}")
    ranks = job.start_all("init", "all_reduce")
    job.assert_succeeds()
    assert why in ranks[0].stderr


@pytest.mark.parametrize("actual", ["c", "d"], ids=["listed-host", "unlisted-host"])
def test_a_list_that_a_later_rank_contradicts_places_nobody(network, new_job, muster, actual):
    host = network.add_host()
    job = new_job(4, root="n1:29400", MUSTER_HOSTS="a:1,b:2,c:1")
    job.start(0, "init", env={"MUSTER_HOST_ID": "a"}, host=host)
    job.await_joined(1, host)
    late = job.start(1, "init", env={"MUSTER_HOST_ID": actual}, host=host)
    job.await_joined(2, host)
    report = muster("why", "--json", env=job.env, host=host).json
    assert_blames(report, "never_connected", "2-3", hosts=[])
    assert f"expects rank 1 on b, but it runs on {actual}" in str(report["not_checked"])
    assert "expects rank 1 on b" in late.stderr


@pytest.mark.parametrize("subnet", ["10.77.0", "10.88.0"], ids=["advertised", "other-network"])
def test_a_list_of_addresses_in_reverse_names_no_healthy_host(network, new_job, muster, subnet):
    hosts = network.add_hosts(2)
    for number, host in enumerate(hosts, start=1):
        host.add_interface("ib0", f"10.88.0.{number}/24")
    job = new_job(3, root="n1:29400", MUSTER_HOSTS=f"{subnet}.[3,2,1]")
    first, _ = job.start_all("init", ranks=[0, 1], hosts=hosts)
    job.await_joined(2, hosts[0])
    report = muster("why", "--json", env=job.env, host=hosts[0]).json
    assert_blames(report, "never_connected", "2", hosts=[])
    assert f"expects rank 0 on {subnet}.3" in str(report["not_checked"])
    assert f"expects rank 0 on {subnet}.3" in first.stderr


@pytest.mark.parametrize(
    ("variable", "address"),
    [("MUSTER_SOCKET_IFNAME", "10.77.0.9"), ("NCCL_SOCKET_IFNAME", "10.77.0.1")],
)
def test_an_alias_of_an_interface(network, new_job, variable, address):
    host = network.add_host()
    host.sh("ip address add 10.77.0.9/24 dev eth0 label eth0:0")
    job = new_job(1, root="n1:29400", **{variable: "eth0:0"})
    rank = job.start(0, "init", "topo", host=host)
    assert rank.result("topo").table[0]["address"] == address
    assert ("NCCL reads the alias" in rank.stderr) == variable.startswith("NCCL")


def test_what_works_for_nccl_and_what_topo_prints_are_taken_in_silence(new_job, tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_SOCKET_IFNAME==lo\nNCCL_DEBUG=INFO\n")
    env = {"NCCL_CONF_FILE": tmp_path / "nccl.conf", "MUSTER_SOCKET_IFNAME": None}
    job = new_job(2, MUSTER_RING_ORDER="0-1", MUSTER_TOKEN="secret", **env)
    verbose = job.start(0, "init", "all_reduce")
    quiet = job.start(1, "init", "all_reduce", env={"NCCL_DEBUG": "ABORT"})
    job.assert_succeeds()
    assert f"NCCL_SOCKET_IFNAME ({tmp_path}/nccl.conf)==lo" in verbose.stderr
    assert quiet.stderr == ""
