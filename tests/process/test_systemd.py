"""The shipped units, under a real systemd in namespaces of its own."""

import os
import re
import shutil
import socket
import subprocess
import time

import pytest

from harness.fixtures import staged
from harness.process import PATIENCE, REPOSITORY, wait_until

UNITS = REPOSITORY / "config/systemd"

OVERRIDES = """
[Service]
ExecStart=
ExecStart={musterd} --config {folder}/musterd.toml
WatchdogSec=4
RestartSec=0
TimeoutAbortSec=100ms
LoadCredential=cluster.key:{folder}/key
"""

CONFIG = """
metrics.listen = "127.0.0.1"
admin.listen = "127.0.0.1"
admin.cluster_key_file = "/run/credentials/musterd.service/cluster.key"
"""


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_hardening_is_rated_2_5_or_better(run):
    done = run(["systemd-analyze", "security", "--offline=true", UNITS / "musterd.service"])
    assert float(re.search(r"exposure level for musterd.service: ([\d.]+)", done.stdout)[1]) <= 2.5


@pytest.mark.unsanitized
def test_socket_activation_reload_and_watchdog(systemd, rank_program, tmp_path):
    shutil.copytree(UNITS, systemd.units, dirs_exist_ok=True)
    (tmp_path / "key").write_text("k" * 32)
    (tmp_path / "musterd.toml").write_text(CONFIG)
    overrides = OVERRIDES.format(musterd=staged("bin/musterd"), folder=tmp_path)
    systemd.override("musterd.service", "test", overrides)
    systemd.boot()
    inside, show = systemd.run, systemd.show

    assert inside("systemctl", "start", "musterd.socket").returncode == 0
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
    wait_until(lambda: "reloading the config" in systemd.log.read_text())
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
