"""Child processes that end with the test."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PREFIX = REPOSITORY / "build"
# How the names of glibc's own libraries begin.
GLIBC = ("ld-linux", "libc.", "libdl.", "libm.", "libpthread.", "libresolv.", "librt.")

# How long anything may take that should happen "soon", on a loaded machine.
PATIENCE = 40


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return value


def environment(overrides=None, host=None):
    """An environment with nothing of the caller's job in it. A value of None unsets."""
    kept = ("HOME", "TMPDIR", "ASAN_OPTIONS", "LSAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS")
    env = {name: os.environ[name] for name in kept if name in os.environ}
    folders = (f"{PREFIX}/bin", os.environ.get("MUSTERTEST_PATH"), "/usr/bin:/bin:/usr/sbin:/sbin")
    env |= {"PATH": ":".join(filter(None, folders)), "LANG": "C.UTF-8"}
    env["MUSTER_DAEMON"] = host.daemon_socket if host else "none"
    env["XDG_STATE_HOME"] = PREFIX / "state"  # Reports stay out of the developer's own folder.
    if not host:
        env["MUSTER_SOCKET_IFNAME"] = "lo"
    env |= overrides or {}
    return {name: str(value) for name, value in env.items() if value is not None}


class Process:
    """A process in a session of its own, with its output in files.

    It is reaped only by close(), so until then its id cannot pass to another process.
    """

    def __init__(self, command, log, env=None, host=None, cwd=None):
        self.command = [str(word) for word in command]
        self.host = host
        self._out = log.with_suffix(".out")
        self._err = log.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *(host.enter(cwd) if host else [])]
                + self.command,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                bufsize=0,
                # Observers keep their reports there, and are found only by who shares it.
                env=environment({"XDG_STATE_HOME": log.parent / "state"} | (env or {}), host),
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self.stdin = self._popen.stdin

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
        """None while it runs; minus the signal, if one ended it."""
        info = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if info is None:
            return None
        return info.si_status if info.si_code == os.CLD_EXITED else -info.si_status

    def wait(self, timeout=PATIENCE):
        wait_until(lambda: self.returncode is not None, f"{self.command} to end", timeout)
        return self.returncode

    def wait_for_log(self, text, timeout=PATIENCE):
        wait_until(lambda: text in self.stderr, f"{text!r} from {self.command}", timeout)

    def signal(self, number):
        os.kill(self.pid, number)
        if number == signal.SIGSTOP:  # Its other threads run on for a moment.
            states = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
            wait_until(lambda: os.waitid(os.P_PID, self.pid, states), f"{self.command} to stop")

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()
        self.stdin.close()
