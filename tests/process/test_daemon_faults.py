"""Whatever happens to a musterd, a job that would run without it runs, and no value is reset."""

import contextlib
import resource
import signal
import socket
import tempfile
import time
from pathlib import Path

import pytest

from harness import Status, assert_blames, wait_until
from harness.daemons import await_report, hosted, why
from harness.fixtures import staged
from harness.running import form, tell

FAULTS = ["kill", "terminate", "freeze", "restart", "exhaust"]


def open_descriptors(process):
    return len(list(Path(f"/proc/{process.pid}/fd").iterdir()))


def allow_descriptors(process, count):
    _, hard = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (count, hard))


def inflict(fault, daemon, musterd):
    if fault == "exhaust":
        allow_descriptors(daemon, 3)
    elif fault == "freeze":
        daemon.signal(signal.SIGSTOP)
    else:
        daemon.signal(signal.SIGTERM if fault == "terminate" else signal.SIGKILL)
        daemon.wait()
    return musterd(like=daemon) if fault == "restart" else daemon


def values(ranks, step, index=0):
    results = [rank.result(step, index) for rank in ranks]
    assert all(result.ok for result in results), results
    return [result.value for result in results]


@pytest.mark.parametrize("phase", ["starting", "joining", "running", "leaving"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_job_outlives_its_relay(musterd, new_job, fault, phase):
    daemon = musterd()
    job = new_job(3, MUSTER_DAEMON=daemon.socket, MUSTER_TOKEN="secret")

    def reach(now):
        if now == phase:
            inflict(fault, daemon, musterd)

    reach("starting")
    ranks = job.start_all("init", "stdin", ranks=[0, 1])
    job.await_joined(2)
    reach("joining")
    ranks.append(job.start(2, "init", "stdin"))
    assert all(rank.result("init").ok for rank in ranks)
    reach("running")
    tell(ranks, "split color=0 as=child", "all_reduce comm=child", "store_add key=ticket")
    assert sorted(values(ranks, "store_add")) == ["1", "2", "3"]
    reach("leaving")
    job.assert_succeeds()


def test_a_job_that_fails_behind_a_frozen_relay_is_not_called_finished(
    musterd, new_job, muster, tmp_path
):
    daemon = musterd()
    env = {"MUSTER_DAEMON": daemon.socket, "XDG_STATE_HOME": tmp_path}
    ranks = form(new_job(3, MUSTER_JOB="train", **env))
    daemon.signal(signal.SIGSTOP)
    ranks[2].kill()
    tell(ranks[:2], "all_reduce")
    for rank in ranks[:2]:
        assert_blames(rank.result("all_reduce"), "exited", "2")
        rank.stdin.close()
        assert rank.wait() > 0
    report = muster("why", "train", "--json", env=env).json
    assert report["state"] == "failed"
    assert_blames(report, "exited", "2")


def test_a_daemon_with_a_full_backlog_delays_no_rank(new_job):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as sockets:
        listener, caller = (sockets.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
        listener.bind(f"{folder}/socket")
        listener.listen(0)
        caller.connect(f"{folder}/socket")
        job = new_job(3, MUSTER_DAEMON=f"{folder}/socket")
        job.start_all("init", "all_reduce", "store_add key=ticket")
        job.assert_succeeds()


@pytest.mark.parametrize("fault", ["restart", "freeze"])
def test_the_store_outlives_a_relay(musterd, new_job, fault):
    """Rank 1 waits for a key, and ranks 2 and 3 count, while their relay fails."""
    daemon = musterd()
    job = new_job(4, MUSTER_DAEMON=daemon.socket, MUSTER_EXEC_TIMEOUT="3s", MUSTER_DEBUG="info")
    # One at a time, since a rank goes direct if a loaded machine makes the daemon slow.
    for rank in range(4):
        job.start(rank, "init", "stdin").wait_for_log("waiting for peers")
    setter, waiter, *counters = job.ranks.values()
    waiter.do("store_get key=late timeout_ms=40000")
    tell(counters, "store_add key=n repeat=5000")
    setter.do("store_get key=n timeout_ms=40000")
    setter.result("store_get")
    inflict(fault, daemon, musterd)
    assert max(map(int, values(counters, "store_add"))) == 10000
    setter.do("store_set key=late value=here")
    assert values([waiter], "store_get") == ["here"]
    job.assert_succeeds()


def test_a_restarted_root_refuses_lost_keys_and_serves_the_others(musterd, new_job):
    daemon = musterd()
    job = hosted(new_job, daemon, "train", 3)
    ranks = form(job, "store_add key=n only=0", "store_compare_set key=leader value=0 only=0")
    ranks[2].do("store_get key=late timeout_ms=40000")
    inflict("restart", daemon, musterd)
    ranks[1].do("store_add key=n", "store_compare_set key=leader value=1", "store_get key=n")
    for step in "store_add", "store_compare_set", "store_get":
        result = ranks[1].result(step)
        assert result.status == Status.PEER_FAILED
        assert "the root has restarted" in result.error
    ranks[1].do("store_set key=late value=here", "store_add key=new", "store_set key=n value=7")
    ranks[1].do("store_add key=n")
    assert values([ranks[2]], "store_get") == ["here"]
    assert [values([ranks[1]], "store_add", index) for index in (1, 2)] == [["1"], ["8"]]
    tell(ranks, "all_reduce")
    assert all(rank.result("all_reduce").ok for rank in ranks)


@pytest.mark.parametrize("absence", ["left", "stopped"])
def test_a_wait_for_a_new_key_outlives_a_restart_that_a_rank_misses(musterd, new_job, absence):
    daemon = musterd()
    setter, waiter, absent = form(hosted(new_job, daemon, "train", 3))
    waiter.do("store_get key=late timeout_ms=60000")
    if absence == "left":
        absent.assert_succeeds()
    else:
        absent.signal(signal.SIGSTOP)
    inflict("restart", daemon, musterd)
    setter.do("store_get key=other")
    assert setter.result("store_get").status == Status.PEER_FAILED
    setter.do("sleep ms=1500", "store_set key=late value=here")
    assert values([waiter], "store_get") == ["here"]


def test_a_look_at_a_frozen_root_does_not_find_the_key_unset(musterd, new_job):
    daemon = musterd()
    [rank] = form(hosted(new_job, daemon, "train", 1), "store_set key=a value=1")
    daemon.signal(signal.SIGSTOP)
    rank.do("store_get key=a")
    assert rank.result("store_get").status == Status.PEER_FAILED


@pytest.mark.parametrize("downtime", [0, 6])
def test_why_is_right_at_once_after_a_restart(musterd, muster, new_job, downtime):
    daemon = musterd()
    ranks = form(hosted(new_job, daemon, "train", 4))
    tell(ranks[:3], "all_reduce")
    await_report(muster, daemon, "train", state="stuck")
    daemon.kill()
    time.sleep(downtime)  # The ranks' tries thin out to one a second.
    report = why(muster, musterd(like=daemon), "train")
    assert report["state"] == "stuck"
    assert_blames(report, "straggler", "3")


@pytest.mark.parametrize("spare", [0, 1, 2, 3, 8, 24])
def test_ranks_go_past_a_relay_that_is_short_of_descriptors(musterd, new_job, spare):
    daemon = musterd()
    allow_descriptors(daemon, open_descriptors(daemon) + spare)
    job = new_job(12, MUSTER_DAEMON=daemon.socket)
    job.start_all("init", "all_reduce")
    job.assert_succeeds()


def test_check_ins_leave_a_hosted_root_its_descriptors(musterd, new_job):
    """A rank that is watched and relayed takes three, and there are only two for each."""
    daemon = musterd()
    allow_descriptors(daemon, open_descriptors(daemon) + 2 * 28)
    job = hosted(new_job, daemon, "train", 28)
    job.start_all("init", "all_reduce")
    job.assert_succeeds()


def test_a_daemon_that_has_turned_a_rank_away_does_not_call_it_unstarted(musterd, muster, new_job):
    daemon = musterd("--host-id", "n1")
    job = new_job(2, MUSTER_DAEMON=daemon.socket, MUSTER_HOST_ID="n1", MUSTER_HOSTS="n1:2")

    def report_with(cause):
        report = why(muster, daemon)
        causes = [finding["cause"] for finding in report["findings"]] if report else []
        return report if cause in causes else None

    job.start(0, "init")
    wait_until(lambda: report_with("not_started"), "the daemon's word on rank 1")
    allow_descriptors(daemon, open_descriptors(daemon) + 12)
    job.start(1, "stdin", under=[staged("bin/muster"), "run", "--"])
    daemon.wait_for_log("does not watch every rank")
    assert_blames(wait_until(lambda: report_with("never_connected")), "never_connected", "1")


def test_a_root_that_is_too_small_for_the_job_says_so_to_every_rank(musterd, new_job):
    daemon = musterd()
    allow_descriptors(daemon, open_descriptors(daemon) + 16)
    job = hosted(new_job, daemon, "train", 28, MUSTER_CONNECT_TIMEOUT="10s")
    for rank in job.start_all("init"):
        assert "descriptors" in assert_blames(rank.result("init"), "resource_limit", "")["detail"]


def test_a_root_that_other_jobs_have_filled_blames_no_rank(musterd, muster, new_job):
    daemon = musterd()
    job = new_job(2, root=daemon.root, MUSTER_JOB="train", MUSTER_CONNECT_TIMEOUT="15s")
    first = job.start(0, "init")
    await_report(muster, daemon, "train", joined=1)
    others = form(new_job(24, root=daemon.root, MUSTER_JOB="other"))
    allow_descriptors(daemon, open_descriptors(daemon) + 6)
    second = job.start(1, "init", env={"MUSTER_CONNECT_TIMEOUT": "4s"})
    assert_blames(second.result("init"), "resource_limit", "")
    assert_blames(why(muster, daemon, "train"), "resource_limit", "")

    job.start(1, "init")
    for rank in others:
        rank.stdin.close()
    assert first.result("init").ok
    job.assert_succeeds()


def test_a_hosted_join_waits_for_a_frozen_daemon(musterd, muster, new_job):
    daemon = musterd()
    job = hosted(new_job, daemon, "train", 2)
    job.start(0, "init", "all_reduce")
    await_report(muster, daemon, "train", joined=1)
    daemon.signal(signal.SIGSTOP)
    late = job.start(1, "init", "all_reduce", env={"MUSTER_DEBUG": "info"})
    wait_until(lambda: "no answer came" in late.stderr, "rank 1 to find the root frozen")
    daemon.signal(signal.SIGCONT)
    job.assert_succeeds()
