"""Today's build against what each release left behind: a program, its frames and its state.

Each folder here is one release, as record.py recorded it. Those files never change.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness import PREFIX
from harness.daemons import why
from harness.process import PATIENCE
from harness.wire import Connection, Schema

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/program.c"))

# Fields that differ from run to run, and prose, which a release may improve.
UNPINNED = {
    *("nonce", "port", "pid", "root", "remaining_ms", "age_ms", "last_arrival"),
    *("elapsed_seconds", "timeout_seconds", "arrival_seconds", "arrival_skew_seconds"),
    *("detail", "next", "evidence", "not_checked"),
}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def pinned(value):
    if isinstance(value, dict):
        return {name: pinned(each) for name, each in value.items() if name not in UNPINNED}
    return [pinned(each) for each in value] if isinstance(value, list) else value


def restricted(value, known):
    """`value` without the JSON keys that were added after `known` was written."""
    if isinstance(known, dict):
        return {name: restricted(value.get(name), each) for name, each in known.items()}
    if isinstance(known, list):
        return [restricted(*pair) for pair in zip(value, known, strict=True)]
    return value


def test_a_program_built_against_its_header_runs(release, run, muster, tmp_path):
    link = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lmuster"]
    built = run(["cc", "-std=c99", release / "program.c", *link, "-o", tmp_path / "program"])
    assert built.returncode == 0, built.stderr
    job = muster("run", "-n", 3, "--", tmp_path / "program")
    assert job.returncode == 0, job.stderr
    assert sorted(job.stdout.splitlines()) == [f"[{r}] rank {r} passed" for r in range(3)]


class Replay(contextlib.ExitStack):
    """Plays the clients' side of a recording to a daemon, and checks the daemon's side."""

    def __init__(self, schema, daemon):
        super().__init__()
        self._schema = schema
        self._daemon = daemon

    def dial(self, kind):
        host, port = self._daemon.address.split(":")
        connected = socket.socket(socket.AF_UNIX if kind == "unix" else socket.AF_INET)
        connected.settimeout(PATIENCE)
        connected.connect(self._daemon.socket if kind == "unix" else (host, int(port)))
        return self.enter_context(contextlib.closing(Connection(connected)))

    def send(self, connection, event):
        files = []
        if event["files"]:  # The rank hands the relay an open connection to the root.
            root = self.dial("tcp")
            root.send(0, self._schema.encode({"proof": {}}))
            self.receive(root, "accepted")
            files = [root.fileno()]
        connection.send(event["stream"], self._schema.encode(event["frame"]), files)
        if files:
            root.close()

    def receive(self, connection, kind):
        """The next frame of that kind. A client passes over frames that it has no use for."""
        for _ in range(100):
            stream, payload, files = connection.receive()
            for file in files:
                os.close(file)
            frame = self._schema.decode(payload)
            if kind in frame:
                return {"stream": stream, "frame": frame, "files": len(files)}
            if "probe" in frame:  # As every release does; the recording has no probe at a deadline.
                connection.send(stream, self._schema.encode({"progress": {}}))
            assert not frame.keys() & {"refusal", "verdict"}, f"{frame} in place of {kind}"
        raise AssertionError(f"no {kind}")


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_its_clients_get_the_same_answers_from_musterd(release, musterd, kind):
    connections = {}
    with Replay(Schema(release / "wire.descriptors"), musterd("--host-id", "n1")) as replay:
        for line, event in enumerate(read_lines(release / f"{kind}.jsonl"), start=1):
            number, sender = event.pop("connection"), event.pop("from")
            if number not in connections:
                connections[number] = replay.dial(kind)
            if "closes" in event:
                connections[number].close()
            elif sender == "client":
                replay.send(connections[number], event)
            elif "probe" not in event["frame"]:  # When to probe is up to the root.
                [body] = event["frame"]
                answer = replay.receive(connections[number], body)
                assert pinned(answer) == pinned(event), f"line {line} of {kind}.jsonl"


def test_its_state_directory_opens_whole(release, musterd, muster):
    daemon = musterd()
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
    shutil.copytree(release / "state", daemon.state_dir, dirs_exist_ok=True)
    daemon = musterd(like=daemon)
    reports = read_lines(release / "reports.jsonl")
    for report in reports:
        assert restricted(why(muster, daemon, report["job"]), report) == report
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0
    assert "warning" not in daemon.stderr
    for report in reports:
        stored = muster("why", report["job"], "--json", "--state-dir", daemon.state_dir)
        assert (restricted(stored.json, report), stored.stderr) == (report, "")
