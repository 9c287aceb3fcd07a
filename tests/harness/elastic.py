"""Elastic jobs of elastic_worker.py, whose nodes are torchruns or the workers themselves."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from harness.process import wait_until

WORKER = Path(__file__).with_name("elastic_worker.py")
SLOW = 120


class ElasticJob:
    def __init__(self, spawn, folder, sizes, endpoints, env, kind="live", python=sys.executable):
        """`sizes` is as "2:3". Unless `kind` is "live", a node is a torchrun with `self.flags`."""
        self._spawn, self._folder, self._kind, self._python = spawn, folder, kind, python
        self._sizes = sizes
        self.env = {"MUSTER_LAST_CALL": "60s", "MUSTER_TOKEN": "elastic"} | env
        self.endpoints = endpoints
        self.flags = ["--rdzv-backend=muster", "--max-restarts=3"]
        self.nodes = {}
        (folder / "events").touch()

    def start(self, name, host=None, **env):
        """On loopback, the node calls its host `name`."""
        worker = [self._python, WORKER, self._folder, self._kind, *self._sizes.split(":")]
        if self._kind != "live":
            torchrun = [self._python, "-m", "torch.distributed.run", f"--nnodes={self._sizes}"]
            torchrun += [f"--rdzv-endpoint={self.endpoints}", *self.flags, "--no-python"]
            # torchrun gives its workers a process group of their own, which the test could not end.
            worker = [*torchrun, "setpriv", "--pdeathsig", "KILL", *worker]
        place = {"GLOO_SOCKET_IFNAME": "eth0"} if host else {"MUSTER_HOST_ID": name}
        env = self.env | place | {"NODE": name, "ENDPOINTS": self.endpoints} | env
        self.nodes[name] = self._spawn(worker, env=env, host=host)
        return self.nodes[name]

    def events(self, event, since=0):
        lines = (self._folder / "events").read_text().split("\n")[:-1]
        return [row for row in map(json.loads, lines) if row["event"] == event and row["t"] > since]

    def await_round(self, size, since=0, event=None, timeout=SLOW):
        """Returns, by rank, each node's latest such event, once those make a round of that size."""
        event = event or ("spawned" if self._kind == "idle" else "stepped")

        def complete():
            latest = {row["node"]: row for row in self.events(event, since)}.values()
            newest = sorted(latest, key=lambda row: row["t"])[-size:]
            rows = sorted((row for row in newest if row["size"] == size), key=lambda r: r["rank"])
            return rows if [row["rank"] for row in rows] == list(range(size)) else None

        return wait_until(complete, f"a round of {size}", timeout)

    def seats(self, size, since=0):
        return [row["node"] for row in self.await_round(size, since)]

    def worker_of(self, name):
        return [row["pid"] for row in self.events("spawned") if row["node"] == name][-1]

    def signal(self, name, number):
        """Signals the node with its worker, and returns when that was."""
        # A stopped torchrun cannot reap its worker, so the worker's pid stays its own.
        pids = [self.nodes[name].pid]
        if self._kind != "live" and number != signal.SIGKILL:
            pids = [*pids, self.worker_of(name)][:: -1 if number == signal.SIGCONT else 1]
        when = time.monotonic()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return when

    def fail_worker(self, name):
        when = time.monotonic()
        (self._folder / f"fail{name}").touch()
        return when

    def finish(self, *names):
        (self._folder / "done").touch()
        assert [self.nodes[name].wait(SLOW) for name in names] == [0] * len(names)


def changes(report, side="left"):
    """The latest round's, as (seat, host, why)."""
    return [(each["seat"], each["host"], each["why"]) for each in report["rounds"][-1][side]]
