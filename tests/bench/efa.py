"""libfabric's own efa provider, on the emulated device.

Usage: efa.py [link [PREFIX] | forming]

link     the share of a modelled link's rate that large collectives reach. PREFIX is another
         install, such as an earlier release's build/, whose figures then stand beside this one's.
forming  200 jobs in a row on each version of libfabric, all of which must form.
"""

import statistics
import sys
from pathlib import Path

from _stage import Stage, unused_address

from harness import PREFIX
from harness.efa import VERSIONS, Efa

MIB = 1 << 20
RUNS = 3
JOBS = 200
# The rate of a host's NICs together, which two cores can feed, and a latency that leaves 4 MiB in
# flight at that rate.
RATE = 200e6
LATENCY = 4 * MIB / RATE
BUFFERS = {"all_reduce": 256 * MIB, "all_gather": 512 * MIB}
# The version of libfabric, and each host's NICs and ranks.
LAYOUTS = [("1.17", 1, 1), ("1.17", 4, 1), ("2", 1, 1), ("2", 4, 1), ("2", 4, 2)]
# libfabric 1.17 makes an earlier release crash now and then as it starts.
TRIES = 5


def new_fabric(stage):
    folder = stage.folder / f"fabric{stage.started}"
    folder.mkdir()
    return Efa(folder)


def share_of_link(stage, prefix, collective, version, nics, ranks_on_host):
    # Release 0.1 moves one message at a time, at any size, and would take minutes with these.
    size = BUFFERS[collective] // (1 if prefix == PREFIX else 16)
    # What must leave each of the two hosts.
    sent = size if collective == "all_reduce" else size / 2
    command = [prefix / "bin/muster", "bench", collective, "-b", size, "-e", size, "--json"]
    for _ in range(TRIES):
        efa = new_fabric(stage)
        job = {
            "MUSTER_WORLD_SIZE": 2 * ranks_on_host,
            "MUSTER_ROOT": unused_address(),
            "MUSTER_TOKEN": "bench",
        }
        link = {"rate": RATE / nics, "latency_us": round(LATENCY * 1e6)}
        ranks = [
            stage.spawn(
                [*command, "-n", 1, "-w", 0, "-c", 0],
                env=job
                | {"MUSTER_RANK": rank}
                | efa.env(rank // ranks_on_host, nics, version, **link),
            )
            for rank in range(2 * ranks_on_host)
        ]
        if all(rank.wait(timeout=300) == 0 for rank in ranks):
            # The call out of place comes first, and serves to warm up.
            seconds = ranks[0].json["results"][0]["in_place"]["time_us"] * 1e-6
            return sent / seconds / RATE
        assert prefix != PREFIX, ranks[0].stderr + ranks[1].stderr
    raise AssertionError(f"{prefix} failed {TRIES} times")


def link(stage, other=None):
    print(f"A link of {RATE / 1e6:.0f} MB/s and {LATENCY * 1e3:.0f} ms; median of {RUNS} runs")
    print("collective  libfabric  NICs  ranks  this build" + (f"  {other}" if other else ""))
    for collective in BUFFERS:
        for version, nics, ranks in LAYOUTS:
            case = (collective, version, nics, ranks)
            ours = statistics.median(share_of_link(stage, PREFIX, *case) for _ in range(RUNS))
            theirs = f"{share_of_link(stage, Path(other), *case):10.1%}" if other else ""
            row = f"{collective:11} {version:9} {nics:5} {ranks:6} {ours:11.1%} {theirs}"
            print(row, flush=True)


def forming(_):
    for version in VERSIONS:
        for _ in range(JOBS):
            with Stage() as stage:
                efa, job = new_fabric(stage), stage.job(2)
                for host in (0, 1):
                    job.start(host, "init", "all_reduce count=99999", env=efa.env(host, 2, version))
                job.assert_succeeds()
        print(f"libfabric {version}: {JOBS} of {JOBS} jobs formed, and gave right sums", flush=True)


if __name__ == "__main__":
    parts = {"link": link, "forming": forming}
    with Stage() as main_stage:
        for part in sys.argv[1:2] or parts:
            parts[part](main_stage, *sys.argv[2:])
