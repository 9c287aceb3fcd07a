"""Creates, uses and destroys communicators, a tenth of which fail, and watches for growth."""

import argparse
import collections
import json
import os
import re
import sys
import time
from pathlib import Path

from _stage import Stage

from harness import wait_until
from harness.running import tell

BATCH = 100


def steps(cycle, rank, folder):
    """Every other cycle has its root in rank 0, not in the daemon."""
    if cycle % 2 == 0:
        yield f"root file={folder}/{cycle} only=0"
    yield f"init info={folder}/{cycle}" if cycle % 2 == 0 else "init"
    if rank == 1 and cycle % 20 in (9, 18):
        yield "abort" if cycle % 40 < 20 else "all_reduce op=max"
    else:
        yield "all_reduce"
    yield "destroy"


def usage(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    threads, resident = (int(re.search(rf"{n}:\s+(\d+)", status)[1]) for n in ("Threads", "VmRSS"))
    return len(os.listdir(f"/proc/{process.pid}/fd")), threads, resident


def run_batch(stage, ranks, first):
    for cycle in range(first, first + BATCH):
        for number, rank in enumerate(ranks):
            rank.do(*steps(cycle, number, stage.folder))
    marks = [stage.folder / f"done{first}-{number}" for number in range(len(ranks))]
    tell(ranks, "sleep ms=20")
    for rank, mark in zip(ranks, marks, strict=True):
        rank.do(f"touch file={mark}")
    wait_until(lambda: all(mark.exists() for mark in marks), f"cycles from {first}", 120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=10_000, help="a multiple of 500")
    cycles = parser.parse_args().cycles
    with Stage() as stage:
        daemon = stage.musterd()
        ranks = stage.job(2, daemon.root, MUSTER_DAEMON=daemon.socket).start_all("stdin")
        start, samples = time.monotonic(), []
        print("descriptors, threads and resident KiB of rank 0, rank 1 and musterd")
        for first in range(0, cycles, BATCH):
            run_batch(stage, ranks, first)
            if (first + BATCH) % (cycles // 5) == 0:
                samples.append([usage(process) for process in (*ranks, daemon)])
                print(f"{first + BATCH:6} cycles {time.monotonic() - start:5.0f} s", *samples[-1])
        results = [json.loads(line) for line in ranks[0].stdout.splitlines()]
    reductions = [result for result in results if result["step"] == "all_reduce"]
    outcomes = collections.Counter("failed" if each["status"] else "ok" for each in reductions)
    print(dict(outcomes))
    assert outcomes == {"ok": cycles * 0.9, "failed": cycles * 0.1}
    assert not any(result["wrong"] for result in results)
    for (files, threads, memory), last in zip(samples[1], samples[-1], strict=True):
        if last[0] > files + 2 or last[1] > threads + 2 or last[2] > 1.1 * memory:
            sys.exit(f"usage grew from {files, threads, memory} to {last}")


if __name__ == "__main__":
    main()
