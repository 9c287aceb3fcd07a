"""The library leaves its host process as it found it."""

import os
import re
import time
from pathlib import Path

import pytest

from harness import Status, assert_blames, wait_until
from harness.running import TRANSPORTS, form, tell

# glibc takes these two for itself once there is a second thread.
GLIBC_SIGNALS = 0b11 << 31


def signal_state(task):
    fields = re.findall(r"(Sig(?:Blk|Ign|Cgt)):\s+(\w+)", Path(f"{task}/status").read_text())
    return {name: int(mask, 16) & ~GLIBC_SIGNALS for name, mask in fields}


def descriptors(rank):
    return set(os.listdir(f"/proc/{rank.pid}/fd"))


def threads(rank):
    return set(os.listdir(f"/proc/{rank.pid}/task"))


@pytest.mark.unsanitized
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_signals_descriptors_and_idle_time(new_job, transport):
    job = new_job(3, **TRANSPORTS[transport])
    ranks = job.start_all("sleep ms=0", "stdin")
    host = ranks[0]
    host.result("sleep")
    signals, inherited = signal_state(f"/proc/{host.pid}"), descriptors(host)
    tell(ranks, "init", "all_to_all")
    assert all(rank.result("all_to_all").ok for rank in ranks)

    assert signal_state(f"/proc/{host.pid}") == signals
    for thread in threads(host) - {str(host.pid)}:
        blocked = signal_state(f"/proc/{host.pid}/task/{thread}")["SigBlk"]
        assert blocked & 0b10, "a thread of the library could be handed SIGINT"
    for descriptor in descriptors(host) - inherited:
        info = Path(f"/proc/{host.pid}/fdinfo/{descriptor}").read_text()
        target = os.readlink(f"/proc/{host.pid}/fd/{descriptor}")
        closes = int(re.search(r"flags:\s+(\d+)", info)[1], 8) & os.O_CLOEXEC
        # libfabric's tcp provider opens its own descriptors without the flag.
        assert closes or transport == "ofi", target
    before = host.cpu_seconds()
    time.sleep(1)
    assert host.cpu_seconds() - before < 0.1
    job.assert_succeeds()


@pytest.mark.unsanitized
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_many_communicators_leave_nothing_behind(new_job, transport):
    ranks = new_job(2, **TRANSPORTS[transport]).start_all("sleep ms=0", "stdin")
    cycle = ["init", "split color=0 as=twin", "all_reduce comm=twin", "destroy"]
    cycle += ["abort comm=twin only=1", "barrier comm=twin", "destroy comm=twin"]

    def after(cycles, index):
        tell(ranks, *cycle * cycles, "sleep ms=200")
        for rank in ranks:
            rank.result("sleep", index)
        return usage()

    def usage():
        return [(len(descriptors(rank)), len(threads(rank))) for rank in ranks]

    warm = after(1, 1)
    after(20, 2)
    wait_until(lambda: all(map(tuple.__le__, usage(), warm)), f"usage to return to {warm}")
    for rank in ranks:
        assert [r.status for r in rank.results if r.step == "barrier"] == [Status.ABORTED] * 21


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_forked_child_that_exits_does_not_speak_for_its_parent(new_job, transport):
    job = new_job(3, **TRANSPORTS[transport])
    form(job, "all_reduce", "fork", "all_reduce repeat=3")
    job.assert_succeeds()


def test_neither_grpc_nor_libfabric_is_loaded_unasked(new_job):
    rank, _ = form(new_job(2), "all_reduce")
    maps = Path(f"/proc/{rank.pid}/maps").read_text()
    assert "libmuster" in maps
    assert "libgrpc" not in maps and "libfabric" not in maps


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("number", "threads", "cause"),
    [(0, 0, "local_error"), (0, 1, "local_error"), (1, 1, "root_unreachable")],
)
def test_init_fails_when_a_thread_cannot_start(
    new_job, run, free_port, tmp_path, number, threads, cause
):
    """The threads are rank 0's root, the control thread, and one that looks up the root's name."""
    source, limit = Path(__file__).with_name("thread_limit.c"), tmp_path / "limit.so"
    assert run(["cc", "-shared", "-fPIC", source, "-o", limit]).returncode == 0
    job = new_job(2, root=f"localhost:{free_port()}", MUSTER_CONNECT_TIMEOUT="2s")
    rank = job.start(number, "init", env={"LD_PRELOAD": limit, "MUSTERTEST_THREADS": threads})
    assert "cannot start" in assert_blames(rank.result("init"), cause, [number])["detail"]


def test_ranks_count_only_the_cores_to_which_they_are_confined(new_job):
    job = new_job(3, MUSTER_DEBUG="info")
    for rank in form(job, under=["taskset", "-c", min(os.sched_getaffinity(0))]):
        assert "cores for the ranks of this host: 1\n" in rank.stderr
