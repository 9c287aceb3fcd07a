"""Forming a job across simulated hosts: names, addresses, families and backlogs."""

import time

import pytest

from harness import Status, assert_bench_is_right, assert_blames

ROOT = "n1:29400"


def addresses(rank):
    return [row["address"] for row in rank.result("topo").table]


def test_the_roots_name_resolves_only_later(network, new_job):
    hosts = network.add_hosts(2)
    hosts[0].resolve("leader", hosts[0].ip)
    job = new_job(2, root="leader:29400", MUSTER_DEBUG="info")
    ranks = job.start_all("init", "all_reduce", hosts=hosts)
    ranks[1].wait_for_log("DNS")
    time.sleep(3)
    hosts[1].resolve("leader", hosts[0].ip)
    job.assert_succeeds()


def test_no_root_and_dropped_packets(network, new_job):
    a, b = network.add_hosts(2)
    a.drop("tcp dport 29400")
    result = new_job(2, root=ROOT).start(1, "init timeout_ms=2000", host=b).result("init")
    assert result.status == Status.TIMEOUT
    assert_blames(result, "root_unreachable", "1")
    assert "no reply" in result.error and "refused" not in result.error


@pytest.mark.parametrize("by_root_info", [False, True])
def test_the_routed_address_is_advertised(network, new_job, tmp_path, by_root_info):
    hosts = network.add_hosts(3)
    for host in hosts[:2]:
        host.add_interface("docker0", "172.17.0.1/16")
    hosts[2].add_interface("bmc0", "169.254.3.1/16")
    job = new_job(3, root=ROOT, MUSTER_DEBUG="info")
    info = tmp_path / "info"
    init = [f"root file={info} only=0", f"init info={info}"] if by_root_info else ["init"]
    ranks = job.start_all(*init, "topo", "all_reduce", hosts=hosts)
    job.assert_succeeds()
    assert addresses(ranks[0]) == [host.ip for host in hosts]
    for rank in ranks[1:]:
        assert any(rank.host.ip in line and "route" in line for line in rank.stderr.splitlines())


@pytest.mark.parametrize(
    ("excluded", "advertised"), [("lo,docker", "10.77.0.2"), ("lo,eth", "10.88.0.2")]
)
def test_nccls_exclusions_leave_the_choice_to_the_route(
    network, new_job, muster, tmp_path, excluded, advertised
):
    a, b = network.add_hosts(2)
    # The kernel lists interfaces by index, so eth0 is made again, after the pod's interface.
    b.add_interface("pod0", "10.88.0.2/24")
    b.sh("ip link delete eth0")
    network.switch.sh(f"ip link add port2 master br0 up type veth peer eth0 netns {b.pid}")
    b.sh(f"ip address add {b.ip}/24 dev eth0; ip link set eth0 up")
    a.sh(f"ip route add 10.88.0.0/24 via {b.ip}")
    (tmp_path / "nccl.conf").write_text(f"NCCL_SOCKET_IFNAME=^{excluded}\n")
    env = {"NCCL_CONF_FILE": tmp_path / "nccl.conf"}
    job = new_job(2, root=ROOT)
    first = job.start(0, "init", "topo", "all_reduce", host=a)
    job.start(1, "init", "all_reduce", host=b, env=env)
    job.assert_succeeds()
    assert addresses(first) == [a.ip, advertised]
    assert f"{advertised} on " in muster("doctor", host=b, env=env | {"MUSTER_ROOT": ROOT}).stdout


@pytest.mark.parametrize("own_name", ["127.0.1.1 $(hostname)", ""])
def test_what_a_hostname_resolves_to_has_no_effect(network, new_job, own_name):
    hosts = network.add_hosts(3)
    for host in hosts:
        host.sh(f"echo {own_name} > /etc/hosts")
    for host in hosts[1:]:
        host.resolve("n1", hosts[0].ip)
    job = new_job(4, root=ROOT if own_name else f"{hosts[0].ip}:29400")
    placement = [hosts[0], *hosts]
    job.start_all("init", "all_to_all", hosts=placement)
    job.assert_succeeds()


def test_ipv6_only_hosts(network, new_job):
    hosts = network.add_hosts(3, ipv4=False, ipv6=True)
    job = new_job(3, root=f"[{hosts[0].ip6}]:29400")
    ranks = job.start_all("init", "topo", "all_reduce", hosts=hosts)
    job.assert_succeeds()
    assert addresses(ranks[1]) == [host.ip6 for host in hosts]


def test_one_ipv4_only_rank_among_ipv6_only_ones(network, new_job):
    both = network.add_host(ipv6=True)
    hosts = [both, *network.add_hosts(2, ipv4=False, ipv6=True), network.add_host()]
    for host in hosts:
        host.sh(f"printf '{both.ip6} n1\\n{both.ip} n1\\n' > /etc/hosts")
    for rank in new_job(4, root=ROOT).start_all("init", hosts=hosts):
        text = str(assert_blames(rank.result("init"), "setting_mismatch", "3"))
        assert "IPv4" in text and "IPv6" in text and "0-2" in text


@pytest.mark.unsanitized
def test_five_hundred_ranks_join_through_a_backlog_of_eight(network, new_job):
    host = network.add_host()
    host.sh("echo 8 > /proc/sys/net/core/somaxconn")
    job = new_job(500, root=ROOT, MUSTER_TOKEN="secret")
    ranks = job.start_all("sleep ms=0", "stdin", hosts=[host] * 500)
    for rank in ranks:
        rank.result("sleep")
    for rank in ranks:
        rank.do("init")
    job.assert_succeeds(timeout=200)
    assert [rank.result("init").size for rank in ranks] == [500] * 500


def test_ranks_interleaved_over_hosts(network, new_job):
    a, b, c = network.add_hosts(3)
    hosts = [a, b, c, a, b, a, c, a]
    job = new_job(8, root=ROOT)
    calls = ["all_gather", "reduce_scatter", "gather root=4", "scatter root=6", "all_to_all"]
    sized = [f"{call} count={count}" for call in calls for count in (5, 50021)]
    ranks = job.start_all("init", "topo", *sized, hosts=hosts)
    job.assert_succeeds()

    topo = ranks[0].result("topo")
    assert [row["host"] for row in topo.table] == [host.name for host in hosts]
    assert [row["transport"] for row in topo.table[:4]] == ["self", "tcp", "tcp", "shm"]
    for ring in topo.rings:
        assert sorted(ring) == list(range(8))
        assert sum(hosts[ring[i]] is not hosts[ring[i - 1]] for i in range(8)) == 3


@pytest.mark.parametrize("transport", ["auto", "tcp", "ofi"])
def test_main_job_on_three_uneven_hosts(network, new_job, spawn, transport):
    a, b, c = network.add_hosts(3)
    job = new_job(6, root=ROOT, MUSTER_TRANSPORT=transport, MUSTER_PROVIDER="tcp;ofi_rxm")
    bench = ["muster", "bench", "all_reduce", "-b", 8, "-e", "64M", "-f", 4, "-n", 1, "-w", 0]
    ranks = [
        spawn(bench, env=job.env | {"MUSTER_RANK": rank}, host=host)
        for rank, host in enumerate([a, a, a, b, c, c])
    ]
    assert [rank.wait(timeout=200) for rank in ranks] == [0] * 6
    assert_bench_is_right(ranks[0].stdout)
