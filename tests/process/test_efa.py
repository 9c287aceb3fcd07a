"""Healthy jobs on the real efa provider over the emulated device, judged by its counters."""

import os
import signal
import time
from pathlib import Path

import pytest

from harness import PREFIX
from harness.efa import VERSIONS
from harness.running import tell

MIB = 1 << 20
LARGE = f"all_reduce count={16 * MIB}"  # 64 MiB of float32.
CALLS = ("all_reduce count=3", "all_reduce count=700000", "all_to_all count=40000")
UNRELIABLE = {"reorder": 0.3, "loss": 0.01, "rnr": 0.01}

both_versions = pytest.mark.parametrize("version", VERSIONS)


def run_suites(run, env, tests):
    suites = run([PREFIX / "libexec/ofi_suites", f"--gtest_filter={tests}"], env=env, timeout=280)
    assert suites.returncode == 0, suites.stdout
    assert "[       OK ]" in suites.stdout


@pytest.mark.unsanitized
@pytest.mark.parametrize("rails", [1, 2, 4])
def test_the_suites_pass_on_libfabric_2_under_reordering_and_loss(run, efa, rails):
    run_suites(
        run, efa.env(nics=rails, version="2", seed=rails, strict=True, **UNRELIABLE), "Ofi/*"
    )


@pytest.mark.unsanitized
def test_the_efa_unit_tests_pass_on_libfabric_2(run, efa):
    run_suites(run, efa.env(version="2", strict=True), "EfaTest.*")


@both_versions
def test_auto_takes_efa_where_every_rank_has_it(efa_job, version):
    job, ranks = efa_job([0, 1, 2], *CALLS, nics=2, version=version, MUSTER_DEBUG="info")
    job.assert_succeeds()
    assert "provider efa, rails rdmap0s0-rdm rdmap1s0-rdm, RDMA on" in ranks[0].stderr


@both_versions
def test_a_large_all_reduce_moves_by_rdma_in_few_packets(efa_job, efa, version):
    job, ranks = efa_job([0, 1], LARGE, version=version)
    job.assert_succeeds()
    for rank in ranks:
        counters = efa.counters(rank.pid)
        assert counters.bytes_read >= 63 * MIB, counters
        assert counters.packets_sent < 1000, counters
        assert counters.registrations <= 64, counters


@both_versions
def test_three_splits_pin_no_more_than_one_communicator(efa_job, efa, version):
    job, ranks = efa_job([0, 1], LARGE, "sleep ms=0", "stdin", version=version)
    ranks[0].result("sleep")
    one = efa.counters(ranks[0].pid)
    for name in "abc":
        tell(ranks, f"split color=0 as={name}", f"{LARGE} comm={name}")
    job.assert_succeeds()
    four = efa.counters(ranks[0].pid)
    assert four.peak_pinned_bytes == one.pinned_bytes <= 160 * MIB
    assert (one.queue_pairs, four.registrations) == (4, one.registrations)


def assert_evenly_loaded(loads, nics):
    assert len(loads) == nics
    assert min(loads) > 0.5 * max(loads) > MIB / 8, loads


@both_versions
def test_groups_across_hosts_load_every_nic(efa_job, efa, version):
    splits = [f"split color={place} as=group only={place},{place + 4}" for place in range(4)]
    call = f"all_reduce count={MIB} comm=group"
    job, _ = efa_job([0] * 4 + [1] * 4, *splits, call, nics=16, version=version)
    job.assert_succeeds()
    for host in 0, 1:
        assert_evenly_loaded(efa.nic_bytes(host), 16)


def test_a_ring_leaves_a_host_through_every_ranks_nics(efa_job, efa):
    call = f"all_gather count={6 * 128 * 1024}"  # A segment for each of the six channels.
    job, _ = efa_job([0] * 6 + [1] * 6, call, nics=24, version="2", MUSTER_ALGO="ring")
    job.assert_succeeds()
    assert_evenly_loaded(efa.nic_bytes(0), 24)


@both_versions
def test_a_rank_that_is_alone_uses_all_32_nics(efa_job, efa, version):
    job, ranks = efa_job([0, 1], LARGE, nics=32, version=version)
    job.assert_succeeds()
    assert_evenly_loaded(efa.nic_bytes(0), 32)
    assert efa.counters(ranks[0].pid).peak_pinned_bytes <= 160 * MIB


def test_a_host_with_more_nics_than_its_peer_uses_them_all(new_job, efa):
    job = new_job(2)
    for host, nics in enumerate([8, 2]):
        job.start(host, "init", f"all_reduce count={4 * MIB}", env=efa.env(host, nics))
    job.assert_succeeds()
    assert_evenly_loaded(efa.nic_bytes(0), 8)


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_ranks_bound_to_sockets_in_turn_divide_their_sockets_nics(new_job, efa):
    job = new_job(8)
    for rank in range(8):
        steps = ("init", f"split color={rank % 4} as=g", f"all_reduce count={MIB} comm=g")
        env = efa.env(rank // 4, 16, "2", numa_nodes=2)
        job.start(rank, *steps, env=env, under=["taskset", "--cpu-list", rank % 2])
    job.assert_succeeds()
    for rank, first in enumerate([0, 8, 4, 12]):
        used = [n for n in range(16) if efa.counters(job.ranks[rank].pid, nic=n).bytes_read]
        assert used == list(range(first, first + 4)), rank


@pytest.mark.parametrize("algorithm", ["ring", "rdh", "mesh", "hier"])
def test_calls_longer_than_the_pipeline_over_shared_memory_and_efa(efa_job, algorithm):
    calls = [
        f"all_reduce count={15 * MIB + 3} dtype=bfloat16 in_place=1",
        f"reduce count={6 * MIB + 1} root=1",
        f"reduce_scatter count={5 * MIB + 1} in_place=1",
        f"broadcast count={6 * MIB + 1} root=2",
        f"all_to_all count={3 * MIB + 1} in_place=1",
    ]
    job, _ = efa_job([0, 0, 1], *calls, MUSTER_ALGO=algorithm, **UNRELIABLE)
    job.assert_succeeds(timeout=120)


@both_versions
def test_a_device_without_rdma_moves_the_same_data_as_packets(efa_job, efa, version):
    job, ranks = efa_job([0, 1], *CALLS, version=version, rdma=False, MUSTER_DEBUG="info")
    job.assert_succeeds()
    assert "RDMA off" in ranks[0].stderr
    assert efa.counters().rdma_reads == 0


def test_hosts_may_have_different_versions_of_libfabric(new_job, efa):
    job = new_job(2)
    for host, version in enumerate(VERSIONS):
        job.start(host, "init", *CALLS, env=efa.env(host, version=version, **UNRELIABLE))
    job.assert_succeeds()
    assert efa.counters(host=0).rdma_reads > 0 and efa.counters(host=1).rdma_reads > 0


def test_the_choice_of_algorithm_follows_the_devices_rate(efa_job):
    def choice(gigabits):
        call = "all_reduce count=8000"
        job, ranks = efa_job([0, 1, 2, 3], call, rate=gigabits * 125e6, nics=1, MUSTER_DEBUG="info")
        job.assert_succeeds()
        return next(line for line in ranks[0].stderr.splitlines() if "runs as" in line)

    # A slow link favours the fewest bytes, and a fast one the fewest rounds.
    assert "pipelined" in choice(1)
    assert "eager" in choice(400)


def caught_signals(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    mask = int(status.partition("SigCgt:")[2].split()[0], 16)
    return {number for number in signal.Signals if number < 32 and mask >> (number - 1) & 1}


@pytest.mark.unsanitized
@both_versions
def test_no_signal_handler_and_no_file_is_left_behind(efa_job, version):
    _, ranks = efa_job([0, 1], "sleep ms=0", "stdin", version=version)
    ranks[0].result("sleep")
    assert caught_signals(ranks[0].pid) == set()
    maps = Path(f"/proc/{ranks[0].pid}/maps").read_text().splitlines()
    assert [line for line in maps if " /dev/shm/" in line and "(deleted)" not in line] == []


@both_versions
def test_fork_does_not_abort_where_the_kernel_does_not_make_it_safe(efa_job, version):
    job, _ = efa_job([0, 1], *CALLS, "fork", *CALLS, version=version, fork_safe=False)
    job.assert_succeeds()


@both_versions
def test_many_sends_to_a_late_receiver_with_short_queues(efa_job, version):
    steps = ("sleep ms=300 only=1", "send peer=1 repeat=2000 only=0", "recv repeat=2000 only=1")
    job, _ = efa_job([0, 1], *steps, *CALLS, version=version, FI_EFA_RX_SIZE=16)
    job.assert_succeeds()


@both_versions
def test_the_job_outlasts_a_stopped_rank(efa_job, version):
    job, ranks = efa_job([0, 1], "raise signal=19 only=1", *CALLS[1:], version=version)
    ranks[1].result("init")
    time.sleep(1.5)
    ranks[1].signal(signal.SIGCONT)
    job.assert_succeeds()
