"""The observer with real processes, on one host and on simulated ones, without PyTorch."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness import PREFIX, assert_blames, wait_until
from harness.observers import observers_of

PROGRAM = [sys.executable, Path(__file__).with_name("observed_rank.py")]
LIBRARY = PREFIX / "lib/libmuster.so"

pytestmark = pytest.mark.unsanitized  # The ranks load the library into Python.


def tell(ranks, *steps):
    for rank in ranks:
        done = rank.stdout.count("ok") + len(steps)
        rank.stdin.write("".join(f"{step}\n" for step in steps).encode())
        wait_until(lambda rank=rank, done=done: rank.stdout.count("ok") == done, steps)


@pytest.fixture
def start(spawn, free_port):
    """start(hosts, **env) starts a rank on each host, or on loopback for None, and makes a call."""
    port = free_port()

    def job(hosts=(None, None, None), address="127.0.0.1", **env):
        command = [*PROGRAM, LIBRARY, f"{hosts[0].ip if hosts[0] else address}:{port}"]
        ranks = [
            spawn(command, host=host, env={"RANK": rank, "WORLD_SIZE": len(hosts)} | env)
            for rank, host in enumerate(hosts)
        ]
        wait_until(lambda: all(rank.stdout for rank in ranks), "the ranks to start")
        tell(ranks, "enter", "done")
        return ranks

    return job


@pytest.fixture
def why(muster):
    """why(state, host=) waits for a report with that state, and with `text` in it."""

    def ask(state, text="", **options):
        def answer():
            asked = muster("why", "--json", **options)
            return asked.json.get("state") == state and text in asked.stdout and asked.json

        return wait_until(answer, f"the state {state}")

    return ask


def test_a_straggler_is_named_with_no_setting_and_the_job_then_finishes(
    start, why, muster, tmp_path
):
    ranks = start()
    tell([ranks[0], ranks[2]], "enter")
    finding = assert_blames(why("stuck"), "straggler", [1])
    assert "toy.py:7 in step" in str(finding["evidence"])
    assert muster("why").returncode == 1
    assert [job["state"] for job in muster("jobs", "--json").json["jobs"]] == ["stuck"]
    rows = muster("ranks", "--json").json["ranks"]
    assert [row["state"] for row in rows] == ["waiting", "running", "waiting"]
    assert [row["pid"] for row in rows] == [rank.pid for rank in ranks]
    assert [stack["ranks"] for stack in muster("stacks", "--json").json["stacks"]] == ["1", "0,2"]

    tell([ranks[1]], "enter")
    tell(ranks, "done")
    assert why("running")["findings"] == []
    for rank in ranks:
        rank.stdin.close()
        assert (rank.wait(), rank.stderr) == (0, "")
    wait_until(lambda: not observers_of(tmp_path), "the observer to end")
    assert why("finished")["findings"] == []


@pytest.mark.parametrize(
    ("end", "how"),
    [
        (lambda rank: rank.kill(), "was killed by SIGKILL"),
        (lambda rank: rank.stdin.write(b"exit 7\n"), "exited with status 7"),
        (
            lambda rank: tell([rank], "end ValueError: bad \x1b batch"),
            r"ValueError: bad \x1b batch",
        ),
    ],
    ids=["signal", "status", "error"],
)
def test_the_first_rank_to_end_is_named_also_when_it_is_rank_0(start, why, muster, end, how):
    ranks = start()
    tell(ranks[1:], "enter")
    end(ranks[0])
    assert_blames(why("failed"), "exited", [0])
    wait_until(lambda: how in "".join(rank.stderr for rank in ranks), "the report on stderr")
    for rank in ranks:
        rank.signal(signal.SIGTERM)
    wait_until(lambda: "stored this report" in muster("why").stderr, "the stored report")
    assert_blames(why("failed"), "exited", [0])


def test_a_mismatch_that_hangs_nothing_is_printed_and_stored(start, why):
    ranks = start()
    tell(ranks[:2], "enter", "done")
    tell(ranks[2:], "enter max", "done")
    for rank in ranks:
        rank.stdin.close()
        assert rank.wait() == 0
    assert_blames(why("finished"), "collective_mismatch", [2])
    call = "all_reduce(count=8, float32, max)"
    wait_until(lambda: any(call in rank.stderr for rank in ranks), "the report on stderr")


def test_abort_ends_the_processes_also_a_stopped_one(start, why, muster):
    ranks = start()
    ranks[1].signal(signal.SIGSTOP)
    tell([ranks[0], ranks[2]], "enter")
    assert_blames(why("stuck"), "stopped", [1])
    assert muster("abort", "--reason", "enough").returncode == 0
    assert [rank.wait() for rank in ranks] == [-signal.SIGKILL] * 3
    assert_blames(why("failed", "enough"), "stopped", [1])


def test_the_hang_timeout_ends_a_stuck_job_and_keeps_its_cause(start, why):
    ranks = start(MUSTER_HANG_TIMEOUT="3s")
    tell(ranks[:2], "enter")
    assert [rank.wait() for rank in ranks] == [-signal.SIGKILL] * 3
    assert_blames(why("failed", "MUSTER_HANG_TIMEOUT"), "straggler", [2])


def test_ranks_warn_once_and_go_on_when_their_observer_is_killed(start, why, tmp_path):
    ranks = start()
    why("running")
    (observer,) = observers_of(tmp_path)
    os.kill(observer, signal.SIGKILL)
    wait_until(lambda: tell(ranks, "enter", "done") or all(rank.stderr for rank in ranks))
    tell(ranks, "enter", "done")
    for rank in ranks:
        rank.stdin.close()
        assert rank.wait() == 0
        assert rank.stderr.count("\n") == rank.stderr.count("goes on unobserved") == 1


def test_a_job_runs_without_an_observer_that_is_off(start, tmp_path):
    ranks = start(MUSTER_OBSERVE=0)
    assert (observers_of(tmp_path), ranks[0].stderr) == ([], "")


def test_a_bad_hang_timeout_is_a_warning_and_the_job_is_still_observed(start, why):
    ranks = start(MUSTER_HANG_TIMEOUT="soon")
    assert "MUSTER_HANG_TIMEOUT is ignored" in ranks[0].stderr
    assert why("running")["findings"] == []


def test_a_bare_abort_ends_the_survivors_of_a_job_that_has_failed(start, why, muster):
    ranks = start()
    ranks[1].kill()
    assert_blames(why("failed"), "exited", [1])
    assert muster("abort").returncode == 0
    assert [rank.wait() for rank in ranks] == [-signal.SIGKILL] * 3


def test_any_host_answers_for_the_whole_job_and_can_end_it(start, why, muster, network):
    n1, n2, n3 = network.add_hosts(3)
    ranks = start([n1, n1, n2, n3])
    tell([ranks[0], ranks[1], ranks[3]], "enter")
    for host in (n1, n2, n3):
        assert_blames(why("stuck", "straggler", host=host), "straggler", [2], hosts=["n2"])
    root = why("stuck", host=n1)["root"]
    assert muster("why", "--root", root, host=n2).returncode == 1
    assert "token" in muster("abort", "--root", root, host=n2).stderr
    assert ranks[0].returncode is None
    assert muster("abort", host=n3).returncode == 0
    assert [rank.wait() for rank in ranks] == [-signal.SIGKILL] * 4


def test_a_host_that_cannot_reach_the_root_is_not_checked_and_not_blamed(start, why, network):
    n1, n2 = network.add_hosts(2)
    n1.drop("tcp dport 32000-32767")
    ranks = start([n1, n2])
    tell(ranks[:1], "enter")
    report = why("stuck", "rank 1: no observer has reported", host=n1)
    assert report["findings"] == []
    assert why("running", "other hosts", host=n2)["findings"] == []
    ranks[1].wait_for_log("the job goes on")
    n1.stop_dropping()
    assert_blames(why("stuck", "straggler", host=n2), "straggler", [1], hosts=["n2"])
    assert ranks[1].stderr.count("\n") == 1


def observer_on(host, folder):
    network = os.readlink(f"/proc/{host.pid}/ns/net")
    (pid,) = [p for p in observers_of(folder) if os.readlink(f"/proc/{p}/ns/net") == network]
    return pid


@pytest.fixture
def four_hosts(start, why, network):
    """Gives the hosts, a rank on each, and a report, once the root has named its heirs."""
    hosts = network.add_hosts(4)
    ranks = start(hosts)
    why("running", '"joined":4', host=hosts[3])
    # The root names its heirs well within the time that a wait needs to count.
    tell(ranks[:3], "enter")
    why("stuck", "straggler", host=hosts[3])
    tell(ranks[3:], "enter")
    tell(ranks, "done")
    return hosts, ranks, why("running", host=hosts[3])


def test_the_next_observer_takes_over_from_one_that_is_killed(four_hosts, why, muster, tmp_path):
    hosts, ranks, before = four_hosts
    os.kill(observer_on(hosts[0], tmp_path), signal.SIGKILL)
    ranks[1].wait_for_log("stands in for it")
    tell([ranks[0], ranks[1], ranks[3]], "enter")
    for host in hosts[1:]:
        report = why("stuck", "straggler", host=host)
        assert_blames(report, "straggler", [2], hosts=["n3"], confidence="observed")
        assert (report["run"], report["lost_root"]) == (before["run"], before["root"])
        assert report["root"].startswith(hosts[1].ip)
        assert "rank 0: the observer there has ended" in str(report["not_checked"])
    assert [job["state"] for job in muster("jobs", "--json", host=hosts[1]).json["jobs"]] == [
        "stuck"
    ]
    assert muster("abort", host=hosts[3]).returncode == 0
    assert [rank.wait() for rank in ranks[1:]] == [-signal.SIGKILL] * 3


def test_the_second_heir_takes_over_if_the_first_is_lost_too(four_hosts, why, tmp_path):
    hosts, ranks, _ = four_hosts
    # Both are looked up first, because observer_on cannot read the network of a dying observer.
    for pid in [observer_on(host, tmp_path) for host in hosts[:2]]:
        os.kill(pid, signal.SIGKILL)
    tell(ranks[:3], "enter")
    report = why("stuck", "straggler", host=hosts[3])
    assert_blames(report, "straggler", [3], hosts=["n4"])
    assert report["root"].startswith(hosts[2].ip)


def test_a_deputy_names_the_first_host_when_that_falls_silent_and_then_gives_way(four_hosts, why):
    hosts, ranks, before = four_hosts
    hosts[0].drop("iifname eth0")
    tell(ranks[1:], "enter")
    report = why("stuck", '"cause":"silent"', host=hosts[3])
    assert_blames(report, "silent", [0], hosts=["n1"], confidence="likely")
    hosts[0].stop_dropping()
    for host in hosts[1:]:
        report = why("stuck", '"cause":"straggler"', host=host)
        assert_blames(report, "straggler", [0], hosts=["n1"])
        assert (report["root"], report["lost_root"]) == (before["root"], "")


@pytest.mark.parametrize("cut", [0, 1], ids=["root", "heir"])
def test_an_observer_that_is_itself_cut_off_names_nobody_with_confidence(four_hosts, why, cut):
    hosts, ranks, _ = four_hosts
    hosts[cut].drop("iifname eth0")
    tell([ranks[cut]], "enter")
    report = why("stuck", '"cause":"silent"', host=hosts[cut])
    assert {finding["confidence"] for finding in report["findings"]} == {"unknown"}


def test_a_rank_that_only_lost_its_connection_is_not_named_for_one_out_of_sight(
    four_hosts, why, tmp_path
):
    hosts, ranks, _ = four_hosts
    os.kill(observer_on(hosts[3], tmp_path), signal.SIGKILL)
    ranks[3].kill()
    tell(ranks[2:3], "end RuntimeError: Connection reset by peer")
    assert_blames(why("failed", host=hosts[0]), "exited", [3], confidence="unknown")


def test_muster_run_observes_its_ranks_and_exits_as_the_first_cause_did(muster, free_port):
    steps = "case $RANK in 1) echo exit 7;; *) echo enter; sleep 30;; esac"
    rank = [*PROGRAM, LIBRARY, f"127.0.0.1:{free_port()}"]
    script = f'[ "$MUSTER_OBSERVE" = 1 ] && ({steps}) | "$@"'
    job = muster("run", "-n", "3", "--", "sh", "-c", script, "sh", *rank)
    assert job.returncode == 7
    assert job.stderr.count("FAILED") == 1
    assert_blames(muster("why", "--json").json, "exited", [1])


def test_ranks_that_exit_as_a_signal_handler_does_were_cancelled(start, why):
    ranks = start()
    for rank in ranks:
        rank.stdin.write(b"exit 143\n")
        assert rank.wait() == 143
    assert_blames(why("failed", '"cause":"cancelled"'), "cancelled", [])


def test_ranks_that_share_an_observer_keep_their_own_host_names(spawn, muster, why):
    env = {"WORLD_SIZE": 3, "MUSTER_JOB": "train"}
    ranks = [
        spawn([*PROGRAM, LIBRARY, "file"], env=env | {"RANK": rank, "MUSTER_HOST_ID": f"n{rank}"})
        for rank in range(3)
    ]
    wait_until(lambda: all(rank.stdout for rank in ranks), "the ranks to start")
    tell(ranks, "enter", "done")
    why("running", '"joined":3')
    assert [row["host"] for row in muster("ranks", "--json").json["ranks"]] == ["n0", "n1", "n2"]
