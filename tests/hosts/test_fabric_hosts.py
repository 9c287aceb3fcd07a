"""libfabric and `muster preflight` across simulated hosts."""

import pytest

from harness import assert_blames
from harness.fabric import PROVIDERS, newer_libfabric


def ofi(provider):
    return {"MUSTER_TRANSPORT": "ofi", "MUSTER_PROVIDER": provider}


@pytest.mark.parametrize("provider", [*PROVIDERS, "efa", "2.x"])
def test_collectives_across_uneven_hosts(network, new_job, efa, provider):
    a, b, c = network.add_hosts(3)
    job = new_job(4, root=f"{a.ip}:29600", **ofi(provider))
    if provider == "2.x":
        job.env |= ofi("tcp;ofi_rxm") | {"LD_LIBRARY_PATH": newer_libfabric()}
    steps = ("init", "all_reduce count=5", "all_reduce count=600000", "all_to_all count=30000")
    for rank, (host, nics) in enumerate([(a, 8), (b, 2), (a, 8), (c, 1)]):
        env = efa.env(network.hosts.index(host), nics) if provider == "efa" else {}
        job.start(rank, *steps, host=host, env=env)
    job.assert_succeeds()


@pytest.mark.parametrize("folder", ["lib", "lib64"])
def test_awss_libfabric_comes_before_the_distributions_and_after_the_users(network, muster, folder):
    host = network.add_host()
    host.sh(f"""
        mount -t tmpfs none /opt
        mkdir -p /opt/amazon/efa /opt/own
        ln -s {newer_libfabric()} /opt/amazon/efa/{folder}
        echo "not a library" >/opt/own/libfabric.so.1
    """)
    assert "2.6" in muster("doctor", host=host, env=ofi("tcp;ofi_rxm")).stdout
    chosen = muster("doctor", host=host, env=ofi("tcp;ofi_rxm") | {"LD_LIBRARY_PATH": "/opt/own"})
    assert "cannot load libfabric: /opt/own" in chosen.stdout


def test_ipv6_only_hosts(network, new_job):
    hosts = network.add_hosts(2, ipv4=False, ipv6=True)
    job = new_job(2, root=f"[{hosts[0].ip6}]:29600", **ofi("tcp;ofi_rxm"))
    job.start_all("init", "all_reduce count=600000", hosts=hosts)
    job.assert_succeeds()


@pytest.mark.parametrize("env", [{}, ofi("tcp;ofi_rxm")], ids=["tcp", "ofi"])
def test_only_large_packets_are_dropped(network, preflight, env):
    hosts = network.add_hosts(2)
    hosts[1].sh("ip link set eth0 mtu 9000")
    hosts[1].drop("meta length > 1400")
    ranks = preflight(hosts, "--json", "--timeout", "3s", env=lambda rank: env)
    assert [rank.wait() for rank in ranks] == [1, 1]
    finding = assert_blames(ranks[0].json, "link_down", "0-1", hosts=["n1", "n2"])
    assert "only large payloads fail from rank 0 on n1 to rank 1 on n2" in finding["detail"]
    evidence = {line["label"]: line["text"] for line in finding["evidence"]}
    assert evidence["mtu"] == "1500 on n1 (eth0); 9000 on n2 (eth0)"


def test_a_stalled_edge_does_not_taint_the_others(network, preflight):
    hosts = network.add_hosts(4)
    hosts[2].drop(f"ip saddr {hosts[1].ip} meta length > 1400")
    ranks = preflight(hosts, "--json", "--timeout", "3s", "--slow-factor", "100000")
    assert [rank.wait() for rank in ranks] == [1] * 4
    assert_blames(ranks[0].json, "link_down", "1-2")


def test_control_works_and_the_fabric_is_silent(network, new_job):
    hosts = network.add_hosts(2)
    hosts[1].drop("meta l4proto udp")
    job = new_job(2, root=f"{hosts[0].ip}:29600", **ofi("udp;ofi_rxd"))
    for rank in job.start_all("init", hosts=hosts):
        assert_blames(rank.result("init"), "link_down", "0-1")


@pytest.mark.parametrize("env", [{}, ofi("tcp;ofi_rxm")], ids=["tcp", "ofi"])
def test_preflight_picks_out_the_slow_edge(network, preflight, env):
    hosts = network.add_hosts(4)
    hosts[1].sh(f"""
        ip link add detour up type veth peer detour netns {hosts[2].pid}
        tc qdisc add dev detour root tbf rate 8mbit burst 32kb latency 400ms
    """)
    hosts[2].sh("ip link set detour up")
    for near, far in (hosts[1], hosts[2]), (hosts[2], hosts[1]):
        near.sh(f"ip route add {far.ip} dev detour src {near.ip}")
    flags = ("--json", "--bytes", "512K", "--slow-factor", "20")
    ranks = preflight(hosts, *flags, env=lambda rank: env)
    assert [rank.wait() for rank in ranks] == [1] * 4
    result = ranks[0].json
    finding = assert_blames(result, "link_slow", "1-2", hosts=["n2", "n3"])
    assert "from rank 1 on n2 to rank 2 on n3" in finding["detail"]
    assert result["all_reduce"] == "ok"
