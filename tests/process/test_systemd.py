"""The shipped units, under a real systemd in namespaces of its own."""

import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness.fixtures import staged
from harness.process import PATIENCE, REPOSITORY, wait_until

UNITS = REPOSITORY / "config/systemd"
UNSHARE = ["unshare", "-Urmpfiun", "--mount-proc", "--kill-child"]

# The namespace has one user, no journal and no right to make devices.
# The build may be in a home or in /tmp.
OVERRIDES = """
[Unit]
DefaultDependencies=no
[Service]
DynamicUser=no
PrivateDevices=no
PrivateTmp=no
ProtectHome=no
LimitNOFILE=1024
WatchdogSec=4
RestartSec=0
TimeoutAbortSec=100ms
StandardOutput=append:{folder}/log
StandardError=inherit
LoadCredential=cluster.key:{folder}/key
"""

CONFIG = """
metrics.listen = "127.0.0.1"
admin.listen = "127.0.0.1"
admin.cluster_key_file = "/run/credentials/musterd.service/cluster.key"
"""


def test_hardening_is_rated_2_5_or_better(run):
    done = run(["systemd-analyze", "security", "--offline=true", UNITS / "musterd.service"])
    assert float(re.search(r"exposure level for musterd.service: ([\d.]+)", done.stdout)[1]) <= 2.5


@pytest.fixture
def inside(spawn, run, tmp_path):
    """Boots systemd with musterd.socket; inside(*command) runs a command beside it."""
    if os.geteuid() != 0 or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("systemd needs root, with the right to make namespaces")
    units = tmp_path / "units"
    shutil.copytree(UNITS, units)
    service = units / "musterd.service"
    (tmp_path / "key").write_text("k" * 32)
    config = tmp_path / "musterd.toml"
    config.write_text(CONFIG)
    text = service.read_text().replace(
        "/usr/bin/musterd", f"{staged('bin/musterd')} --config {config}"
    )
    service.write_text(text + OVERRIDES.format(folder=tmp_path))
    with (units / "musterd.socket").open("a") as unit:
        unit.write("[Unit]\nDefaultDependencies=no\n")
    (units / "test.target").write_text("[Unit]\nDefaultDependencies=no\nWants=musterd.socket\n")
    outer = spawn([*UNSHARE, Path(__file__).with_name("boot_systemd.sh"), tmp_path])
    children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
    init = wait_until(lambda: children.read_text().strip(), "systemd")

    def up():
        assert outer.returncode is None, outer.stderr
        return (
            Path(f"/proc/{init}/comm").read_text() == "systemd\n"
            and Path(f"/proc/{init}/root/run/muster/musterd.sock").exists()
        )

    wait_until(up, "musterd.socket")
    enter = ["nsenter", "--target", init, "--user", "--mount", "--pid", "--net"]
    yield lambda *command, **env: run([*enter, *command], env={"MUSTER_DAEMON": None} | env)
    if (tmp_path / "log").exists():
        print((tmp_path / "log").read_text())


@pytest.mark.unsanitized
def test_socket_activation_reload_and_watchdog(inside, rank_program, tmp_path):
    def show(name):
        return inside("systemctl", "show", "--value", "-p", name, "musterd.service").stdout.strip()

    assert show("ActiveState") == "inactive"
    job = {"MUSTER_ROOT": "musterd://127.0.0.1", "MUSTER_JOB": "train"}
    rank = inside(rank_program, "init", "barrier", MUSTER_RANK=0, MUSTER_WORLD_SIZE=1, **job)
    assert rank.returncode == 0
    wait_until(lambda: show("ActiveState") == "active")
    wait_until(lambda: "jobs joining" in show("StatusText"))
    first = show("MainPID")
    beat = show("WatchdogTimestampMonotonic")
    time.sleep(1)  # Each look starts a process.
    wait_until(lambda: show("WatchdogTimestampMonotonic") != beat, "a watchdog ping")

    assert inside("systemctl", "reload", "musterd.service").returncode == 0
    wait_until(lambda: "reloading the config" in (tmp_path / "log").read_text())
    assert show("MainPID") == first

    wait_until(lambda: inside("ls", "/var/lib/muster").stdout.strip().endswith(".report"))
    assert inside("kill", "-STOP", first).returncode == 0
    # The socket holds the question until the watchdog has replaced the daemon.
    answer = inside("muster", "why", "train", "--json", "--timeout", PATIENCE)
    assert answer.json["state"] == "finished"
    assert show("NRestarts") == "1"

    assert inside("systemctl", "stop", "musterd.service").returncode == 0
    assert show("Result") == "success"


def test_lines_to_the_journal_carry_a_priority():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        stream = os.fstat(theirs.fileno())
        subprocess.run(
            [staged("bin/musterd"), "--config", "/absent"],
            env={"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"},
            stderr=theirs,
            timeout=PATIENCE,
        )
        assert ours.recv(1000).startswith(b"<3>cannot read /absent")
