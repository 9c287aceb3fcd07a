"""How fast a root forms and diagnoses large jobs. All hosts are simulated, on loopback.

Usage: bootstrap.py [store] [floor] [why] [idle] [rings]; all by default.
"""

import json
import os
import subprocess
import sys
from statistics import median

from harness import PREFIX, REPOSITORY

RUNS = 5
LARGE = 98_304
# The store looks its clients' names up, which must not leave the machine.
OWN_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def bootstrap(ranks, *flags):
    command = [PREFIX / "bin/muster", "bench", "bootstrap", "--json", "--ranks", str(ranks), *flags]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout
    )


def store():
    if "MUSTERTEST_TORCH" not in os.environ:
        print("TCPStore: skipped, for lack of PyTorch")
        return
    python = f"{os.environ['MUSTERTEST_TORCH']}/bin/python"
    for ranks in (102, 1024):
        command = [*OWN_NETWORK, python, REPOSITORY / "tests/bench/peers/tcp_store.py", str(ranks)]
        theirs, ours, bare = [], [], []
        for _ in range(RUNS):
            quiet = os.environ | {"TORCH_CPP_LOG_LEVEL": "ERROR"}
            theirs.append(float(subprocess.check_output(command, env=quiet, timeout=180)))
            ours.append(bootstrap(ranks, "--direct")["seconds"])
            bare.append(bootstrap(ranks, "--direct", "--floor")["seconds"])
        theirs, ours, bare = median(theirs), median(ours), median(bare)
        print(
            f"{ranks} direct: {ours:.3f} s; the bare loop {bare:.3f} s;"
            f" TCPStore {theirs:.3f} s, {theirs / ours:.1f}x ours"
        )


def floor():
    for ranks, flags in ((1638, ["--direct"]), (16_384, ["--direct"]), (9830, []), (LARGE, [])):
        runs = [
            (bootstrap(ranks, *flags), bootstrap(ranks, *flags, "--floor")) for _ in range(RUNS)
        ]
        ours, bare = (median(run[side]["seconds"] for run in runs) for side in (0, 1))
        print(
            f"{ranks} {'direct' if flags else 'relayed'}: {ours:.3f} s, {ours / bare:.2f}x the bare"
            f" loop's {bare:.3f} s; root {runs[0][0]['root_mib']:.0f} MiB;"
            f" table {runs[0][0]['table_bytes'] / ranks:.1f} bytes a rank"
        )


def why():
    for ranks in (9830, LARGE):
        missing = ",".join(str(7 + i * (ranks // 100)) for i in range(100))
        runs = [bootstrap(ranks, "--missing", missing) for _ in range(RUNS)]
        seconds = median(run["why_seconds"] for run in runs)
        print(f"why, 100 of {ranks} missing: {seconds:.3f} s, {runs[0]['why_lines']} lines")


def idle():
    for ranks in (9830, LARGE):
        share = bootstrap(ranks, "--idle", "4s")["idle_cores"]
        print(f"{ranks} running idle: the root takes {share:.1%} of a core")


def rings():
    for ranks in (104_858, 1_048_576):
        command = [REPOSITORY / "bazel-bin/tests/bench/rings", str(ranks)]
        taken = median(float(subprocess.check_output(command, timeout=60)) for _ in range(RUNS))
        print(f"rings of {ranks} ranks: {taken:.1f} ms a channel")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (store, floor, why, idle, rings)}
    for name in sys.argv[1:] or cases:
        cases[name]()
