"""What the observer costs a PyTorch job, and how soon it names each fault."""

import subprocess
import time
from pathlib import Path

from _stage import Stage, unused_address

from harness import REPOSITORY, wait_until
from harness.observed import ForkServer, ObservedJob, named_lines
from harness.python import torch_python

RANK = Path(__file__).with_name("_observer_rank.py")
ROUNDS = 5
MISMATCH = "collective_mismatch"
FAULTS = (
    ("uneven_inputs", 3, MISMATCH),
    ("validation_on_rank_0", 3, MISMATCH),
    ("checkpoint_on_rank_0", 3, MISMATCH),
    ("skipped_normaliser", 3, MISMATCH),
    ("skipped_normaliser_in_one_group", 3, MISMATCH),
    ("stuck_loader", 3, "straggler"),
    ("order_across_groups", 3, MISMATCH),
    ("both_send_first", 3, MISMATCH),
    ("sum_against_max", 3, MISMATCH),
    ("slow_save", 3, "straggler"),
    ("mesh_straggler", 4, "straggler"),
    ("stuck_stage", 3, "straggler"),
    ("holds_the_gil", 3, "straggler"),
    ("stopped", 3, "stopped"),
    ("slow_rank", 3, "slow"),
)


def results(job, what, size):
    with job:
        job.start(RANK, what, size=size)
        assert [rank.wait() for rank in job.ranks] == [0] * size, job.ranks[0].stderr
        assert not job.ranks[0].stderr, job.ranks[0].stderr
        return job.ranks[0].json


def seconds_until_named(job, name, size, cause):
    """From the end of init_process_group, so the steps before the fault count too."""
    with job:
        job.start("faults.py", name, size=size)
        started = float(wait_until(lambda: job.ranks[0].stdout, "the job to form"))
        job.naming(cause, *named_lines("faults.py", name))
        return time.time() - started


def main():
    subprocess.run([REPOSITORY / "bazel-bin/tests/bench/large_observed_job"], check=True)
    if torch_python() is None:
        print("skipped: no PyTorch; with micromamba present, ./dev test installs it")
        return
    with Stage() as stage:
        servers = [ForkServer(stage.spawn, stage.folder / str(on), on) for on in (False, True)]

        def job(observe=True):
            port = unused_address().partition(":")[2]
            return ObservedJob(servers[observe], stage.spawn, stage.folder, port)

        calls = [results(job(), "call", 1) for _ in range(ROUNDS)]
        for name in calls[0]:
            plain, observed = map(min, zip(*(each[name] for each in calls), strict=True))
            print(
                f"{name:<32}{plain:6.1f} us, observed {observed:6.1f}: {observed - plain:+.1f} us"
            )

        steps = [[results(job(on), "step", 2) for on in (False, True)] for _ in range(ROUNDS)]
        plain, observed = map(min, zip(*steps, strict=True))
        added = observed / plain - 1
        print(f"{'DDP step':<32}{plain:6.2f} ms, observed {observed:6.2f}: {added:+.2%}")

        for name, size, cause in FAULTS:
            print(f"{name:<32}named after {seconds_until_named(job(), name, size, cause):.1f} s")


if __name__ == "__main__":
    main()
