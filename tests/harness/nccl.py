"""Jobs whose ranks load the NCCL profiler plugin, on real NCCL or on tests/nccl/replay.py."""

import contextlib
import os
import sys
import time
import uuid

from harness.fixtures import staged
from harness.process import PATIENCE, REPOSITORY, wait_until
from harness.reports import assert_blames, expand

PLUGIN = "lib/libnccl-profiler-muster.so"
REPLAY = [sys.executable, REPOSITORY / "tests/nccl/replay.py"]
# ./dev gpu-check sets this to its build of tests/nccl/rank.cu.
REAL = os.environ.get("MUSTERTEST_NCCL")
# Longer than a call may wait before its job counts as stuck.
QUIET_SECONDS = 3.5


class NcclJob:
    """`version` is that of the replayed interface, or "real"."""

    def __init__(self, request, version, mask):
        self.spawn, self.muster, free_port, self.folder = map(
            request.getfixturevalue, ["spawn", "muster", "free_port", "tmp_path"]
        )
        self.version = version
        self.ranks = []
        self.root = f"127.0.0.1:{free_port()}"
        self.shared = {"MUSTER_JOB": f"nccl-{uuid.uuid4().hex}", "XDG_STATE_HOME": self.folder}
        self.env = {"NCCL_PROFILER_PLUGIN": staged(PLUGIN), "NCCL_PROFILE_EVENT_MASK": mask}

    def start(self, size, steps, nodes=1, launcher=True, ranks=None, **env):
        """Starts ranks that take `steps(rank)` and then pause, to be asked about."""
        (self.folder / "nccl").mkdir()
        for rank in ranks or range(size):
            own = {"MUSTER_RANK": rank, "MUSTER_WORLD_SIZE": size, "MUSTER_ROOT": self.root}
            program = [*REPLAY, self.version, nodes]
            if self.version == "real":
                program, env = [REAL], env | one_gpu_settings(rank)
            self.ranks.append(
                self.spawn(
                    [*program, rank, size, self.folder / "nccl", *steps(rank), "sync", "pause"],
                    env=self.shared | self.env | (own if launcher else {}) | env,
                )
            )

    def await_pause(self, *ranks):
        for rank in [self.ranks[each] for each in ranks] or self.ranks:
            wait_until(lambda rank=rank: "paused" in rank.stdout or rank.returncode, "the pause")
            assert rank.returncode is None, rank.stderr

    def report(self):
        why = self.muster("why", "--json", env=self.shared)
        return why.json if why.returncode in (0, 1) else {"state": None, "findings": []}

    def await_blame(self, cause, ranks, *texts, timeout=PATIENCE):
        """Waits for a report that blames only these ranks, and mentions each of the texts."""
        latest = {}

        def named():
            latest.update(self.report())
            first = [(each["cause"], expand(each["ranks"])) for each in latest["findings"][:1]]
            return first == [(cause, expand(ranks))] and all(t in str(latest) for t in texts)

        # The checks that follow show the latest report.
        with contextlib.suppress(AssertionError):
            wait_until(named, timeout=timeout)
        assert_blames(latest, cause, ranks)
        assert [text for text in texts if text not in str(latest)] == [], latest

    def assert_quiet(self):
        time.sleep(QUIET_SECONDS)
        report = self.report()
        assert (report["state"], report["findings"]) == ("running", []), report
        assert report["joined"] == len(self.ranks)

    def finish(self):
        for rank in self.ranks:
            rank.stdin.close()
        assert [rank.wait() for rank in self.ranks] == [0] * len(self.ranks)


def one_gpu_settings(rank):
    """NCCL refuses two ranks on one GPU, unless it takes them for two hosts."""
    kept = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
    return {name: os.environ.get(name) for name in kept} | {
        "NCCL_HOSTID": f"host{rank}",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET": "Socket",
        "NCCL_NVLS_ENABLE": 0,
    }
