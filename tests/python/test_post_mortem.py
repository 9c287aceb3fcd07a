"""The morning after a PyTorch job on Gloo, under the real torchrun and without any daemon."""

import json
import signal

import pytest

from harness import PREFIX, assert_blames, wait_until
from harness.observed import SCRIPTS, SLOW, named_lines

MUSTER = PREFIX / "bin/muster"


@pytest.fixture
def torchrun(spawn, python, package, free_port, tmp_path):
    """torchrun(*command, env=) runs three ranks of the command, each under `muster run`."""

    def start(*command, env=None):
        flags = ["--nproc-per-node=3", f"--master-port={free_port()}", "--no-python"]
        launcher = [python, "-m", "torch.distributed.run", *flags]
        variables = package | {"GO": tmp_path / "go"} | (env or {})
        return spawn([*launcher, MUSTER, "run", "--", *command], env=variables)

    return start


@pytest.fixture
def report(muster):
    """report(condition, command="why") waits for an answer that meets the condition."""

    def ask(condition, command="why"):
        def answer():
            said = muster(command, "--json").json
            return "error" not in said and condition(said) and said

        return wait_until(answer, "a report", SLOW)

    return ask


def test_a_rank_that_exits_is_named_and_not_those_that_torchrun_ends(torchrun, muster):
    assert torchrun("sh", "-c", "[ $RANK = 1 ] && exit 7; exec sleep 60").wait(SLOW) != 0
    said = muster("why", "--json").json
    assert "exited with status 7" in assert_blames(said, "exited", "1")["detail"]
    cancel = said["findings"][1]
    assert (cancel["cause"], cancel["ranks"], cancel["consequence"]) == ("cancelled", "0,2", True)


def test_a_stuck_job_that_is_cancelled_keeps_its_straggler(torchrun, python, report):
    launcher = torchrun(python, SCRIPTS / "faults.py", "slow_save")
    report(lambda jobs: [job["state"] for job in jobs["jobs"]] == ["stuck"], "jobs")
    launcher.wait_for_log("muster: stuck for ")
    launcher.signal(signal.SIGTERM)
    launcher.wait(SLOW)
    said = report(lambda said: said["state"] == "failed" and len(said["endings"]) == 3)
    assert named_lines("faults.py", "slow_save")[0] in json.dumps(
        assert_blames(said, "straggler", "0")
    )
    cancel = said["findings"][1]
    assert cancel["detail"].startswith("ended by SIGTERM after waiting "), said
    assert cancel["detail"].endswith(" for rank 0")
    assert (said["joined"], said["program"]) == (3, "faults.py")
    assert len(report(lambda jobs: True, "jobs")["jobs"]) == 1
    assert launcher.stderr.count("stuck for ") == 1


@pytest.mark.parametrize(
    ("fault", "observe", "rank", "text", "hosts_fault"),
    [
        (
            "raises",
            1,
            "1",
            f"ValueError: bad batch 3, at {named_lines('faults.py', 'raises')[0]}",
            False,
        ),
        ("killed", 1, "2", "was killed by SIGKILL", True),
        ("killed", 0, "2", "was killed by SIGKILL", True),
        ("aborts", 1, "2", "was killed by SIGABRT", True),
    ],
)
def test_a_death_has_its_signal_or_its_exception(
    torchrun, python, report, muster, fault, observe, rank, text, hosts_fault
):
    env = {"MUSTER_OBSERVE": observe, "MUSTER_HOST_ID": "n1"}
    assert torchrun(python, SCRIPTS / "faults.py", fault, env=env).wait(SLOW) != 0
    said = report(lambda said: said["state"] == "failed")
    assert text in json.dumps(assert_blames(said, "exited", rank))
    assert muster("why", "--suspect-hosts").stdout == ("n1\n" if hosts_fault else "")


def test_abort_ends_a_hung_job_and_says_who_gave_it(torchrun, python, report, muster):
    launcher = torchrun(python, SCRIPTS / "faults.py", "slow_save")
    report(lambda said: said["state"] == "stuck" and said["findings"][0]["cause"] == "straggler")
    assert muster("abort", env={"USER": "bo", "MUSTER_HOST_ID": "login"}).returncode == 0
    assert launcher.wait(SLOW) != 0
    said = report(lambda said: said["state"] == "failed")
    assert_blames(said, "straggler", "0")
    assert "aborted by bo on login" in [event["text"] for event in said["timeline"]]


def test_a_job_with_a_rendezvous_of_its_own_runs_and_finishes_for_the_daemon_too(
    spawn, python, package, musterd, muster, free_port, tmp_path
):
    daemon = musterd()
    code = f"""
import os, torch.distributed as dist
rank = int(os.environ["RANK"])
method = "tcp://127.0.0.1:{free_port()}"
dist.init_process_group("gloo", init_method=method, rank=rank, world_size=2)
dist.barrier()
input() if rank == 0 else None
"""
    env = {"MUSTER_DAEMON": daemon.socket}
    job = spawn([MUSTER, "run", "-n", "2", "--", python, "-c", code], env=package | env)
    views = [env, env | {"XDG_STATE_HOME": tmp_path / "elsewhere"}]

    def states():
        return [
            [each["state"] for each in muster("jobs", "--json", env=v).json["jobs"]] for v in views
        ]

    wait_until(lambda: states() == [["running"]] * 2, "the job to run", SLOW)
    assert [muster("why", env=view).returncode for view in views] == [0, 0]
    job.stdin.write(b"\n")
    assert job.wait(SLOW) == 0
    wait_until(lambda: states() == [["finished"]] * 2, "the job to finish")
