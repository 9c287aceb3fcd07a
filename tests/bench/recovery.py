"""How soon an elastic job goes on after a fault. All hosts are simulated.

Usage: recovery.py [torchrun] [c10d] [live] [example] [nodes]; all by default.
"""

import os
import random
import signal
import subprocess
import sys
import time
from statistics import median

from _stage import Stage, unused_address

from harness import REPOSITORY, wait_until
from harness.elastic import ElasticJob
from harness.network import Network
from harness.python import package_environment, torch_python

SILENCE = 2
# The sizes, the node that is struck, how, and whether a fourth node waits or starts at the fault.
FAULTS = [
    ("2:3", "n2", "KILL", None),
    ("2:3", "n2", "STOP", None),
    ("3:3", "n2", "KILL", "replacement"),
    ("3:3", "n2", "KILL", "spare"),
    ("3:3", "n2", "STOP", "replacement"),
    ("2:3", "n1", "KILL", None),
    ("3:3", "n1", "KILL", "replacement"),
    ("2:3", "n1", "STOP", None),
]
BEST_C10D = ["--rdzv-backend=c10d", "--rdzv-conf=last_call_timeout=1,keep_alive_interval=1"]
PATIENCE = 30


def strike(backend, sizes, victim, how, fourth):
    """Seconds until the next round's workers have been spawned, and until all have stepped."""
    with Stage() as stage:
        hosts = Network(stage.spawn, stage.folder).add_hosts(4)
        env = package_environment(stage.folder) | {"MUSTER_EVICT_SILENT": SILENCE}
        job = ElasticJob(stage.spawn, stage.folder, sizes, "n1", env, "gloo", torch_python())
        if backend == "c10d":
            job.flags[:1] = BEST_C10D
            job.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = 1
        for host in hosts[:3]:
            job.start(host.name, host)
        job.await_round(3)
        if fourth == "spare":
            job.start("n4", hosts[3])
            time.sleep(6)
        struck = job.signal(victim, signal.Signals[f"SIG{how}"])
        if fourth == "replacement":
            job.start("n4", hosts[0 if victim == "n1" else 3])
        try:
            stepped = job.await_round(3 if fourth else 2, struck, timeout=PATIENCE)
        except AssertionError:
            return f"no step in {PATIENCE} s"
        spawned = job.await_round(len(stepped), struck, "spawned")
        return " / ".join(
            f"{max(r['t'] for r in rows) - struck:.2f}" for rows in (spawned, stepped)
        )


def torchrun(backend="muster"):
    if os.geteuid() != 0 or not torch_python():
        print(f"{backend}: skipped, since it needs root and PyTorch")
        return
    print(f"{backend}: seconds until spawned / stepped; Muster evicts after {SILENCE} s of silence")
    for fault in FAULTS:
        print(f"  {' '.join(filter(None, fault)):28}{strike(backend, *fault)}", flush=True)


def c10d():
    torchrun("c10d")


def live():
    times = {"another rank": [], "the lobby's rank": []}
    with Stage() as stage:
        env = package_environment(stage.folder)
        job = ElasticJob(stage.spawn, stage.folder, "8:9", unused_address(), env)
        for name in range(9):
            job.start(f"r{name}", MUSTER_HOST_ID="here")
            wait_until(lambda: len(job.events("opened")) == len(job.nodes), "a node")
        seats = job.seats(9)
        for name in range(9, 29):
            time.sleep(0.5)
            keeper = name % 2 == 0
            killed = job.signal(seats[0 if keeper else 4], signal.SIGKILL)
            time.sleep(0.3)
            last = max(row["t"] for row in job.await_round(8, killed))
            times["the lobby's rank" if keeper else "another rank"].append(1000 * (last - killed))
            job.start(f"r{name}", MUSTER_HOST_ID="here")
            seats = job.seats(9, last)
    for victim, each in times.items():
        print(f"8 ranks, after {victim} died: {median(each):.0f} ms, at most {max(each):.0f}")


def example():
    choice = random.Random(0)
    with Stage() as stage:
        env = package_environment(stage.folder)
        env |= {"MUSTER_ROOT": unused_address(), "MUSTER_LAST_CALL": 0}
        command = [sys.executable, REPOSITORY / "examples/train_elastic.py", "--steps", 9000]
        ranks = [stage.spawn(command, env=env) for _ in range(5)]
        for _ in range(100):
            # One rank that has the weights must live, so most have a seat before the next kill.
            wait_until(lambda: sum("rank" in each.stdout for each in ranks) >= 4, "seats")
            time.sleep(choice.random() * 0.2)
            assert all(each.returncode is None for each in ranks), "a rank has ended"
            ranks.pop(choice.randrange(5)).kill()
            ranks.append(stage.spawn(command, env=env))
        assert [rank.wait(300) for rank in ranks] == [0] * 5
        endings = {rank.stdout.splitlines()[-1] for rank in ranks}
        assert len(endings) == 1, endings
        print(f"after 100 kills and 100 joins, all ranks have {endings.pop()}")


def nodes():
    print("4,096 nodes:", flush=True)
    subprocess.run(
        [REPOSITORY / "bazel-bin/tests/bench/many_nodes", "4096"], check=True, timeout=240
    )


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (torchrun, c10d, live, example, nodes)}
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no such part: {' '.join(unknown)}\n{__doc__}")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
