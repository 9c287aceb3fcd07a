"""What a communicator's buffers take of a rank's memory, after large calls that use every link."""

import re
from pathlib import Path

from _stage import Stage

from harness.running import form

FLOATS = 16 << 20


def resident_mib(stage, size, transport, *steps):
    """Of the largest rank. Shared slots count for the rank that writes and the one that reads."""
    job = stage.job(size, MUSTER_TRANSPORT=transport)
    statuses = [Path(f"/proc/{rank.pid}/status").read_text() for rank in form(job, *steps)]
    job.assert_succeeds()
    kib = [re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status) for status in statuses]
    return max(sum(map(int, parts)) for parts in kib) / 1024


def main():
    print("MiB above a rank that is alone, after calls of 64 MiB\nranks    shm    tcp")
    with Stage() as stage:
        alone = resident_mib(stage, 1, "shm")
        for size in (2, 8, 32):
            steps = [f"all_reduce count={FLOATS}", f"all_to_all count={FLOATS // size} in_place=1"]
            used = [resident_mib(stage, size, path, *steps) - alone for path in ("shm", "tcp")]
            print(f"{size:5} {used[0]:6.1f} {used[1]:6.1f}")


if __name__ == "__main__":
    main()
