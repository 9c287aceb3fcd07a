"""A rank that is steadily late in Muster's own collectives."""

import os
import re
import sys
import time

import pytest

from harness import PREFIX, REPOSITORY, assert_blames, wait_until
from harness.running import await_finding, form

STEPS = 1500
# A rank needs 12 windows of a second or more before it is compared with its peers.
WATCHED_FOR = 19
OTHER_LIBRARIES = (
    "other libraries' collectives, such as NCCL's and Gloo's (MUSTER_OBSERVE=1 shows them)"
)


def start(job, step, *setup, env=lambda rank: {}):
    """Starts every rank on `setup`, and then on a loop of the steps that `step(rank)` gives."""
    for rank in range(job.size):
        job.start(rank, "init", *setup, *step(rank) * STEPS, env=env(rank))
    for rank in job.ranks.values():
        rank.result("init")


def assert_stays_healthy(muster, *jobs):
    end = time.monotonic() + WATCHED_FOR
    while time.monotonic() < end:
        time.sleep(1)
        for job in jobs:
            report = muster("why", "--root", job.root, "--json").json
            assert "slow" not in [finding["cause"] for finding in report["findings"]], report
            assert report["state"] in ("running", "stuck"), report


def test_a_rank_that_is_a_fifth_slower_is_named_and_the_job_runs_on(new_job, muster):
    job = new_job(3)
    start(
        job,
        lambda rank: [f"sleep ms={120 if rank == 1 else 100}", "all_reduce"],
        env=lambda rank: {"MUSTER_HOST_ID": f"n{rank}"},
    )
    report = await_finding(muster, job, "slow")
    finding = assert_blames(report, "slow", "1", hosts=["n1"], confidence="observed")
    assert (report["state"], report["not_checked"]) == ("running", [])
    cost, step = map(int, re.findall(r"(\d+)ms", finding["detail"]))
    assert 10 <= cost <= 30 and step >= 120, finding
    why = muster("why", "--root", job.root)
    assert why.returncode == 0
    assert "RUNNING" in why.stdout and "Rank 1 on n1 is steadily late" in why.stdout


def test_a_rank_that_is_late_because_it_waits_for_the_slow_one_is_not_named(new_job, muster):
    # Rank 3 delays rank 2 in their row, and so rank 2 comes late to its column too.
    job = new_job(4)
    mesh = [
        "split only=0,1 color=0 as=row",
        "split only=2,3 color=1 as=row",
        "split only=0,2 color=0 as=column",
        "split only=1,3 color=1 as=column",
    ]
    calls = ["all_reduce comm=row", "all_reduce comm=column"]
    start(job, lambda rank: [f"sleep ms={90 if rank == 3 else 60}", *calls], *mesh)
    assert_blames(await_finding(muster, job, "slow"), "slow", "3")


def test_a_rank_that_has_caught_up_or_stopped_calling_is_no_longer_named(new_job, muster):
    job = new_job(2)
    ranks = form(job)

    def causes_after_steps(count, sleeps):
        done = len(ranks[0].results)
        for rank, sleep in zip(ranks, sleeps, strict=True):
            rank.do(*[f"sleep ms={sleep}", "barrier"] * count)
        wait_until(lambda: len(ranks[0].results) == done + 2 * count, "the steps")
        report = muster("why", "--root", job.root, "--json").json
        return [(each["cause"], each["ranks"]) for each in report["findings"]]

    assert causes_after_steps(170, [50, 100]) == [("slow", "1")]
    wait_until(lambda: not causes_after_steps(0, [0, 0]), "the finding to lapse")
    assert causes_after_steps(60, [100, 100]) == []


def test_ranks_whose_work_differs_by_design_are_not_named(new_job, muster):
    pipeline = new_job(3)
    stages = [
        ["sleep ms=20", "send peer=1"],
        ["recv peer=0", "sleep ms=60", "send peer=2"],
        ["recv peer=1", "sleep ms=20"],
    ]
    start(pipeline, lambda rank: [*stages[rank], "all_reduce"])

    producer = new_job(3)
    start(producer, lambda rank: [f"sleep ms={10 if rank else 60}", "broadcast root=0"])

    # Each pair runs at its own speed, in large calls or in small ones, and waits for no other.
    ensemble = new_job(4)
    pairs = ["barrier", "split only=0,1 color=0 as=pair", "split only=2,3 color=1 as=pair"]
    works = [["sleep ms=50", "barrier comm=pair"], ["all_reduce comm=pair count=20000 repeat=200"]]
    start(ensemble, lambda rank: [*works[rank // 2], "sleep ms=15"], *pairs)
    assert_stays_healthy(muster, pipeline, producer, ensemble)


@pytest.mark.parametrize(
    ("size", "step"),
    [
        (3, ["compute ms=20", "all_reduce"]),
        (8, ["compute ms=20", "all_reduce"]),
        (3, ["reduce count=1 repeat=10000", "barrier repeat=10000"]),
    ],
    ids=["3 busy ranks", "8 busy ranks", "tight loop"],
)
def test_like_ranks_on_two_cores_are_not_named(new_job, muster, size, step):
    job = new_job(size)
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    for rank in job.start_all("init", *step * STEPS, under=["taskset", "-c", cores]):
        rank.result("init")
    assert_stays_healthy(muster, job)


@pytest.mark.unsanitized
def test_a_job_that_only_uses_the_store_is_told_what_is_not_seen(new_job, spawn, muster):
    job = new_job(1, MUSTER_RANK=0)
    code = """
import sys, muster
with muster.init() as comm:
    for step in (lambda: None, lambda: comm.store.set("address", b"here"), comm.barrier):
        step()
        print("done", flush=True)
        sys.stdin.readline()
"""
    package = {"PYTHONPATH": REPOSITORY / "client/python", "LD_LIBRARY_PATH": PREFIX / "lib"}
    rank = spawn([sys.executable, "-c", code], env=job.env | package)
    for steps, expected in enumerate([[], [OTHER_LIBRARIES], []], start=1):
        wait_until(lambda steps=steps: rank.stdout.count("done") == steps, "the rank's step")
        report = muster("why", "--root", job.root, "--json").json
        assert (report["state"], report["not_checked"]) == ("running", expected)
        rank.stdin.write(b"\n")
    assert rank.wait() == 0
