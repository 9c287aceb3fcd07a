"""The NCCL profiler plugin, with the real observer and `muster why`.

Tests that take `nccl` run on replay.py, or on real NCCL under ./dev gpu-check. Those that take
`replay` always run on replay.py.
"""

import shutil
import signal
import time

import pytest

from harness import PREFIX, wait_until
from harness.fixtures import staged
from harness.nccl import PLUGIN, QUIET_SECONDS, REAL, NcclJob

pytestmark = pytest.mark.unsanitized

KERNEL_CH = 64
WARM_UP = ["all_reduce", "broadcast", "all_to_all", "sync"]


@pytest.fixture(params=[None, KERNEL_CH], ids=["blind", "KernelCh"])
def mask(request):
    return request.param


@pytest.fixture(params=["real"] if REAL else [4, 5])
def nccl(request, mask):
    return NcclJob(request, request.param, mask)


@pytest.fixture(params=[4, 5])
def replay(request):
    """replay(mask) makes an NcclJob."""
    return lambda mask=None: NcclJob(request, request.param, mask)


def test_a_rank_that_does_not_arrive(nccl):
    nccl.start(3, lambda rank: [*WARM_UP, "pause" if rank == 1 else "all_reduce"])
    nccl.await_blame("straggler", "1", "all_reduce")


# Version 4 has no event before NCCL has connected the ranks.
@pytest.mark.parametrize("nccl", ["real" if REAL else 5], indirect=True)
def test_a_rank_that_misses_the_first_call_in_which_nccl_connects(nccl):
    nccl.start(3, lambda rank: ["pause" if rank == 2 else "all_reduce"])
    nccl.await_blame("straggler", "2")


@pytest.mark.parametrize(
    ("odd_call", "shown"),
    [
        # Each is the second call of its function, so NCCL gives both the same number.
        ("broadcast", "broadcast"),
        ("all_reduce count=999", "count=999"),
        ("all_reduce dtype=int32", "int32"),
    ],
)
def test_a_call_that_differs(nccl, odd_call, shown):
    nccl.start(3, lambda rank: [*WARM_UP, odd_call if rank == 0 else "all_reduce"])
    nccl.await_blame("collective_mismatch", "0", shown)


def test_waits_are_followed_across_communicators_in_the_jobs_ranks(nccl):
    # Rank 3 is the pair's rank 1, and the job's rank 1 only waits.
    steps = {2: ["all_reduce comm=pair", "sync", "all_reduce"], 3: ["pause"]}

    def script(rank):
        warm_up = [*WARM_UP, *["all_reduce comm=pair", "sync"] * (rank >= 2)]
        return ["split name=pair ranks=2,3", *warm_up, *steps.get(rank, ["all_reduce"])]

    nccl.start(4, script)
    nccl.await_blame("straggler", "3")


def test_waits_are_followed_along_a_pipeline(nccl):
    stages = [["pause"], ["recv peer=0", "sync", "send peer=2"], ["recv peer=1"]]
    nccl.start(3, lambda rank: [*WARM_UP, *stages[rank]])
    nccl.await_blame("straggler", "0")


def test_two_ranks_that_both_receive_first(nccl):
    def script(rank):
        exchange = [f"recv peer={3 - rank}", "sync", f"send peer={3 - rank}"]
        return [*WARM_UP, *(exchange if rank else []), "all_reduce"]

    nccl.start(3, script)
    nccl.await_blame("collective_mismatch", "1-2")


@pytest.mark.parametrize(
    ("sent", "cause"), [(signal.SIGKILL, "exited"), (signal.SIGSTOP, "stopped")]
)
def test_a_rank_that_dies_or_freezes(nccl, sent, cause):
    nccl.start(3, lambda rank: [*WARM_UP, "pause" if rank == 2 else "all_reduce"])
    nccl.await_pause(2)
    nccl.ranks[2].signal(sent)
    nccl.await_blame(cause, "2")


def test_a_correct_program_gets_no_finding_and_ends_as_finished(nccl):
    def script(rank):
        ring = [f"recv peer={(rank - 1) % 3}", f"send peer={(rank + 1) % 3}"]
        sizes = ["all_reduce count=10", "all_gather count=5000", "all_reduce count=90000"]
        return [
            f"split name=alone ranks={rank}",
            *WARM_UP,
            *["group_start", *sizes, "group_end"],
            *["group_start", *ring, "group_end"],
            "broadcast count=400 dtype=uint8" if rank == 1 else "broadcast count=100",
            *["all_reduce count=0", "all_reduce comm=alone"] * rank,
            *["all_to_all count=0", "all_to_all count=1"],
        ]

    nccl.start(3, script)
    nccl.await_pause()
    nccl.assert_quiet()
    nccl.finish()
    wait_until(lambda: nccl.report()["state"] == "finished", "the job to count as finished")
    assert nccl.report()["findings"] == []
    assert not any("muster:" in rank.stderr for rank in nccl.ranks)


def test_cuda_graphs_get_no_finding_and_hide_no_later_hang(nccl):
    graph = ["capture_start", "all_reduce count=8", "all_reduce count=16", "capture_end"]
    steps = [*WARM_UP, *graph, "all_reduce", *graph, *["replay"] * 3, "all_reduce", "sync", "pause"]
    nccl.start(3, lambda rank: [*steps, "pause" if rank == 1 else "all_reduce"], nodes=2)
    nccl.await_pause()
    nccl.assert_quiet()
    for rank in nccl.ranks:
        rank.stdin.write(b"\n")
    nccl.await_blame("straggler", "1")


def test_without_a_launcher_the_first_communicator_is_the_job(nccl):
    found_by_name = {"NCCL_PROFILER_PLUGIN": "muster", "LD_LIBRARY_PATH": PREFIX / "lib"}
    nccl.start(
        3,
        lambda rank: [*WARM_UP, "all_reduce" if rank else "pause"],
        launcher=False,
        **found_by_name,
    )
    nccl.await_blame("straggler", "0")


def test_a_small_send_does_not_wait_for_its_receive(replay):
    job = replay(KERNEL_CH)
    job.start(2, lambda rank: [*WARM_UP, *["send peer=1 count=8"] * (rank == 0)])
    job.await_pause()
    job.assert_quiet()


def test_lost_events_are_no_stall(replay):
    job = replay(KERNEL_CH)
    losses = ["lose what=stops", "all_reduce", "all_reduce", "lose what=all", "all_reduce"]
    job.start(2, lambda rank: [*WARM_UP, *losses])
    job.await_pause()
    job.assert_quiet()


def test_a_kernel_that_all_have_started_and_none_ends_blames_no_rank(replay):
    job = replay(KERNEL_CH)
    job.start(3, lambda rank: [*WARM_UP, "jam", "all_reduce"])
    job.await_blame("transport_stalled", "")


def test_a_slow_rank_shows_in_the_kernels_waits(replay):
    job = replay(KERNEL_CH)
    job.start(3, lambda rank: [f"sleep ms={140 if rank == 2 else 100}", "all_reduce", "sync"] * 500)
    job.await_blame("slow", "2")
    assert job.report()["state"] == "running"


def test_a_process_with_several_ranks_of_one_communicator_is_left_alone(replay):
    job = replay()
    job.start(2, lambda rank: ["twin"], ranks=[0], launcher=False)
    job.await_pause()
    time.sleep(QUIET_SECONDS)
    report = job.report()
    assert report["findings"] == [] and report["not_checked"], report
    assert job.ranks[0].stderr.count("several ranks of one NCCL communicator") == 1


def test_switched_off_the_plugin_is_silent_and_nothing_is_recorded(replay):
    job = replay(KERNEL_CH)
    job.start(2, lambda rank: WARM_UP, MUSTER_OBSERVE=0)
    job.await_pause()
    assert job.report()["state"] is None
    job.finish()
    assert [rank.stderr for rank in job.ranks] == ["", ""]


def test_without_its_observer_the_plugin_warns_once_and_the_job_runs(replay, tmp_path):
    for name in (PLUGIN, "lib/libmuster.so.0"):
        (tmp_path / "lib").mkdir(exist_ok=True)
        shutil.copy(PREFIX / name, tmp_path / name)
    job = replay()
    steps = ["split name=again ranks=0,1", *WARM_UP]
    job.start(2, lambda rank: steps, NCCL_PROFILER_PLUGIN=tmp_path / PLUGIN)
    job.finish()
    warnings = [rank.stderr.splitlines() for rank in job.ranks]
    assert all(len(lines) <= 1 for lines in warnings)
    assert "not observed" in str(warnings) and "cannot start" in str(warnings)


def test_a_mask_that_is_no_number_gets_a_warning(replay):
    job = replay("KernelCh")
    job.start(2, lambda rank: WARM_UP)
    job.finish()
    assert job.ranks[0].stderr.count("NCCL_PROFILE_EVENT_MASK is not a number") == 1


def test_the_plugin_exports_only_its_tables(run):
    symbols = run(["nm", "--dynamic", "--defined-only", "--just-symbols", staged(PLUGIN)]).stdout
    assert symbols.split() == ["ncclProfiler_v4", "ncclProfiler_v5"]


def test_the_plugin_looks_for_libmuster_only_beside_itself(run):
    assert "runpath: [$ORIGIN]\n" in run(["readelf", "--dynamic", staged(PLUGIN)]).stdout
