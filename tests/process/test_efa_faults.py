"""Faults of EFA, on libfabric's own provider over the emulated device: who is blamed, and why."""

import time
from pathlib import Path

import pytest

from harness import assert_blames
from harness.efa import VERSIONS
from harness.running import tell

LARGE = "all_reduce count=4000000"
FORMED = (LARGE, "sleep ms=0", "stdin")

both_versions = pytest.mark.parametrize("version", VERSIONS)


def await_formed(ranks):
    for rank in ranks:
        rank.result("sleep")


@both_versions
def test_a_killed_rank_is_named_and_the_survivors_go_on(efa_job, version):
    steps = ("barrier", f"{LARGE} repeat=100000", "shrink exclude=1 as=rest", f"{LARGE} comm=rest")
    _, ranks = efa_job([0, 1, 2], *steps, version=version)
    ranks[1].result("barrier")
    time.sleep(0.2)
    ranks[1].kill()
    for rank in ranks[0], ranks[2]:
        assert_blames(rank.result("all_reduce"), "exited", "1")
        assert rank.result("all_reduce", 1).ok


@both_versions
@pytest.mark.parametrize("rdma", [True, False], ids=["rdma", "packets"])
def test_a_call_on_a_cut_fabric_returns_by_its_own_deadline(efa_job, efa, version, rdma):
    settings = {"version": version, "rdma": rdma, "timeout_ms": 15000, "MUSTER_EXEC_TIMEOUT": 2}
    _, ranks = efa_job([0, 1], *FORMED, **settings)
    await_formed(ranks)
    efa.cut(1)
    tell(ranks, LARGE, "destroy")
    for rank in ranks:
        result = rank.result("all_reduce", 1)
        assert_blames(result, "link_down", "0-1")
        assert result.seconds < 4
        assert rank.result("destroy").seconds < 4
        rank.stdin.close()
        assert rank.wait() == result.status
    assert efa.counters(ranks[0].pid).bytes_in_flight > 0, "the device had not given up"


@both_versions
def test_one_cut_nic_is_named_and_no_other_rank_is_blamed(efa_job, efa, version):
    splits = ("split color=0 as=pair only=0,1", "split color=1 as=pair only=2,3")
    _, ranks = efa_job([0, 1, 2, 3], *splits, *FORMED, version=version, timeout_ms=1500)
    await_formed(ranks)
    efa.cut(1, nic=2)
    tell(ranks, f"{LARGE} comm=pair")
    for rank in ranks[:2]:
        finding = assert_blames(rank.result("all_reduce", 1), "link_down", "0-1")
        assert "rdmap2s0" in finding["detail"] + ranks[0].stderr + ranks[1].stderr
    assert all(rank.result("all_reduce", 1).ok for rank in ranks[2:])


@both_versions
def test_a_straggler_is_not_taken_for_a_link_that_is_down(efa_job, version):
    _, ranks = efa_job([0, 1, 2], *FORMED, version=version, MUSTER_EXEC_TIMEOUT=2)
    await_formed(ranks)
    tell(ranks[:2], "all_to_all count=8000000")
    for rank in ranks[:2]:
        assert_blames(rank.result("all_to_all"), "straggler", "2")
        assert "nothing has passed" not in rank.stderr


@both_versions
def test_a_fabric_that_never_answers_is_blamed_on_the_security_group(efa_job, efa, version):
    efa.cut(1)
    _, ranks = efa_job([0, 1], version=version, timeout_ms=300)
    for rank in ranks:
        finding = assert_blames(rank.result("init"), "link_down", "0-1")
        assert "security group" in finding["next"]


@pytest.mark.unsanitized
def test_a_rank_that_is_slow_to_open_its_nics_is_not_taken_for_a_dead_link(new_job, efa, tmp_path):
    # A rank calls mbind as it opens a rail. The root gives a dead link 8 s.
    delay = ["--trace=mbind", "--inject=mbind:delay_enter=10s:when=1"]
    slowly = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "calls", *delay]
    job = new_job(2)
    job.start(0, "init", LARGE, env=efa.env(0))
    job.start(1, "init", LARGE, env=efa.env(1), under=slowly)
    job.assert_succeeds()
    assert job.ranks[0].result("init").seconds > 9


def test_efa_is_asked_for_and_absent_everywhere(efa_job):
    _, ranks = efa_job([0, 1], nics=0, MUSTER_TRANSPORT="ofi")
    for rank in ranks:
        finding = rank.result("init").report["findings"][0]
        assert finding["cause"] == "transport_unavailable"
        assert "provider efa" in finding["detail"]
        assert "MUSTER_PROVIDER='tcp;ofi_rxm'" in finding["next"]


@pytest.mark.parametrize("transport", ["auto", "ofi"])
def test_only_some_ranks_have_efa(new_job, efa, transport):
    job = new_job(4, MUSTER_TRANSPORT=transport)
    ranks = [job.start(host, "init", env=efa.env(host, nics=1 - host % 2)) for host in range(4)]
    for rank in ranks:
        assert_blames(rank.result("init"), "transport_unavailable", "1,3")


# With the larger budget Muster's own memory fits, and the provider's packets do not.
@both_versions
@pytest.mark.parametrize("mebibytes", [8, 50])
def test_too_little_lockable_memory(new_job, efa, version, mebibytes):
    job = new_job(3)
    for host in range(3):
        limit = {"memlock": mebibytes << 20} if host == 2 else {}
        job.start(host, "init", env=efa.env(host, nics=1, version=version, **limit))
    for rank in job.ranks.values():
        finding = assert_blames(rank.result("init"), "resource_limit", "2")
        assert "RLIMIT_MEMLOCK" in finding["detail"]
        assert "ulimit -l unlimited" in finding["next"]


ABORTING = [
    ("2", {"FI_EFA_MTU_SIZE": 4096}, {}),
    ("2", {"FI_EFA_MTU_SIZE": 4096, "MUSTER_PROVIDER": "tcp"}, {}),
    ("2", {"FI_EFA_IFACE": ""}, {}),
    ("2", {"FI_EFA_TX_MIN_CREDITS": 0}, {}),
    ("2", {"FI_EFA_USE_DEVICE_RDMA": "y"}, {}),
    ("2", {"FI_EFA_USE_DEVICE_RDMA": "on"}, {"rdma": False, "part": "0xefa1"}),
    ("2", {"FI_EFA_USE_HUGE_PAGE": 1, "RDMAV_FORK_SAFE": 1}, {"fork_safe": False}),
    ("1.17", {"FI_EFA_USE_DEVICE_RDMA": 1}, {"rdma": False, "part": "0xefa1"}),
    ("1.17", {"FI_EFA_SHM_MAX_MEDIUM_SIZE": 4096}, {}),
]


@pytest.mark.parametrize(("version", "setting", "device"), ABORTING)
def test_a_setting_that_would_abort_the_provider_is_named(
    new_job, efa, muster, version, setting, device
):
    variable = next(iter(setting))
    job = new_job(2, MUSTER_TRANSPORT="ofi")
    env = efa.env(version=version, **device) | setting
    for rank in job.start_all("init", env=env):
        finding = rank.result("init").report["findings"][0]
        assert finding["cause"] == "transport_unavailable"
        assert variable in finding["detail"]
    checks, doctor = fabric_checks(muster, env)
    assert (checks["efa settings"]["level"], doctor.returncode) == ("fail", 1)
    assert variable in checks["efa settings"]["text"]


@pytest.mark.parametrize(
    ("version", "setting", "device"),
    [
        ("1.17", {"FI_EFA_MTU_SIZE": 8928}, {}),
        ("1.17", {"FI_EFA_TX_MIN_CREDITS": 0}, {}),
        ("1.17", {"FI_EFA_USE_DEVICE_RDMA": 1}, {"part": "0xefa0"}),
        ("2", {"FI_EFA_USE_DEVICE_RDMA": 1}, {"part": "0xefa0"}),
        ("2", {"FI_EFA_SHM_MAX_MEDIUM_SIZE": 4096}, {}),
    ],
)
def test_a_setting_that_this_provider_accepts_is_not_refused(efa_job, version, setting, device):
    job, _ = efa_job([0, 1], LARGE, version=version, **device, **setting)
    job.assert_succeeds()


def fabric_checks(muster, env):
    doctor = muster("doctor", "--json", env=env)
    return {c["name"]: c for c in doctor.json["checks"] if c["section"] == "fabric"}, doctor


def test_doctor_opens_every_nic_and_reads_its_counters(muster, efa):
    env = efa.env(nics=8, numa_nodes=2)
    folder = Path(env["SYSFS_PATH"]) / "class/infiniband/rdmap5s0/ports/1/hw_counters"
    folder.mkdir(exist_ok=True)
    for name, value in {"rx_drops": 7, "tx_bytes": 99, "rdma_read_wr_err": 0}.items():
        (folder / name).write_text(f"{value}\n")
    checks, _ = fabric_checks(muster, env)
    assert (
        "rdmap7s0 (0000:17:00.0, 0xefa2, 100 Gbit/s, NUMA node 1)" in checks["efa devices"]["text"]
    )
    assert checks["provider"]["text"].count("-rdm") == 8
    assert checks["efa counters"]["text"] == "rdmap5s0 rx_drops=7"
    assert {"efa memlock", "efa huge pages", "efa fork safety"} <= checks.keys()


@pytest.mark.parametrize(
    ("version", "device", "setting", "level", "text"),
    [
        ("1.17", {}, {}, "ok", "on"),
        ("1.17", {"part": "0xefa1"}, {}, "warn", "off, though the device has it"),
        ("1.17", {"part": "0xefa1"}, {"FI_EFA_USE_DEVICE_RDMA": 1}, "ok", "on"),
        ("1.17", {"rdma": False}, {}, "note", "off: the device has none"),
        ("2", {"part": "0xefa1"}, {}, "ok", "on"),
        ("2", {}, {"FI_EFA_USE_DEVICE_RDMA": 0}, "warn", "off, though the device has it"),
        ("2", {"rdma": False}, {}, "note", "off: the device has none"),
    ],
)
def test_doctor_says_whether_rdma_is_on(muster, efa, version, device, setting, level, text):
    checks, _ = fabric_checks(muster, efa.env(version=version, **device) | setting)
    assert checks["efa rdma"]["level"] == level
    assert checks["efa rdma"]["text"].startswith(text)


def test_doctor_does_not_take_another_rdma_device_for_efa(muster, tmp_path):
    device = tmp_path / "class/infiniband/mlx5_0/device"
    device.mkdir(parents=True)
    (device / "driver").symlink_to("../../bus/pci/drivers/mlx5_core")
    checks, _ = fabric_checks(muster, {"MUSTER_SYSFS_ROOT": tmp_path})
    assert [(c["level"], c["text"]) for c in checks.values()] == [("note", "none")]


@pytest.mark.parametrize(("version", "nics"), [("1.17", 11), ("2", 32)])
def test_preflight_reads_by_rdma_through_every_nic(preflight, efa, version, nics):
    flags = ("--json", "--slow-factor", "100000", "--bytes", "1K")
    ranks = preflight([None] * 2, *flags, env=lambda host: efa.env(host, nics, version))
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert all(efa.counters(host=h, nic=n).bytes_read > 0 for h in (0, 1) for n in range(nics))


@pytest.mark.parametrize(
    ("version", "nics", "rdma"), [("1.17", 11, True), ("2", 32, True), ("2", 4, False)]
)
def test_preflight_names_the_one_nic_that_is_cut(preflight, efa, version, nics, rdma):
    efa.cut(1, nic=nics - 1)
    flags = ("--json", "--timeout", "4s")
    ranks = preflight([None] * 2, *flags, env=lambda host: efa.env(host, nics, version, rdma=rdma))
    assert [rank.wait() for rank in ranks] == [1, 1]
    finding = assert_blames(ranks[0].json, "link_down", "0-1", hosts=["host0", "host1"])
    named = [line["text"] for line in finding["evidence"] if line["label"] == "nic"]
    assert named and all(f"rdmap{nics - 1}s0" in text for text in named), finding
    assert "MTU" not in finding["next"]


def test_a_silent_nic_is_named_at_the_far_end_of_a_link_too(efa_job, efa):
    splits = ("split color=0 as=pair only=1,2", "split color=-1 only=0 as=none")
    _, ranks = efa_job([0, 0, 1], *splits, *FORMED, nics=8, version="2", MUSTER_EXEC_TIMEOUT=3)
    await_formed(ranks)
    efa.cut(0, nic=6)
    tell(ranks[1:], f"{LARGE} comm=pair")
    assert_blames(ranks[2].result("all_reduce", 1), "link_down", "1-2")
    assert " here and rdmap6s0-rdm of rank " in ranks[2].stderr


def test_queues_too_short_to_make_progress_are_refused(efa_job):
    _, ranks = efa_job([0, 1], version="2", FI_EFA_TX_SIZE=4)
    finding = ranks[0].result("init").report["findings"][0]
    assert finding["cause"] == "transport_unavailable"
    assert "FI_EFA_TX_SIZE is only 4" in finding["detail"]
