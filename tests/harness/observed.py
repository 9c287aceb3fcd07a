"""Runs the PyTorch scripts of tests/python/programs/observed, and asks the observer about them."""

import ast
import contextlib
import json
import os
import signal
import time
import uuid
from pathlib import Path

from harness.observers import observers_of
from harness.process import PREFIX, REPOSITORY, wait_until
from harness.python import package_environment, torch_python

SCRIPTS = REPOSITORY / "tests/python/programs/observed"
SLOW = 240  # How long anything may take that imports PyTorch, on a loaded machine.


def named_lines(script, function):
    """Each line in the function or class that ends with "# named", as "FILE:LINE"."""
    text = (SCRIPTS / script).read_text()
    (node,) = [each for each in ast.parse(text).body if getattr(each, "name", "") == function]
    lines = enumerate(text.splitlines()[node.lineno : node.end_lineno], node.lineno + 1)
    return [f"{script}:{number}" for number, line in lines if line.endswith("# named")]


class Forked:
    """A child of a ForkServer, with the methods of a Process."""

    def __init__(self, pid, out, err):
        self.pid, self._out, self._err = pid, out, err

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def returncode(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return os.waitstatus_to_exitcode(int(fields[49])) if fields[0] == "Z" else None

    def wait(self, timeout=SLOW):
        wait_until(lambda: self.returncode is not None, f"process {self.pid} to end", timeout)
        return self.returncode

    def wait_for_log(self, text):
        wait_until(lambda: text in self.stderr, f"{text!r} from process {self.pid}", SLOW)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)


class ForkServer:
    """Starts scripts in milliseconds, where each `import torch` would take seconds."""

    def __init__(self, spawn, folder, observe):
        self.env = package_environment(folder) | {"MUSTER_OBSERVE": int(observe)}
        self._process = spawn([torch_python(), SCRIPTS.parent / "fork_server.py"], env=self.env)

    def start(self, command, env, log):
        out, err = log.with_suffix(".out"), log.with_suffix(".err")
        out.touch()
        err.touch()
        request = {"command": command, "env": env, "out": out, "err": err}
        before = self._process.stdout.count("\n")
        self._process.stdin.write(json.dumps(request, default=str).encode() + b"\n")

        def answered():
            assert self._process.returncode is None, self._process.stderr
            return self._process.stdout.count("\n") > before

        wait_until(answered, "the fork server", SLOW)
        return Forked(int(self._process.stdout.split()[-1]), out, err)


class ObservedJob(contextlib.ExitStack):
    """A job with a name and a state folder of its own. Closing it ends its processes."""

    def __init__(self, server, spawn, folder, port):
        super().__init__()
        self._server, self._spawn = server, spawn
        self.name, self.port, self.ranks = f"job-{uuid.uuid4().hex[:12]}", port, []
        self.folder = folder / self.name
        self.folder.mkdir()
        self.env = {"MUSTER_JOB": self.name, "XDG_STATE_HOME": self.folder / "state"}
        self.env["GO"] = self.folder / "go"
        self.callback(lambda: wait_until(lambda: not self.observers(), "the observer to end"))

    def fork(self, script, *args, **env):
        variables = {name: str(value) for name, value in (self.env | env).items()}
        log = self.folder / f"rank{len(self.ranks)}"
        self.ranks.append(self._server.start([SCRIPTS / script, *args], variables, log))
        self.callback(self.ranks[-1].close)
        return self.ranks[-1]

    def start(self, script, *args, size=3, absent=(), **env):
        """Starts the ranks with the variables that env:// needs."""
        common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port, "WORLD_SIZE": size}
        for rank in sorted(set(range(size)) - set(absent)):
            self.fork(script, *args, **common | {"RANK": rank, "LOCAL_RANK": rank} | env)
        return self

    def launch(self, *arguments, **env):
        """Runs Python afresh, with these arguments."""
        process = self._spawn([torch_python(), *arguments], env=self._server.env | self.env | env)
        self.callback(lambda: process.returncode is None and process.signal(signal.SIGTERM))
        return process

    def go(self):
        self.env["GO"].touch()

    def muster(self, *args):
        process = self._spawn([PREFIX / "bin/muster", *args], env=self.env)
        process.wait()
        return process

    def report(self, condition):
        """The first report of `muster why` that meets the condition."""
        latest = []

        def met():
            time.sleep(0.2)  # Each question makes the observer take stacks.
            why = self.muster("why", "--json")
            latest[:] = [why.stdout or why.stderr]
            return why.stdout and "state" in why.json and condition(why.json)

        try:
            wait_until(met, "a report", SLOW)
        except AssertionError as error:
            raise AssertionError(f"{error}; the latest was {latest}") from None
        return json.loads(latest[0])

    def naming(self, cause, *texts):
        """The first report that has this cause, and whose findings mention each of the texts."""

        def names(report):
            findings = report["findings"]
            said = json.dumps(findings, ensure_ascii=False)
            return findings and findings[0]["cause"] == cause and all(t in said for t in texts)

        return self.report(names)

    def observers(self):
        """The ids of this job's observer processes."""
        return observers_of(self.folder)
