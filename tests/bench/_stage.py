"""The test harness's jobs, for benchmarks, which have no fixtures."""

import contextlib
import socket
import tempfile
from pathlib import Path

from harness import PREFIX, Job, Process, wait_until
from harness.observers import end_observers


class Stage(contextlib.ExitStack):
    """Ends every process that it started."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.callback(end_observers, self.folder)
        self.started = 0
        return self

    def spawn(self, command, kind=Process, **options):
        self.started += 1
        process = kind(command, self.folder / f"process{self.started}", **options)
        self.callback(process.close)
        return process

    def job(self, size, root=None, **env):
        env = {"MUSTER_TOKEN": "bench"} | env
        return Job(self.spawn, PREFIX / "libexec/rank", size, root or unused_address(), env)

    def musterd(self):
        address, path = unused_address(), self.folder / "socket"
        flags = ["--listen", address, "--socket", path, "--state-dir", self.folder / "state"]
        daemon = self.spawn([PREFIX / "bin/musterd", *flags])
        daemon.root, daemon.socket = f"musterd://{address}", path
        wait_until(path.exists, "musterd")
        return daemon


def unused_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
