"""How long 4 ranks take to name a killed rank, a mismatched call and a frozen rank."""

import argparse
import signal
import statistics
import time

from _stage import Stage

from harness import PREFIX, assert_blames, wait_until
from harness.running import FOREVER, TRANSPORTS, form, tell, without


def slowest(ranks, cause, suspect, start):
    """Results carry CLOCK_MONOTONIC, as time.monotonic() does."""
    results = [rank.result("all_reduce") for rank in ranks]
    for result in results:
        assert_blames(result, cause, [suspect])
    return max(result.time for result in results) - start


def killed(stage, job, victim):
    ranks = form(job)
    tell(ranks, FOREVER)
    time.sleep(0.05)
    start = time.monotonic()
    ranks[victim].signal(signal.SIGKILL)
    return slowest(without(ranks, victim), "exited", victim, start)


def mismatched(stage, job, odd_call):
    ranks = form(job)
    start = time.monotonic()
    tell(without(ranks, 2), "all_reduce count=2")
    ranks[2].do(odd_call)
    return slowest(ranks, "collective_mismatch", 2, start)


def frozen(stage, job, victim):
    ranks = form(job)
    start = time.monotonic()
    ranks[victim].signal(signal.SIGSTOP)
    tell(ranks, "all_reduce")

    def named():
        why = stage.spawn([PREFIX / "bin/muster", "why", "--root", job.root, "--json"], env=job.env)
        why.wait()
        return [each["cause"] for each in why.json["findings"][:1]] == ["silent"] and why.json

    assert_blames(wait_until(named), "silent", [victim])
    return time.monotonic() - start


CASES = [
    ("SIGKILL", 0.1, killed, 2, list(TRANSPORTS)),
    ("SIGKILL of the root's rank", 0.1, killed, 0, list(TRANSPORTS)),
    ("another type", 2, mismatched, "all_reduce count=2 dtype=int32", ["shm"]),
    ("another count and algorithm", 2, mismatched, "all_reduce count=2000000", ["shm"]),
    ("SIGSTOP, asked with why", 3, frozen, 2, ["shm"]),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    print(f"{'fault':30} transport  median ms  worst ms  goal ms")
    for name, goal, measure, argument, transports in CASES:
        for transport in transports:
            times = []
            for _ in range(runs):
                with Stage() as stage:
                    job = stage.job(4, **TRANSPORTS[transport])
                    times.append(1000 * measure(stage, job, argument))
            median, worst = statistics.median(times), max(times)
            print(f"{name:30} {transport:9} {median:10.1f} {worst:9.1f} {1000 * goal:8.0f}")


if __name__ == "__main__":
    main()
