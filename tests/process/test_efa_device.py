"""libfabric's real efa provider on the emulated device. tests/unit/efa_device tests the verbs."""

import re
from pathlib import Path

import pytest

from harness.efa import VERSIONS
from harness.fabric import HAS_DEBIANS_LIBFABRIC, newer_libfabric
from harness.process import wait_until

FAULTS = {"reorder": 0.5, "loss": 0.05, "rnr": 0.05}
SMALL_QUEUES = {"FI_EFA_RX_SIZE": 512, "FI_EFA_TX_SIZE": 512}


def domains(run, env):
    listing = run(["fi_info", "-p", "efa", "-t", "FI_EP_RDM", "-v"], env=env).stdout
    return set(re.findall(r"name: (\S+)-rdm", listing)), listing


@pytest.mark.skipif(not HAS_DEBIANS_LIBFABRIC, reason="needs Debian 12's fi_info")
@pytest.mark.parametrize("version", VERSIONS)
def test_the_provider_lists_the_nics(efa, run, version):
    found, listing = domains(run, efa.env(nics=32, version=version, part="0xefa1"))
    assert found == {f"rdmap{nic}s0" for nic in range(32)}
    assert "device_id: 0xefa1" in listing
    assert domains(run, efa.env(nics=0, version=version))[0] == set()


def test_sysfs_follows_the_settings(efa):
    env = efa.env(nics=4, numa_nodes=2, rate=200e6)
    nics = sorted(Path(env["SYSFS_PATH"], "class/infiniband").iterdir())
    for file in "numa_node", "local_cpulist":
        assert [(nic / "device" / file).read_text() for nic in nics] == ["0\n", "0\n", "1\n", "1\n"]
    assert (nics[0] / "ports/1/rate").read_text() == "1.6 Gb/sec (4X EDR)\n"
    plain = Path(efa.env()["SYSFS_PATH"], "class/infiniband/rdmap0s0")
    assert (plain / "ports/1/rate").read_text() == "100 Gb/sec (4X EDR)\n"


@pytest.mark.parametrize("rdma", [False, True])
def test_libfabric_1_17_moves_data_under_every_fault(efa, spawn, free_port, rdma):
    port = free_port()
    command = [
        "fi_pingpong",
        "-p",
        "efa",
        "-e",
        "rdm",
        "-m",
        "tagged",
        "-c",
        "-I",
        3,
        "-S",
        1 << 21,
    ]
    envs = [efa.env(host, 1, "1.17", rdma=rdma, **FAULTS) | SMALL_QUEUES for host in range(2)]
    server = spawn([*command, "-B", port], env=envs[0])
    wait_until(lambda: f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text())
    client = spawn([*command, "-P", port, "127.0.0.1"], env=envs[1])
    for process in server, client:
        assert process.wait() == 0
        counters = efa.counters(process.pid)
        assert (counters.rdma_reads > 0) == rdma
        assert counters.bytes_sent + counters.bytes_read >= 3 << 21
    assert rdma or efa.counters().not_ready > 0


def start_job(efa, new_job, *steps, **switches):
    job = new_job(
        2, MUSTER_TRANSPORT="ofi", FI_EFA_INTER_MIN_READ_MESSAGE_SIZE=65537, **SMALL_QUEUES
    )
    for host in range(2):
        job.start(host, *steps, env=efa.env(host, 2, "2", **switches))
    return job


# Debian's fi_pingpong fails on libfabric 2, because it offers FI_MSG_PREFIX.
@pytest.mark.parametrize("rdma", [False, True])
def test_libfabric_2_moves_data_under_every_fault(efa, new_job, rdma):
    job = start_job(efa, new_job, "init", "all_reduce count=2000000", rdma=rdma, **FAULTS)
    job.assert_succeeds()
    for host, rank in job.ranks.items():
        counters = efa.counters(rank.pid)
        assert (counters.rdma_reads > 0) == rdma
        assert counters.peak_pinned_bytes > 0
        assert sum(efa.nic_bytes(host)) == counters.bytes_sent + counters.bytes_read
    assert sum(efa.nic_bytes(0) + efa.nic_bytes(1)) >= 2 * 8000000


def test_a_cut_holds_a_call_until_it_is_mended(efa, new_job):
    job = start_job(efa, new_job, "init", "barrier", "stdin")
    for rank in job.ranks.values():
        rank.result("barrier")
    efa.cut(1)
    for rank in job.ranks.values():
        rank.do("all_reduce count=3")
    wait_until(lambda: all(efa.counters(host=host).bytes_in_flight for host in range(2)))
    assert [rank.results[-1].step for rank in job.ranks.values()] == ["barrier"] * 2
    efa.mend(1)
    job.assert_succeeds()


def test_strict_puts_the_strict_library_in_front_of_the_real_one(efa, new_job):
    job = start_job(efa, new_job, "init", "all_reduce count=700000", "stdin", strict=True)
    job.ranks[0].result("all_reduce")
    mapped = Path(f"/proc/{job.ranks[0].pid}/maps").read_text()
    assert "strict/libfabric.so.1" in mapped
    assert str(newer_libfabric().resolve() / "libfabric.so.1") in mapped
    job.assert_succeeds()
