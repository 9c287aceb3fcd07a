"""Records what a release sends and stores, for test_releases.py to hold later releases to.

    PYTHONPATH=tests python3 tests/compatibility/record.py PREFIX PROTO_FOLDER

PREFIX is the release's `build/`, and PROTO_FOLDER its `proto/`. The release's folder beside this
script must already hold its program.c. The script needs Debian's libfaketime.
"""

import contextlib
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness.process import PATIENCE, environment, wait_until
from harness.wire import Connection, Schema

DAEMON_PORT = 11700

# A daemon deletes old reports, so those of the fixture are dated a century ahead.
IN_A_CENTURY = {
    "LD_PRELOAD": "/usr/$LIB/faketime/libfaketimeMT.so.1",
    "FAKETIME": "+100y",
    "FAKETIME_DONT_FAKE_MONOTONIC": 1,
}


class Tap(threading.Thread):
    """Stands between clients and a daemon's socket, and lists the frames that pass, in order."""

    def __init__(self, schema, family, address, daemon_address):
        super().__init__()
        self.events = []
        self._schema = schema
        self._daemon_address = daemon_address
        self._listener = socket.create_server(address, family=family)
        self._ends = {}  # Each Connection's number, who is behind it, and the Connection opposite.
        self._count = 0
        self._stopping = False
        self.start()

    def stop(self):
        wait_until(lambda: not self._ends, "the clients to leave")
        self._stopping = True
        self.join()
        self._listener.close()
        return self.events

    def run(self):
        while not self._stopping:
            for ready in select.select([self._listener, *self._ends], [], [], 0.1)[0][:1]:
                self._accept() if ready is self._listener else self._forward(ready)

    def _accept(self):
        upstream = socket.socket(self._listener.family)
        upstream.connect(self._daemon_address)
        client, daemon = Connection(self._listener.accept()[0]), Connection(upstream)
        self._ends[client] = (self._count, "client", daemon)
        self._ends[daemon] = (self._count, "daemon", client)
        self._count += 1
        self._forward(daemon)  # The client sends its preamble at once, but no frame before this.

    def _forward(self, source):
        number, sender, sink = self._ends[source]
        event = {"connection": number, "from": sender}
        try:
            stream, payload, files = source.receive()
            sink.send(stream, payload, files)
        except (EOFError, ConnectionError):
            for end in source, sink:
                end.close()
                del self._ends[end]
            self.events.append(event | {"from": "client", "closes": True})
            return
        for file in files:
            os.close(file)
        frame = self._schema.decode(payload)
        if "heartbeat" not in frame:
            self.events.append(event | {"stream": stream, "frame": frame, "files": len(files)})


class Release:
    def __init__(self, prefix, scratch):
        self.prefix = prefix
        self.scratch = scratch
        self.socket = str(scratch / "socket")

    def start(self, *command, **env):
        env = environment({"MUSTER_HOST_ID": "n1"} | env)
        return subprocess.Popen(
            [self.prefix / command[0], *command[1:]], env=env, stdout=subprocess.PIPE
        )

    def output(self, *command, **env):
        return self.start(*command, **env).communicate(timeout=PATIENCE)[0].decode()

    def job(self, name, size, *command, ranks=None, **env):
        env |= {"MUSTER_JOB": name, "MUSTER_WORLD_SIZE": size}
        started = []
        for rank in ranks or range(size):
            started.append(self.start(*command, MUSTER_RANK=rank, **env))
            time.sleep(0.2)  # Hellos that raced could be answered otherwise in a replay.
        for process in started:
            process.communicate(timeout=PATIENCE)

    @contextlib.contextmanager
    def daemon(self, state, **env):
        flags = ["--listen", f"127.0.0.1:{DAEMON_PORT}", "--socket", self.socket, "--host-id", "n1"]
        daemon = self.start("bin/musterd", *flags, "--state-dir", state, **env)
        try:
            wait_until(lambda: Path(self.socket + ".admin").exists(), "musterd")
            yield
        finally:
            daemon.terminate()
            daemon.communicate(timeout=PATIENCE)


def record_tcp(release, schema):
    """Ranks and the CLI talk to a daemon that hosts their root."""
    tap = Tap(schema, socket.AF_INET, ("127.0.0.1", DAEMON_PORT + 1), ("127.0.0.1", DAEMON_PORT))
    env = {"MUSTER_ROOT": f"musterd://127.0.0.1:{DAEMON_PORT + 1}"}
    release.job("whole", 3, release.scratch / "program", **env)
    release.job("twice", 2, "libexec/rank", "init", ranks=[1, 1], **env)
    release.job("absent", 2, "libexec/rank", "init timeout_ms=1000", ranks=[0], **env)
    for query in ["jobs"], ["why", "absent"], ["ranks", "absent"]:
        release.output("bin/muster", *query, **env)
    return tap.stop()


def record_unix(release, schema):
    """Ranks check in with their node's daemon, and reach their root through its relay."""
    path = str(release.scratch / "tap")
    tap = Tap(schema, socket.AF_UNIX, path, release.socket)
    env = {"MUSTER_ROOT": f"musterd://127.0.0.1:{DAEMON_PORT}", "MUSTER_DAEMON": path}
    release.job("relayed", 2, "libexec/rank", "init", "all_reduce", **env)
    release.output("bin/muster", "why", "relayed", MUSTER_DAEMON=path)
    return tap.stop()


def leave_reports(release):
    """Leaves reports by each kind of author: a hosted root, a rank, and the daemon as witness."""
    hosted = {"MUSTER_ROOT": f"musterd://127.0.0.1:{DAEMON_PORT}"}
    embedded = {"MUSTER_ROOT": f"127.0.0.1:{DAEMON_PORT + 2}", "MUSTER_DAEMON": release.socket}
    rank = "libexec/rank"
    release.job("finished", 2, rank, "init", "barrier", MUSTER_TOKEN="secret", **hosted)
    release.job("größe", 4, rank, "init timeout_ms=500", ranks=[0], MUSTER_HOSTS="n1", **hosted)
    release.job("killed", 3, rank, "init", "raise signal=9 only=2", "barrier", **embedded)
    release.job("witnessed", 1, rank, "init", "raise signal=9", **embedded)
    time.sleep(3)
    return ["finished", "größe", "killed", "witnessed"]


def main(prefix, protos):
    with tempfile.TemporaryDirectory() as scratch:
        release = Release(prefix, Path(scratch))
        folder = Path(__file__).parent / release.output("bin/muster", "--version").split()[1]
        shutil.copy(prefix / "include/muster/muster.h", folder)
        schema_file = folder.resolve() / "wire.descriptors"
        protoc = ["protoc", "-I.", "--include_imports", f"-o{schema_file}", "proto/wire.proto"]
        subprocess.run(protoc, cwd=protos.parent, check=True)
        link = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmuster"]
        subprocess.run(["cc", folder / "program.c", *link, f"-o{scratch}/program"], check=True)

        for name, record in ("tcp", record_tcp), ("unix", record_unix):
            with release.daemon(f"{scratch}/{name}"):
                events = record(release, Schema(schema_file))
            (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in events))

        state = folder / "state"
        shutil.rmtree(state, ignore_errors=True)
        with release.daemon(state, **IN_A_CENTURY):
            jobs = leave_reports(release)
        lines = [
            release.output("bin/muster", "why", j, "--json", "--state-dir", state) for j in jobs
        ]
        (folder / "reports.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
