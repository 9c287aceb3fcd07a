"""What the .deb and the .rpm do to musterd's units, under this machine's systemd."""

import shutil

import pytest

from harness import BENCH, REPOSITORY, assert_bench_is_right, wait_until

UNITS = ["musterd.socket", "musterd.service"]
JOB = f"muster run -n 4 -- {BENCH}"


def commands(kind, cache, folder):
    """How to install, upgrade and remove the package, with a package database in `folder`."""
    if kind == "deb":
        (package,) = REPOSITORY.glob("dist/*_amd64.deb")
        shutil.copytree("/var/lib/dpkg", folder / "dpkg")
        dpkg = f"dpkg --admindir {folder}/dpkg --no-triggers"
        return (
            f"{dpkg} --install {package}",
            f"{dpkg} --install {package}",
            f"{dpkg} --purge muster",
        )
    (package,) = REPOSITORY.glob("dist/*.x86_64.rpm")
    rpm = f"{cache}/rpm/bin/rpm --dbpath {folder}/rpm --nodeps --define '_tmppath /var/tmp'"
    upgrade = f"{rpm} --reinstall {package}"
    return f"{rpm} --install {package}", upgrade, f"{rpm} --erase muster"


@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_install_upgrade_and_removal(systemd, cache, tmp_path, kind):
    def sh(script):
        done = systemd.run("sh", "-ec", script, PATH="/usr/bin:/usr/sbin", TMPDIR="/var/tmp")
        assert done.returncode == 0
        return done.stdout

    def states():
        return {(systemd.show("UnitFileState", u), systemd.show("ActiveState", u)) for u in UNITS}

    install, upgrade, remove = commands(kind, cache, tmp_path)
    systemd.boot(installable=True)
    # A container's image forbids packages to start services.
    sh("rm -f /usr/sbin/policy-rc.d")

    sh(install)
    assert states() == {("enabled", "active")}
    assert_bench_is_right(sh(f"MUSTER_JOB=train {JOB}").replace("[0] ", ""))
    wait_until(lambda: sh("ls /var/lib/muster").strip().endswith(".report"))

    first = systemd.show("MainPID")
    sh(f"echo 'max_jobs = 7' >/etc/muster/musterd.toml; {upgrade}")
    assert states() == {("enabled", "active")}
    assert systemd.show("MainPID") != first
    assert sh("cat /etc/muster/musterd.toml") == "max_jobs = 7\n"
    assert '"finished"' in sh("muster why train --json")

    sh(f"systemctl disable --now {' '.join(UNITS)}; {upgrade}")
    assert states() == {("disabled", "inactive")}

    sh(f"systemctl enable --now {' '.join(UNITS)}; {remove}")
    assert states() == {("", "inactive")}
    assert sh("find /etc/systemd /usr/bin /usr/lib/systemd -name 'muster*'") == ""
