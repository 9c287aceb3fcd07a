"""A worker of an elastic job: `elastic_worker.py FOLDER idle|gloo|muster|live MIN MAX`.

It notes what it does in FOLDER/events, and ends well once FOLDER/done or FOLDER/doneNODE exists.
With `live` it is a node itself, and otherwise one of torchrun's workers, with that backend.
"""

import json
import os
import sys
import time
from pathlib import Path

FOLDER, KIND = Path(sys.argv[1]), sys.argv[2]
PATIENCE_SECONDS = 600


def note(event, **more):
    row = {"event": event, "t": time.monotonic(), "node": os.environ["NODE"], "pid": os.getpid()}
    with (FOLDER / "events").open("a") as events:
        events.write(json.dumps(row | more) + "\n")


def pauses():
    """Yields whether the job is done."""
    for _ in range(PATIENCE_SECONDS * 200):
        if (fail := FOLDER / f"fail{os.environ['NODE']}").exists():
            fail.unlink()
            raise RuntimeError("the script was told to fail")
        yield (FOLDER / "done").exists() or (FOLDER / f"done{os.environ['NODE']}").exists()
        time.sleep(0.005)


def under_torchrun():
    place = {"rank": int(os.environ["RANK"]), "size": int(os.environ["WORLD_SIZE"])}
    note("spawned", round=os.environ.get("MUSTER_ATTEMPT"), **place)
    if KIND == "idle":
        return any(pauses())
    import torch
    import torch.distributed as dist

    dist.init_process_group(KIND)
    for step, done in enumerate(pauses()):
        values = torch.tensor([1.0, done])
        dist.all_reduce(values)
        assert values[0] == place["size"]
        if step == 0:
            note("stepped", **place)
        if values[1]:
            return dist.destroy_process_group()


def waiting(job):
    """0 once the round is over. The next collective then fails too, and its error has a report."""
    import muster

    try:
        return job.waiting()
    except muster.PeerFailedError:
        return 0


def step_until_told(job, comm):
    """Returns whether the job is done."""
    import numpy as np

    for step, done in enumerate(pauses()):
        size, done, newcomers = comm.all_reduce(np.array([1, done, waiting(job)]))
        assert size == comm.size
        if step == 0:
            note("stepped", rank=comm.rank, size=comm.size)
        if done or newcomers:
            return done and job.agree(True)


def live():
    import muster

    with muster.Job(int(sys.argv[3]), int(sys.argv[4]), os.environ["ENDPOINTS"]) as job:
        note("opened")
        while comm := job.form():
            try:
                if step_until_told(job, comm):
                    return
            except muster.Error as error:
                note("failed", report=error.report)
        note("unused")


live() if KIND == "live" else under_torchrun()
