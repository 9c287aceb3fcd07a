"""Finds the observers of a test's jobs, which are no children of the processes that start them."""

import contextlib
import os
import signal
from pathlib import Path

from harness.process import wait_until


def observers_of(folder):
    """The pids of the live observers whose state is below `folder`."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text() != "muster-observer\n":
                continue
            if f"XDG_STATE_HOME={folder}/".encode() in (process / "environ").read_bytes():
                pids.append(int(process.name))
    return pids


def end_observers(folder):
    for pid in observers_of(folder):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not observers_of(folder), "the observers to end")
