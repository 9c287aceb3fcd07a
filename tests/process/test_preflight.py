"""`muster preflight` on one host. Faulty links are in tests/hosts/test_fabric_hosts.py."""

import pytest

# On a loaded machine any edge can be slow.
LENIENT = ("--slow-factor", "100000", "--bytes", "256K")


@pytest.mark.parametrize("transport", ["shm", "tcp", "ofi"])
def test_every_edge_is_measured_both_ways(preflight, efa, transport):
    env = {"MUSTER_TRANSPORT": transport} | efa.env()
    ranks = preflight([None] * 3, "--json", *LENIENT, env=lambda rank: env)
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    result = ranks[0].json
    assert (result["findings"], result["all_reduce"]) == ([], "ok")
    pairs = [(a, b) for a in range(3) for b in range(3) if a != b]
    assert sorted((edge["from"], edge["to"]) for edge in result["edges"]) == pairs
    for edge in result["edges"]:
        assert (edge["transport"], edge["result"]) == (transport, "ok")
        assert edge["latency_seconds"] > 0 and edge["bytes_per_second"] > 0
    assert ranks[1].stdout == ""


@pytest.mark.parametrize(("size", "edges"), [(1, 0), (2, 2)])
def test_text(preflight, size, edges):
    first, *_ = preflight([None] * size, *LENIENT)
    assert first.wait() == 0
    assert f"{edges} of {edges} edges ok; all-reduce ok" in first.stdout


def test_a_failed_init_is_its_finding(preflight, efa):
    env = {"MUSTER_TRANSPORT": "ofi"} | efa.env(timeout_ms=300)
    efa.cut(0)
    ranks = preflight([None] * 2, "--json", env=lambda rank: env)
    assert [rank.wait() for rank in ranks] == [1, 1]
    assert ranks[0].json["findings"][0]["cause"] == "link_down"


def test_bad_usage(muster):
    assert muster("preflight", "--bytes", "3").returncode == 2
    alone = muster("preflight")
    assert alone.returncode == 2
    assert "MUSTER_RANK" in alone.stderr
