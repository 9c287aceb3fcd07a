"""`muster run` around one rank of another launcher's."""

import signal
import socket
import time

import pytest

from harness import PREFIX, Status, assert_blames, wait_until
from harness.daemons import why

WRAPPER = [PREFIX / "bin/muster", "run", "--"]
ROLL_CALL = [PREFIX / "bin/muster", "run", "--roll-call", "--"]


def test_is_transparent_to_a_job_that_works(new_job):
    job = new_job(3)
    ranks = job.start_all("init", "stdin", under=WRAPPER)
    for rank in ranks:
        rank.do("all_reduce")
    job.assert_succeeds()
    assert all(rank.result("all_reduce").ok for rank in ranks)


@pytest.mark.parametrize(
    ("step", "status", "how"),
    [("exit status=3", 3, "status 3"), ("raise signal=9", 137, "SIGKILL"), ("exit", 0, "status 0")],
)
def test_an_exit_before_init_fails_the_others(new_job, step, status, how):
    job = new_job(4)
    others = job.start_all("init", ranks=[0, 1, 3])
    job.await_joined(3)
    assert job.start(2, step, under=WRAPPER).wait() == status
    for rank in others:
        result = rank.result("init")
        assert result.status == Status.PEER_FAILED
        assert how in assert_blames(result, "exited", "2", confidence="observed")["detail"]


def test_tells_a_root_that_starts_later(new_job):
    job = new_job(2)
    job.start(1, "exit status=3", under=WRAPPER).wait_for_log("exited with status 3")
    assert_blames(job.start(0, "init").result("init"), "exited", "1")


def test_stands_in_for_a_rank_0_that_never_listened(new_job):
    job = new_job(3, MUSTER_TOKEN="secret")
    others = job.start_all("init", ranks=[1, 2])
    wrapper = job.start(0, "exit status=3", under=WRAPPER)
    for rank in others:
        assert "status 3" in assert_blames(rank.result("init"), "exited", "0")["detail"]
    assert wrapper.wait() == 3


def test_tells_a_daemons_root(new_job, musterd):
    job = new_job(2, root=musterd().root, MUSTER_JOB="train", MUSTER_TOKEN="secret")
    other = job.start(1, "init")
    job.await_joined(1)
    job.start(0, "exit status=3", under=WRAPPER)
    assert_blames(other.result("init"), "exited", "0")


def test_the_daemon_knows_a_rank_that_has_not_called_init(new_job, musterd, muster):
    job = new_job(2, MUSTER_DAEMON=musterd().socket, MUSTER_HOST_ID="n1", MUSTER_HOSTS="n1:2")
    job.start(0, "init")
    slow = job.start(1, "stdin", under=WRAPPER)
    job.await_joined(1)

    def blamed():
        report = muster("why", "--json", env=job.env).json
        return report["findings"][0]["cause"] == "not_joining" and report

    assert_blames(wait_until(blamed, "not_joining"), "not_joining", "1", hosts=["n1"])
    slow.do("init")
    job.assert_succeeds()


def test_forwards_signals(new_job):
    rank = new_job(2).start(1, "sleep ms=0", "stdin", under=WRAPPER)
    rank.result("sleep")
    rank.signal(signal.SIGTERM)
    assert rank.wait() == 143
    assert "rank 1 was killed by SIGTERM" in rank.stderr


def test_roll_call_holds_the_command_until_all_are_present(new_job):
    job = new_job(3)
    early = job.start_all("sleep ms=0", ranks=[0, 1], under=ROLL_CALL)
    job.await_joined(2)
    last_start = time.monotonic()
    job.start(2, "sleep ms=0", under=ROLL_CALL)
    job.assert_succeeds()
    assert all(rank.result("sleep").time > last_start for rank in early)


def test_roll_call_names_the_missing_and_runs_nothing(new_job):
    rank = new_job(2, MUSTER_CONNECT_TIMEOUT="1s").start(0, "sleep ms=0", under=ROLL_CALL)
    assert rank.wait() == 1
    assert "never_connected" in rank.stderr and "rank 1" in rank.stderr
    assert rank.stdout == ""


def test_the_command_can_use_muster_after_a_roll_call(new_job):
    job = new_job(4)
    job.start_all("init", "all_reduce", under=ROLL_CALL)
    job.assert_succeeds()


def test_a_death_inside_init_before_the_hello_fails_the_others(new_job, free_port):
    job = new_job(2)
    waiting = job.start(0, "init")
    job.await_joined(1)
    with socket.create_server(("127.0.0.1", port := free_port())):
        job.start(1, "init", env={"MUSTER_PORT_RANGE": port}, under=WRAPPER)
        assert_blames(waiting.result("init"), "exited", "1")


def test_local_ranks_are_checked_in_too(spawn, muster, musterd, rank_program):
    daemon = musterd()
    steps = ["sleep ms=100000 only=1", "init"]
    env = {"MUSTER_DAEMON": daemon.socket, "MUSTER_JOB": "local"}
    spawn(["muster", "run", "-n", 3, "--", rank_program, *steps], env=env)

    def findings():
        report = why(muster, daemon, "local")
        return report and report["joined"] == 2 and report["waiting"] == "0,2" and report

    assert_blames(wait_until(findings), "not_joining", "1", confidence="observed")
