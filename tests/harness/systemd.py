"""A real systemd, as the first process of namespaces of its own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.process import wait_until

UNSHARE = ["unshare", "-Urmpfiun", "--mount-proc", "--kill-child"]
NO_DEPENDENCIES = "[Unit]\nDefaultDependencies=no\n"
# The namespace has one user, no journal and no right to make devices.
# The build may be in a home or in /tmp.
SERVICE = """
[Service]
DynamicUser=no
PrivateDevices=no
PrivateTmp=no
ProtectHome=no
LimitNOFILE=1024
StandardOutput=append:{log}
StandardError=inherit
"""


class Systemd:
    """Boots with no service running. Of the machine's files, only `folder` can be changed."""

    def __init__(self, spawn, run, folder):
        if os.geteuid() != 0 or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("systemd needs root, with the right to make namespaces")
        if not shutil.which("systemctl"):
            pytest.skip("needs systemd")
        self._spawn, self._run, self._folder = spawn, run, folder
        self._init = None
        self.units = folder / "units"
        self.log = folder / "log"
        self.override("musterd.socket", "namespace", NO_DEPENDENCIES)
        self.override(
            "musterd.service", "namespace", NO_DEPENDENCIES + SERVICE.format(log=self.log)
        )
        (self.units / "test.target").write_text(NO_DEPENDENCIES)

    def override(self, unit, name, text):
        (self.units / f"{unit}.d").mkdir(parents=True, exist_ok=True)
        (self.units / f"{unit}.d/{name}.conf").write_text(text)

    def boot(self, installable=False):
        """With `installable`, /etc and /usr take changes in memory, and their units count too."""
        script = [Path(__file__).with_name("boot_systemd.sh"), self._folder]
        units = [str(self.units)]
        if installable:
            script += ["/etc", "/usr"]
            units += ["/etc/systemd/system", "/usr/lib/systemd/system"]
        outer = self._spawn([*UNSHARE, *script], env={"SYSTEMD_UNIT_PATH": ":".join(units)})
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
        self._init = wait_until(lambda: children.read_text().strip(), "systemd")

        def up():
            assert outer.returncode is None, outer.stderr
            return Path(f"/proc/{self._init}/root/run/systemd/private").exists()

        wait_until(up, "systemd's socket")

    def run(self, *command, **env):
        """Runs a command beside systemd."""
        enter = ["nsenter", "--target", self._init, "--user", "--mount", "--pid", "--net"]
        return self._run([*enter, *command], env={"MUSTER_DAEMON": None} | env)

    def show(self, name, unit="musterd.service"):
        return self.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()
