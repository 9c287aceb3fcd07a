"""Jobs whose root's address is spelt in several ways, is forwarded, or cannot work."""

import pytest

from harness import Status, assert_blames, wait_until

ROOT = "n1:29400"
STEPS = ["init", "all_reduce", "all_to_all"]


def from_torchrun(rank, master, per_node=1):
    return {
        "MUSTER_ROOT": None,
        "RANK": rank,
        "WORLD_SIZE": 2 * per_node,
        "LOCAL_WORLD_SIZE": per_node,
        "MASTER_ADDR": master,
        "MASTER_PORT": 29500,
    }


def assert_names_without_blame(result, variable):
    assert variable in result.error
    assert not any(word in result.error for word in ("firewall", "MUSTER_SOCKET"))
    assert [finding["hosts"] for finding in result.report["findings"]] == [[]]


@pytest.mark.parametrize("first", ["n1", "localhost", "127.0.0.1", "0.0.0.0"])
def test_master_addr_is_spelt_differently_on_each_host(network, new_job, first):
    hosts = network.add_hosts(2)
    job = new_job(2)
    for rank, master in enumerate([first, hosts[0].ip]):
        job.start(rank, *STEPS, env=from_torchrun(rank, master), host=hosts[rank])
    job.assert_succeeds()


@pytest.mark.parametrize("scheme", ["", "musterd://"])
def test_muster_root_is_spelt_differently_by_each_rank(network, new_job, musterd, muster, scheme):
    hosts = network.add_hosts(3)
    port = 29700 if scheme else 29400
    for host in hosts:
        musterd(host=host)
    roots = [f"{scheme}{name}:{port}" for name in ("n1", "10.77.0.1", "N1", "[::ffff:10.77.0.1]")]
    job = new_job(4)
    ranks = [
        job.start(rank, *STEPS, "stdin", env={"MUSTER_ROOT": root}, host=hosts[rank % 3])
        for rank, root in enumerate(roots)
    ]
    assert all(rank.result("all_to_all").ok for rank in ranks)
    for name in roots:
        assert muster("why", name, "--root", roots[0], "--json", host=hosts[1]).json["joined"] == 4
    job.assert_succeeds()


def test_names_that_look_like_addresses_keep_jobs_apart(network, new_job, musterd):
    host = network.add_host()
    root = musterd(host=host).root
    jobs = [new_job(2, root=root, MUSTER_JOB=name) for name in ("bert:29700", "gpt:29700")]
    for rank in range(2):
        for job in jobs:
            job.start(rank, *STEPS, host=host)
    for job in jobs:
        job.assert_succeeds()


def forward(gateway, host, port, to_port):
    """Makes `gateway` forward a port to `host`, for every source but `host` itself."""
    gateway.sh("echo 1 > /proc/sys/net/ipv4/ip_forward")
    gateway.sh(
        "nft -f -",
        f"""table ip nat {{
            chain pre {{
                type nat hook prerouting priority -100;
                ip saddr != {host.ip} tcp dport {port} dnat to {host.ip}:{to_port}
            }}
            chain post {{ type nat hook postrouting priority 100; masquerade; }}
        }}
        """,
    )


@pytest.mark.parametrize("answer", ["refusal", "silence"])
@pytest.mark.parametrize("daemons", [False, True], ids=["direct", "relayed"])
def test_the_roots_address_is_a_gateways(network, new_job, musterd, answer, daemons):
    a, b, gateway = network.add_hosts(3)
    forward(gateway, a, 29400, 29400)
    if answer == "silence":
        gateway.drop("tcp dport 29400")
    for host in (a, b) if daemons else ():
        musterd(host=host)
    job = new_job(4, root=f"{gateway.ip}:29400")
    ranks = job.start_all(*STEPS, "topo", hosts=[a, a, b, b])
    job.assert_succeeds()
    assert [row["address"] for row in ranks[3].result("topo").table] == [a.ip, a.ip, b.ip, b.ip]


def test_a_gateway_forwards_another_port_to_the_root(network, new_job):
    a, b, gateway = network.add_hosts(3)
    forward(gateway, a, 15000, 29400)
    job = new_job(2, root=ROOT)
    job.start(0, *STEPS, host=a)
    job.start(1, *STEPS, host=b, env={"MUSTER_ROOT": f"{gateway.ip}:15000"})
    job.assert_succeeds()


def test_rank_0_is_not_on_the_roots_host(network, new_job):
    _, b, c = network.add_hosts(3)
    job = new_job(2, root=ROOT, MUSTER_HOSTS="n2,n3", MUSTER_CONNECT_TIMEOUT=4)
    first, second = job.start_all("init", hosts=[b, c])
    finding = assert_blames(first.result("init"), "root_unreachable", "", hosts=[])
    assert "the root runs on n2" in finding["next"] and "MUSTER_ROOT" in finding["next"]
    assert "MUSTER_ROOT" in assert_blames(second.result("init"), "root_unreachable", "1")["next"]


def test_a_second_rank_0_waits_for_the_root_at_the_address(network, new_job):
    a, b = network.add_hosts(2)
    job = new_job(2, root=ROOT, MUSTER_DEBUG="info")
    early = job.start(0, "init", host=b)
    early.wait_for_log("waiting for connect")
    for rank in (job.start(0, "init", host=a), early):
        assert_blames(rank.result("init"), "duplicate_rank", "0", hosts=["n1", "n2"])


@pytest.mark.parametrize(
    ("root", "interface"), [("fe80::1%eth0", None), ("fe80::1", "=eth0"), ("fe80::1", None)]
)
def test_link_local_addresses(network, new_job, muster, root, interface):
    hosts = network.add_hosts(3, ipv4=False)
    for number, host in enumerate(hosts, start=1):
        if root != "fe80::1" or interface:
            host.add_interface("other0", f"fe80::{number}0/64")
        host.sh(f"ip address add fe80::{number}/64 dev eth0 nodad")
    job = new_job(3, root=f"[{root}]:29400", MUSTER_SOCKET_IFNAME=interface)
    job.start(0, *STEPS, host=hosts[0])
    for rank in (1, 2):
        job.start(rank, *STEPS, "shrink exclude=0 as=b", "all_reduce comm=b", host=hosts[rank])
    job.assert_succeeds()

    job.start(0, "init", host=hosts[0]).wait_for_log("no MUSTER_TOKEN")
    wait_until(lambda: muster("doctor", env=job.env, host=hosts[1]).returncode == 0, "doctor")
    said = muster("doctor", env=job.env, host=hosts[1]).stdout
    assert "fe80::2 on eth0" in said and "[fe80::1%eth0]:29400 answers" in said
    assert "a listener can be opened" in said


@pytest.mark.parametrize(
    "env",
    [
        {"NCCL_SOCKET_IFNAME": "^lo,docker0", "NCCL_SOCKET_FAMILY": "AF_INET6"},
        {"MUSTER_SOCKET_IFNAME": "^lo,docker0", "MUSTER_SOCKET_FAMILY": "AF_INET6"},
        {"NCCL_SOCKET_IFNAME": "^=lo,eth0"},
    ],
)
def test_an_exclusion_leaves_only_link_local_addresses(network, new_job, env):
    hosts = network.add_hosts(2)
    for number, host in enumerate(hosts, start=1):
        host.sh("ip link add ib0 link eth0 type macvlan; ip link set ib0 addrgenmode none up")
        host.sh(f"ip address add fe80::{number}/64 dev ib0 nodad")
    job = new_job(2, root=ROOT, **env)
    job.start_all(*STEPS, hosts=hosts)
    job.assert_succeeds()


@pytest.mark.parametrize("root", ["fe80::1%ens5", "fe80::1"])
def test_a_link_local_root_on_an_unknown_interface_is_refused(network, new_job, root):
    host = network.add_host()
    for name in ("a0", "b0"):
        host.add_interface(name, "fe80::2/64")
    result = new_job(2, root=f"[{root}]:29400").start(1, "init", host=host).result("init")
    assert result.status == Status.INVALID_ARGUMENT
    assert "link-local" in result.error


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HCCL_SOCKET_IFNAME", "lo"), ("HCCL_IF_IP", "127.0.0.1"), ("NCCL_SOCKET_IFNAME", "^eth")],
)
def test_loopback_is_chosen_in_a_job_of_two_hosts(network, new_job, variable, value):
    a, b = network.add_hosts(2)
    for rank in new_job(3, root=ROOT, **{variable: value}).start_all("init", hosts=[a, b, b]):
        assert_blames(rank.result("init"), "setting_mismatch", "")
        assert_names_without_blame(rank.result("init"), f"{variable}={value}")


def test_loopback_serves_one_host_whose_root_is_on_another(network, new_job, musterd):
    a, b = network.add_hosts(2)
    job = new_job(2, root=musterd(host=a).root, HCCL_SOCKET_IFNAME="lo")
    job.start_all(*STEPS, hosts=[b, b])
    job.assert_succeeds()


@pytest.mark.parametrize("listed", [None, "n1,n2"])
def test_master_addr_is_loopback_in_a_job_of_two_hosts(network, new_job, listed):
    hosts = network.add_hosts(2)
    job = new_job(2, MUSTER_CONNECT_TIMEOUT=3, MUSTER_HOSTS=listed)
    ranks = [job.start(r, "init", env=from_torchrun(r, "127.0.0.1"), host=hosts[r]) for r in (0, 1)]
    for rank in ranks:
        assert_names_without_blame(rank.result("init"), "MASTER_ADDR puts the root at 127.0.0.1")


@pytest.mark.parametrize("root", [ROOT, "10.77.0.1:29400"])
@pytest.mark.parametrize("has_ipv6", [False, True])
def test_nccl_asks_for_ipv6_and_the_root_has_ipv4(network, new_job, root, has_ipv6):
    hosts = network.add_hosts(2, ipv6=has_ipv6)
    job = new_job(2, root=root, NCCL_SOCKET_FAMILY="AF_INET6")
    ranks = job.start_all(*STEPS, "topo", hosts=hosts)
    job.assert_succeeds()
    for rank, row in zip(ranks, ranks[0].result("topo").table, strict=True):
        assert row["address"] == (rank.host.ip6 or rank.host.ip)
        assert ("NCCL_SOCKET_FAMILY asks for IPv6" in rank.stderr) != has_ipv6


def test_nccls_interface_is_on_another_network_than_the_root(network, new_job):
    a, b = hosts = network.add_hosts(2)
    a.sh(f"ip link add ib0 type veth peer ib0 netns {b.pid}")
    for number, host in enumerate(hosts, start=1):
        host.sh(f"ip address add 10.99.0.{number}/24 dev ib0; ip link set ib0 up")
        host.sh("echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter")
    job = new_job(2, root=ROOT, NCCL_SOCKET_IFNAME="ib")
    ranks = job.start_all(*STEPS, "topo", hosts=hosts)
    job.assert_succeeds()
    assert [row["address"] for row in ranks[0].result("topo").table] == ["10.99.0.1", "10.99.0.2"]


def test_advice_names_the_variable_in_nccls_file(network, new_job, tmp_path):
    hosts = network.add_hosts(2)
    hosts[1].drop("tcp dport 21000-21009")
    (tmp_path / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=eth\n")
    env = {"NCCL_CONF_FILE": tmp_path / "nccl.conf", "HCCL_HOST_SOCKET_PORT_RANGE": "21000-21009"}
    for rank in new_job(2, root=ROOT, **env).start_all("init", hosts=hosts):
        advice = assert_blames(rank.result("init"), "link_down", "0-1")["next"]
        assert "NCCL_SOCKET_IFNAME" in advice and "HCCL_HOST_SOCKET_PORT_RANGE" in advice
        assert "MUSTER_" not in advice


def test_advice_names_the_key_in_the_config_file(network, new_job, tmp_path):
    (tmp_path / "site.toml").write_text('socket_ifname = "lo"')
    job = new_job(2, root=ROOT, MUSTER_CONFIG=tmp_path / "site.toml")
    for rank in job.start_all("init", hosts=network.add_hosts(2)):
        assert "site.toml" in assert_blames(rank.result("init"), "setting_mismatch", "")["next"]
        assert_names_without_blame(rank.result("init"), "socket_ifname")


def test_advice_names_a_variable_that_only_one_rank_has(network, new_job):
    hosts = network.add_hosts(3, ipv6=True)
    job = new_job(3, root="10.77.0.1:29400")
    job.start_all("init", ranks=[0, 2], hosts=hosts)
    job.start(1, "init", host=hosts[1], env={"NCCL_SOCKET_FAMILY": "AF_INET6"})
    for rank in job.ranks.values():
        advice = assert_blames(rank.result("init"), "setting_mismatch", "1")["next"]
        assert "NCCL_SOCKET_FAMILY" in advice and "MUSTER_" not in advice


def test_advice_names_the_interface_from_which_the_root_gives_no_reply(network, new_job):
    _, host = network.add_hosts(2)
    host.sh("ip link add ib0 up type veth peer other; ip link set other up")
    host.sh("ip address add 10.99.0.2/24 dev ib0")
    job = new_job(2, root=ROOT, HCCL_SOCKET_IFNAME="ib0", MUSTER_CONNECT_TIMEOUT=3)
    result = job.start(1, "init", host=host).result("init")
    assert "HCCL_SOCKET_IFNAME=ib0" in assert_blames(result, "root_unreachable", "1")["next"]
