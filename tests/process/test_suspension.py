"""A job that is suspended for longer than its timeouts, as by `scontrol suspend`, goes on."""

import signal
import time

import pytest

from harness import Status, assert_blames, wait_until
from harness.running import form, tell

TIMEOUT = 4
# With 5 s or less, a rank uses no relay.
DEADLINE = 6
ROOTS = ["embedded", "relayed", "hosted", "hosted and relayed"]


@pytest.fixture(params=ROOTS)
def job(request, new_job, musterd):
    env = {
        "MUSTER_EXEC_TIMEOUT": TIMEOUT,
        "MUSTER_CONNECT_TIMEOUT": DEADLINE,
        "MUSTER_JOB": "train",
    }
    daemon = None if request.param == "embedded" else musterd()
    if "relayed" in request.param:
        env["MUSTER_DAEMON"] = daemon.socket
    return new_job(3, root=daemon.root if "hosted" in request.param else None, **env)


def suspend(processes, seconds=DEADLINE + 4):
    for process in processes:
        process.signal(signal.SIGSTOP)
    time.sleep(seconds)
    for process in processes:
        process.signal(signal.SIGCONT)


def test_a_suspension_does_not_count_towards_a_calls_timeout(job):
    ranks = form(job)
    tell(ranks[1:], "all_reduce")
    time.sleep(0.5)
    suspend(ranks)
    time.sleep(1)
    ranks[0].do("all_reduce")
    job.assert_succeeds()


def test_a_suspension_does_not_count_towards_the_deadline_for_joining(job):
    last = job.start(2, "stdin")
    ranks = job.start_all("init", "barrier", ranks=[0, 1])
    job.await_joined(2)
    suspend([*ranks, last])
    time.sleep(0.5)
    last.do("init", "barrier")
    job.assert_succeeds()


@pytest.mark.parametrize(("seconds", "times"), [(1, 12), (2.2, 6)])
def test_short_suspensions_do_not_add_up_to_the_deadline(job, seconds, times):
    last = job.start(2, "stdin")
    ranks = job.start_all("init", "barrier", ranks=[0, 1])
    job.await_joined(2)
    for _ in range(times):
        suspend(ranks, seconds)
        time.sleep(0.1)
    last.do("init", "barrier")
    job.assert_succeeds()


def test_ranks_that_resume_later_than_the_others_keep_their_time(job):
    last = job.start(2, "stdin")
    late = job.start(1, "init", "barrier")
    early = job.start(0, "init", "barrier")
    job.await_joined(2)
    time.sleep(DEADLINE / 2)
    late.signal(signal.SIGSTOP)
    suspend([early], 2)
    time.sleep(DEADLINE / 2 + 0.5)
    late.signal(signal.SIGCONT)
    last.do("init", "barrier")
    job.assert_succeeds()


def test_a_root_that_resumes_later_than_another_rank_is_waited_for(new_job):
    job = new_job(3, MUSTER_CONNECT_TIMEOUT=DEADLINE)
    last = job.start(2, "stdin")
    stop_at = time.monotonic() + DEADLINE - 0.8
    holder, early = job.start_all("init", "barrier", ranks=[0, 1])
    job.await_joined(2)
    time.sleep(max(0, stop_at - time.monotonic()))
    holder.signal(signal.SIGSTOP)
    suspend([early], 2)
    last.do("init", "barrier")
    time.sleep(4.5)
    holder.signal(signal.SIGCONT)
    job.assert_succeeds()


def test_a_relay_that_dies_during_a_suspension_costs_its_rank_no_time(network, new_job, musterd):
    hosts = network.add_hosts(2)
    daemons = [musterd(host=host) for host in hosts]
    job = new_job(3, root=daemons[0].root, MUSTER_JOB="train", MUSTER_CONNECT_TIMEOUT=DEADLINE)
    last = job.start(2, "stdin", host=hosts[0])
    stop_at = time.monotonic() + DEADLINE - 1.4
    late, early = job.start_all("init", "barrier", ranks=[0, 1], hosts=hosts)
    job.await_joined(2, host=hosts[0])
    time.sleep(max(0, stop_at - time.monotonic()))
    for rank in late, early:
        rank.signal(signal.SIGSTOP)
    time.sleep(0.5)
    daemons[1].kill()
    time.sleep(1.2)
    early.signal(signal.SIGCONT)
    time.sleep(2)
    late.signal(signal.SIGCONT)
    last.do("init", "barrier")
    job.assert_succeeds()


def test_a_root_that_restarts_during_a_suspension_waits_for_ranks_to_resume(new_job, musterd):
    daemon = musterd()
    job = new_job(3, root=daemon.root, MUSTER_JOB="train", MUSTER_CONNECT_TIMEOUT=DEADLINE)
    last = job.start(2, "stdin")
    stop_at = time.monotonic() + DEADLINE - 1.5
    late, early = job.start_all("init", "barrier", ranks=[0, 1])
    job.await_joined(2)
    time.sleep(max(0, stop_at - time.monotonic()))
    for rank in late, early:
        rank.signal(signal.SIGSTOP)
    daemon.kill()
    musterd(like=daemon)
    time.sleep(1)
    early.signal(signal.SIGCONT)
    time.sleep(3.8)
    late.signal(signal.SIGCONT)
    last.do("init", "barrier")
    job.assert_succeeds()


def test_no_host_is_suspected_of_a_job_that_is_suspended_whole(network, new_job, musterd, muster):
    hosts = network.add_hosts(2)
    daemons = [musterd(host=host) for host in hosts]
    ranks = form(new_job(2, root=daemons[0].root, MUSTER_JOB="train"), hosts=hosts)
    for rank in ranks:
        rank.signal(signal.SIGSTOP)
    time.sleep(4)
    for host in hosts:
        report = muster("why", "train", "--json", host=host).json
        assert assert_blames(report, "silent", "0-1")["confidence"] == "unknown"
        said = muster("why", "train", "--suspect-hosts", host=host)
        assert said.stdout.strip() == ""


def test_why_says_that_a_suspended_root_does_not_answer(new_job, muster):
    for rank in form(new_job(2)):
        rank.signal(signal.SIGSTOP)
    assert "a root of yours on this host does not answer" in muster("why").stderr


@pytest.mark.parametrize(("frozen", "after_timeout"), [(0, 0.3), (0, 0.7), (1, 0.12), (1, 0.2)])
def test_a_rank_that_thaws_just_after_the_timeout_gets_no_other_named(
    new_job, frozen, after_timeout
):
    ranks = form(new_job(3, MUSTER_EXEC_TIMEOUT=3), "all_reduce")
    ranks[frozen].signal(signal.SIGSTOP)
    tell(ranks, "all_reduce", "sleep ms=500", "all_reduce")
    time.sleep(3 + after_timeout)
    ranks[frozen].signal(signal.SIGCONT)
    for rank in ranks:
        result = rank.result("all_reduce", 2)
        # The job goes on if the rank has thawed before the root had a cause.
        assert result.ok or {each["ranks"] for each in result.report["findings"]} == {str(frozen)}


def test_the_deadline_still_comes_after_a_suspension(job):
    ranks = job.start_all("init", ranks=[0, 1])
    job.await_joined(2)
    suspend(ranks)
    for rank in ranks:
        result = rank.result("init")
        assert result.status == Status.TIMEOUT
        assert [finding["ranks"] for finding in result.report["findings"]] == ["2"]


def test_a_root_that_was_stopped_alone_still_names_the_missing_rank(new_job, musterd):
    daemon = musterd()
    job = new_job(3, root=daemon.root, MUSTER_JOB="train", MUSTER_CONNECT_TIMEOUT=6)
    ranks = job.start_all("init", ranks=[0, 1])
    job.await_joined(2)
    suspend([daemon], 4)
    for rank in ranks:
        assert [finding["ranks"] for finding in rank.result("init").report["findings"]] == ["2"]


def test_a_timeout_still_comes_after_a_suspension(new_job):
    ranks = form(new_job(3, MUSTER_EXEC_TIMEOUT=TIMEOUT))
    # On a loaded machine, a rank may be stopped before it has started its own clock.
    start = time.monotonic()
    tell(ranks[1:], "all_reduce")
    time.sleep(0.5)
    suspend(ranks, 2)
    for rank in ranks[1:]:
        result = rank.result("all_reduce")
        assert time.monotonic() - start >= TIMEOUT + 1.5
        assert_blames(result, "straggler", "0")


def test_a_reset_of_a_suspended_ranks_connection_is_no_death(network, new_job, musterd):
    a, b = network.add_hosts(2)
    job = new_job(2, root=musterd(host=a).root, MUSTER_DAEMON="none")
    ranks = form(job, hosts=[a, b])
    ranks[1].signal(signal.SIGSTOP)
    # The waiting rank makes the root probe the other, whose host answers with a reset.
    b.drop("tcp sport 29700", verdict="reject with tcp reset")
    ranks[0].do("all_reduce")
    wait_until(lambda: b.ip not in a.sh("ss -Htn sport = :29700"), "the reset")
    time.sleep(3)
    b.stop_dropping()
    ranks[1].signal(signal.SIGCONT)
    ranks[1].do("all_reduce")
    job.assert_succeeds()
