"""Rings that follow the network, and the bytes that collectives send over it."""

import re

import pytest

from harness import PREFIX

ROOT = "10.77.0.1:29400"
BLOCK = 1 << 20


@pytest.fixture
def racks(network):
    """Four hosts that alternate between two switches, which one uplink joins."""
    hosts = network.add_hosts(4)
    network.switch.sh("""
        ip link add br1 up type bridge mcast_snooping 0
        ip link add up0 master br0 up type veth peer name up1
        ip link set up1 master br1 up
        ip link set port2 master br1
        ip link set port4 master br1
    """)
    return hosts


@pytest.mark.parametrize(("placed", "crossings"), [(True, 1), (False, 2)])
def test_a_ring_crosses_the_uplink_once_each_way(network, racks, new_job, placed, crossings):
    job = new_job(4, root=ROOT, MUSTER_ALGO="ring")
    for rank, host in enumerate(racks):
        env = {"MUSTER_TOPOLOGY": f"spine.leaf{rank % 2}" if placed else None}
        job.start(rank, "init", f"all_gather count={BLOCK} dtype=int8", host=host, env=env)
    job.assert_succeeds()
    for end in "up0", "up1":
        assert network.switch.bytes_sent(end) == pytest.approx(crossings * 3 * BLOCK, rel=0.1)


@pytest.mark.parametrize(
    ("call", "blocks"),
    [
        ("all_gather", [4, 4, 2]),  # All but those of the next host.
        ("reduce_scatter", [2, 4, 4]),  # All but the host's own.
        ("broadcast root=1", [1, 1, 0]),
        ("all_to_all", [6, 4, 4]),
    ],
)
def test_no_block_leaves_a_host_more_often_than_it_must(network, new_job, call, blocks):
    a, b, c = network.add_hosts(3)
    job = new_job(5, root=ROOT)
    job.start_all("init", f"{call} count={4 * BLOCK} dtype=int8", hosts=[a, a, b, a, c])
    job.assert_succeeds()
    sent = [host.bytes_sent() / (4 * BLOCK) for host in (a, b, c)]
    assert sent == pytest.approx(blocks, abs=0.4)


def test_topo_shows_each_hosts_place_and_a_subgroup_follows_it(new_job, muster):
    places = ["s1.l1", "s2.l1", "s1/l2", None, " s1, l1 ", "s2:l1"]
    job = new_job(6)
    for rank, place in enumerate(places):
        child = ["subgroup ranks=5,4,1,0 as=some", "topo comm=some"] if rank not in (2, 3) else []
        env = {"MUSTER_HOST_ID": f"h{rank}", "MUSTER_TOPOLOGY": place}
        job.start(rank, "init", "topo", *child, "all_gather", "stdin", env=env)
    first = job.ranks[0]
    assert first.result("topo").rings == [[0, 4, 2, 1, 5, 3]]
    assert [row["host_index"] for row in first.result("topo").table] == [*range(6)]
    assert first.result("topo", 1).rings == [[0, 2, 1, 3]]
    topo = muster("topo", "--root", job.root, "--json").json
    assert topo["rings"] == first.result("topo").rings
    shown = [host["topology"] for host in topo["hosts"]]
    assert shown == ["s1.l1", "s1.l1", "s1.l2", "s2.l1", "s2.l1", ""]
    assert re.search(r"\nh2 +127.0.0.1 +2 +s1.l2\n", muster("topo", "--root", job.root).stdout)
    job.assert_succeeds()


def test_slurms_tree_orders_the_ring(network, start_slurm, tmp_path):
    (tmp_path / "topology.conf").write_text(
        "SwitchName=odd Nodes=n1,n3\nSwitchName=even Nodes=n2,n4\n"
        "SwitchName=top Switches=odd,even\n"
    )
    slurm = start_slurm(network.add_hosts(4), "TopologyPlugin=topology/tree\n")
    (tmp_path / "order").write_text("n1\nn2\nn3\nn4\n")
    srun = f"SLURM_HOSTFILE=order srun -n4 -m arbitrary {PREFIX}/libexec/rank"
    done = slurm.run(f"{srun} init all_gather topo")
    assert done.returncode == 0, done.stderr
    assert (
        re.findall(r'"rings": ?(\[\[.*?\]\])', done.stdout.replace(" ", "")) == ["[[0,2,1,3]]"] * 4
    )
