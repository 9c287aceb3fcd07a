"""Jobs on libfabric, on loopback. Hosts differ only in MUSTER_HOST_ID."""

import signal
import time

import pytest

from harness import PREFIX, assert_blames
from harness.fabric import PROVIDERS, fake_sysfs, newer_libfabric, strict

CALLS = ("init", "all_reduce count=3", "all_reduce count=700000", "all_to_all count=40000")


def start_apart(job, *steps, env=lambda rank: {}, under=lambda rank: ()):
    return [
        job.start(rank, *steps, env={"MUSTER_HOST_ID": f"h{rank}"} | env(rank), under=under(rank))
        for rank in range(job.size)
    ]


def test_auto_takes_efa_where_every_rank_has_it(new_job, tmp_path):
    job = new_job(3, MUSTER_DEBUG="info", **strict(nics=2), **fake_sysfs(tmp_path))
    ranks = start_apart(job, *CALLS, "fork", "barrier")
    job.assert_succeeds()
    assert "provider efa, rails rdmap0s0-rdm rdmap1s0-rdm" in ranks[0].stderr


@pytest.mark.parametrize("provider", ["efa", "tcp;ofi_rxm"])
def test_a_killed_rank_is_named_though_the_fabric_says_nothing(new_job, provider):
    job = new_job(3, MUSTER_TRANSPORT="ofi", MUSTER_PROVIDER=provider, **strict())
    ranks = job.start_all("init", "barrier", "all_reduce count=700000 repeat=100000")
    ranks[1].result("barrier")
    time.sleep(0.2)
    ranks[1].kill()
    for rank in ranks[0], ranks[2]:
        assert_blames(rank.result("all_reduce"), "exited", "1")
        assert rank.wait() > 0


def test_the_job_outlasts_a_stopped_rank(new_job):
    job = new_job(2, MUSTER_TRANSPORT="ofi", **strict())
    ranks = job.start_all("init", "raise signal=19 only=1", "all_reduce count=700000")
    ranks[1].result("init")
    time.sleep(1)
    ranks[1].signal(signal.SIGCONT)
    job.assert_succeeds()


def test_row_22_a_silent_efa_is_blamed_on_the_security_group(new_job):
    job = new_job(2, MUSTER_TRANSPORT="ofi", **strict(fault="silent"))
    for rank in start_apart(job, "init"):
        finding = assert_blames(rank.result("init"), "link_down", "0-1")
        assert "security group" in finding["next"]


def test_row_23_efa_is_asked_for_and_absent(new_job):
    job = new_job(3, MUSTER_TRANSPORT="ofi", **strict())
    ranks = start_apart(job, "init", env=lambda rank: {"STRICT_FABRIC_NICS": int(rank != 1)})
    for rank in ranks:
        finding = assert_blames(rank.result("init"), "transport_unavailable", "1")
        assert "provider efa" in finding["detail"]
        assert "MUSTER_PROVIDER='tcp;ofi_rxm'" in finding["next"]


@pytest.mark.parametrize("transport", ["auto", "ofi"])
def test_row_23_only_some_ranks_have_efa(new_job, tmp_path, transport):
    efa, other = fake_sysfs(tmp_path / "a"), fake_sysfs(tmp_path / "b", driver="mlx5_core")
    job = new_job(4, MUSTER_TRANSPORT=transport, **strict())
    for rank in start_apart(job, "init", env=lambda rank: other if rank in (1, 3) else efa):
        assert_blames(rank.result("init"), "transport_unavailable", "1,3")


def test_row_24_too_little_lockable_memory(new_job):
    job = new_job(3, MUSTER_TRANSPORT="ofi", **strict())
    ranks = start_apart(
        job,
        "init",
        "all_reduce count=700000",
        env=lambda rank: {"STRICT_FABRIC_FAULT": "memlock"} if rank == 2 else {},
        under=lambda rank: ["prlimit", "--memlock=131072"] if rank == 2 else [],
    )
    for rank in ranks:
        finding = assert_blames(rank.result("all_reduce"), "resource_limit", "2")
        assert "128 KiB" in finding["detail"]
        assert "ulimit -l unlimited" in finding["next"]


@pytest.mark.unsanitized
def test_the_suites_pass_on_libfabric_2(run):
    env = {"LD_LIBRARY_PATH": newer_libfabric(), "TEST_PROVIDER": "tcp;ofi_rxm"}
    suites = run([PREFIX / "libexec/ofi_suites", "--gtest_filter=Ofi/*"], env=env, timeout=110)
    assert suites.returncode == 0, suites.stdout
    assert "OK ] Ofi/CollectiveSuite" in suites.stdout


@pytest.mark.parametrize("provider", [*PROVIDERS, "tcp"])
def test_one_binary_runs_on_libfabric_2(new_job, provider):
    env = {"LD_LIBRARY_PATH": newer_libfabric(), "MUSTER_PROVIDER": provider}
    job = new_job(3, MUSTER_TRANSPORT="ofi", MUSTER_DEBUG="info", **env)
    ranks = job.start_all(*CALLS)
    job.assert_succeeds()
    assert "libfabric 2." in ranks[0].stderr


def fabric_checks(muster, env):
    doctor = muster("doctor", "--json", env=env)
    return {c["name"]: c for c in doctor.json["checks"] if c["section"] == "fabric"}, doctor


def test_doctor_reads_efa_from_sysfs(muster, tmp_path):
    counters = {"rx_drops": 7, "tx_bytes": 99, "rdma_read_wr_err": 0}
    checks, _ = fabric_checks(muster, fake_sysfs(tmp_path, counters=counters) | strict())
    assert "rdmap0s29 (0000:00:1d.0, 0xefa0)" in checks["efa devices"]["text"]
    assert checks["efa counters"]["text"] == "rdmap0s29 rx_drops=7"
    assert checks["provider"]["level"] == "ok"
    assert {"efa memlock", "efa huge pages", "efa fork safety"} <= checks.keys()


@pytest.mark.parametrize("variable", ["FI_EFA_MTU_SIZE", "FI_EFA_USE_DEVICE_RDMA"])
def test_doctor_fails_on_a_setting_that_aborts_the_provider(muster, tmp_path, variable):
    checks, doctor = fabric_checks(muster, fake_sysfs(tmp_path) | {variable: 1})
    assert variable in checks["efa settings"]["text"]
    assert doctor.returncode == 1


def test_doctor_does_not_take_another_rdma_device_for_efa(muster, tmp_path):
    checks, _ = fabric_checks(muster, fake_sysfs(tmp_path, driver="mlx5_core"))
    assert [(c["level"], c["text"]) for c in checks.values()] == [("note", "none")]
