"""Stored reports of simulated jobs, for sizes and names that real processes cannot give."""

import hashlib
import random
import subprocess
import time

from harness.process import REPOSITORY
from harness.wire import Schema


class Records:
    """A state directory."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(mode=0o700)
        descriptors = folder.with_suffix(".pb")
        command = ["protoc", "--include_imports", f"-o{descriptors}", "proto/store.proto"]
        subprocess.run(command, cwd=REPOSITORY, check=True)
        self._schema = Schema(descriptors)

    def add(self, report, picture=None):
        """Stores a report as its root would, in the format of proto/archive/record.h."""
        record = {"report": report, "author": "ROOT", "unix_ms": int(time.time() * 1000)}
        body = self._schema.encode(record | ({"picture": picture} if picture else {}), "Record")
        author = 2
        name = f"{author} 0 {report.get('attempt', 0)} 0:".encode()
        for part in (report.get(key, "").encode() for key in ("job", "step", "init")):
            name += b" %d:%s" % (len(part), part)
        path = self.folder / f"{hashlib.sha256(name).hexdigest()[:32]}.report"
        path.write_bytes(b"musterd record 1\n" + hashlib.sha256(body).digest() + body)


def cancelled_job(size, per_host, culprit, name="train", host_name="gpu-{:02}".format):
    """(report, picture) of a job that waited for one rank's data loader, and was then cancelled.

    The culprit is neither the first rank nor the last.
    """
    hosts = [host_name(number) for number in range(size // per_host)]
    host = hosts[culprit // per_host]
    others = f"0-{culprit - 1},{culprit + 1}-{size - 1}"
    call = "all_reduce(count=1048576, float32, sum)"
    start = 1772373600
    finding = {
        "cause": "straggler",
        "ranks": str(culprit),
        "hosts": [host],
        "confidence": "observed",
        "detail": "it has not entered collective 5121 of group default, in which the others wait",
        "evidence": [{"label": "doing", "text": "data.py:88 in read_shard, from train.py:41"}],
        "next": "look at what that rank does instead",
    }
    events = [
        (0, "arrival", "rank 0 arrived first"),
        (4, "formed", f"all {size} ranks have joined"),
        (7260, "stall", f"ranks {others} wait in {call}"),
        (7262, "finding", f"straggler: rank {culprit} on {host}"),
        (7860, "signal", "rank 0 was told to end with SIGTERM by slurmstepd"),
        (7861, "end", "the job failed"),
    ]
    ending = {
        "rank": 0,
        "host": hosts[0],
        "pid": 4711,
        "unix_seconds": start + 7860,
        "how": "was killed by SIGTERM",
        "cancel_signal": 15,
        "cancelled_by": "slurmstepd",
        "stderr_lines": ["step 5119: loss 2.31", "step 5120: loss 2.30"],
    }
    report = {
        "job": name,
        "attempt": 1,
        "state": "failed",
        "world_size": size,
        "joined": size,
        "findings": [
            finding,
            {"cause": "cancelled", "confidence": "observed", "consequence": True},
        ],
        "waiting": others,
        "source": "observer",
        "started_unix_seconds": start,
        "elapsed_seconds": 7861,
        "stuck_seconds": 600,
        "user": "ada",
        "program": "train.py",
        "command": "python train.py --key hunter2",
        "hosts": hosts,
        "timeline": [{"unix_seconds": start + t, "kind": k, "text": text} for t, k, text in events],
        "endings": [ending],
    }
    noise = random.Random(size)
    picture = {
        "hosts": [
            {"name": name, "ranks": f"{i * per_host}-{(i + 1) * per_host - 1}"}
            for i, name in enumerate(hosts)
        ],
        "states": [
            {"name": "waiting", "ranks": others},
            {"name": "running", "ranks": str(culprit)},
        ],
        "waits": [{"ranks": others, "call": call, "awaited": str(culprit), "seconds": 600}],
        "arrival_ms": [noise.randrange(200 + 3000 * rank // size) for rank in range(size)],
        "busy": [980 if rank == culprit else noise.randrange(300, 360) for rank in range(size)],
        "stacks": [
            {"ranks": others, "state": "waiting", "call": call, "frames": ["train.py:47 in main"]},
            {
                "ranks": str(culprit),
                "state": "running",
                "frames": ["data.py:88 in read_shard", "train.py:41 in main"],
            },
        ],
    }
    return report, picture
