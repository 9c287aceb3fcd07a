"""The fixtures of every test with real processes. They use what `./dev build` has staged."""

import contextlib
import functools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.efa import Efa
from harness.fabric import newer_libfabric
from harness.job import Job
from harness.network import Network
from harness.observers import end_observers
from harness.ports import claim_port
from harness.process import PATIENCE, PREFIX, Process, wait_until
from harness.slurm import Slurm
from harness.systemd import Systemd

DAEMON_PORT = 29700


def staged(path):
    if not (PREFIX / path).exists():
        pytest.fail(f"{PREFIX / path} is missing: run ./dev build", pytrace=False)
    return PREFIX / path


@pytest.fixture
def spawn(tmp_path):
    """spawn(command, env=, host=, cwd=) starts a Process. A failed test shows its output."""
    processes = []

    def start(command, kind=Process, **options):
        processes.append(kind(command, tmp_path / f"process{len(processes)}", **options))
        return processes[-1]

    yield start
    for process in reversed(processes):
        process.close()
    end_observers(tmp_path)
    for process in [p for p in processes if p.command[0] != "unshare"][:20]:
        print(f"--- {process.pid} {process.command}")
        print(process.stdout[-2000:], process.stderr[-3000:], sep="", end="")
    for process in processes:
        assert "Sanitizer:" not in process.stderr, process.stderr


@pytest.fixture
def run(spawn):
    """run(command, env=, host=, cwd=, timeout=) returns a Process that has ended."""

    def finish(command, timeout=PATIENCE, **options):
        process = spawn(command, **options)
        process.stdin.close()
        process.wait(timeout)
        return process

    return finish


@pytest.fixture
def muster(run):
    """muster("why", "--json", ...) runs the CLI to its end; options are those of `run`."""
    return lambda *args, **options: run([staged("bin/muster"), *args], **options)


@pytest.fixture
def free_port():
    """free_port() is a loopback port that no other test has, below the ephemeral range."""
    with contextlib.ExitStack() as claims:
        yield functools.partial(claim_port, claims)


@pytest.fixture
def install():
    """A copy of the build that every user can run."""
    with tempfile.TemporaryDirectory(prefix="muster") as folder:
        for part in "bin", "lib", "libexec":
            shutil.copytree(PREFIX / part, Path(folder) / part, symlinks=True)
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def rank_program():
    return staged("libexec/rank")


@pytest.fixture
def new_job(spawn, free_port, rank_program):
    """new_job(size, root=, MUSTER_X=...) makes a Job. By default rank 0 listens on loopback."""

    def make(size, root=None, **env):
        return Job(spawn, rank_program, size, root or f"127.0.0.1:{free_port()}", env)

    return make


@pytest.fixture
def systemd(spawn, run, tmp_path):
    """A Systemd that has yet to boot. A failed test shows musterd's log."""
    system = Systemd(spawn, run, tmp_path)
    yield system
    if system.log.exists():
        print(system.log.read_text())


@pytest.fixture
def efa():
    """An Efa: a fabric of emulated devices. A test that asks for a missing libfabric is skipped."""
    staged("libexec/libefa_device.so")
    # Not tmp_path, which is kept, and can be too long for a device's path.
    with tempfile.TemporaryDirectory(prefix="efa") as folder:
        yield Efa(folder, newer_libfabric)


@pytest.fixture
def efa_job(new_job, efa):
    """efa_job(hosts, *steps, **settings) starts a job on the emulated EFA, and gives (job, ranks).

    `hosts` has each rank's host, as a number. Every rank calls init before `steps`. Settings in
    capitals are variables, and the others go to Efa.env.
    """

    def start(hosts, *steps, **settings):
        variables = {name: value for name, value in settings.items() if name.isupper()}
        device = {name: value for name, value in settings.items() if name not in variables}
        job = new_job(len(hosts), **variables)
        env = {host: efa.env(host, **device) for host in set(hosts)}
        return job, [job.start(r, "init", *steps, env=env[host]) for r, host in enumerate(hosts)]

    return start


def _answers(path):
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(PATIENCE)
        probe.connect(path)
        return probe.recv(1)


@pytest.fixture
def musterd(spawn, free_port):
    """musterd(*args, host=, env=, like=) starts a daemon, and waits until it serves.

    The Process also has `socket`, `state_dir`, `address` ("ip:port") and `root` (for MUSTER_ROOT).
    What starts later on the same simulated host uses it; on loopback, set MUSTER_DAEMON to its
    socket. `like=` an ended daemon restarts that one.
    """
    # Not tmp_path, which can be too long for a socket's address.
    with tempfile.TemporaryDirectory(prefix="musterd") as base:
        daemons = []

        def start(*args, host=None, env=None, like=None):
            if like:
                host, address, folder = like.host, like.address, like.state_dir.parent
            else:
                folder = Path(tempfile.mkdtemp(dir=base))
                if host:
                    address = f"{host.ip or f'[{host.ip6}]'}:{DAEMON_PORT}"
                else:
                    address = f"127.0.0.1:{free_port()}"
            path, state = str(folder / "socket"), folder / "state"
            flags = ["--listen", address, "--socket", path, "--state-dir", state]
            daemon = spawn([staged("bin/musterd"), *flags, *args], host=host, env=env)
            daemons.append(daemon)
            daemon.socket, daemon.state_dir = path, state
            daemon.address, daemon.root = address, f"musterd://{address}"
            wait_until(lambda: _answers(path) or daemon.returncode is not None, "musterd")
            assert daemon.returncode is None, daemon.stderr
            if host:
                host.daemon_socket = path
            return daemon

        yield start
        for daemon in daemons:
            daemon.kill()


@functools.cache
def _can_make_namespaces():
    command = ["unshare", "--net", "--mount", "true"]
    return os.geteuid() == 0 and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture
def network(spawn, tmp_path):
    """A Network with no hosts yet."""
    if not _can_make_namespaces():
        pytest.skip("simulated hosts need root, with the right to make namespaces")
    return Network(spawn, tmp_path)


@pytest.fixture
def start_slurm(spawn, tmp_path):
    """start_slurm(hosts, settings) makes a Slurm cluster, with further lines for slurm.conf."""
    unpacked = os.environ.get("MUSTERTEST_SLURM")
    if not unpacked:
        pytest.skip("./dev test provides Slurm")
    return lambda hosts, settings="": Slurm(spawn, hosts, unpacked, tmp_path, settings)


@pytest.fixture
def preflight(spawn, free_port):
    """preflight(hosts, *args, env=) starts a rank of it on each host, or on loopback for None.

    `env` gives the settings of a rank.
    """

    def start(hosts, *args, env=lambda rank: {}):
        root = f"{hosts[0].ip if hosts[0] else '127.0.0.1'}:{free_port()}"
        common = {"MUSTER_ROOT": root, "MUSTER_WORLD_SIZE": len(hosts)}
        command = [staged("bin/muster"), "preflight", *args]
        return [
            spawn(command, host=host, env=common | {"MUSTER_RANK": rank} | env(rank))
            for rank, host in enumerate(hosts)
        ]

    return start
