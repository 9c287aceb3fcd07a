"""The Debian package, installed by dpkg on a simulated host whose changes go to an overlay."""

import platform
import re
import shutil

import pytest

from harness import BENCH, PREFIX, REPOSITORY, assert_bench_is_right


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs Debian's dpkg-dev")
def test_installs_runs_the_main_job_and_purges(network, run, tmp_path):
    install, scripts = tmp_path / "install", REPOSITORY / "tools/package"
    for folder in ("bin", "include", "lib", "libexec"):
        shutil.copytree(PREFIX / folder, install / folder, symlinks=True)
    assert run([scripts / "documents.sh", install / "bin", install]).returncode == 0
    for manual in (install / "share/doc/muster").rglob("*.md"):
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", manual.read_text()):
            assert (manual.parent / link).exists(), f"{manual.name} links to {link}"
    packed = run([scripts / "deb.sh", install, tmp_path, platform.machine()], timeout=200)
    assert packed.returncode == 0
    [deb] = tmp_path.glob("muster_*.deb")
    host = network.add_host()
    host.sh("""
        mount -t tmpfs none /run
        for folder in etc usr var; do
            mkdir /run/$folder.upper /run/$folder.work
            mount -t overlay none /$folder \\
                -o lowerdir=/$folder,upperdir=/run/$folder.upper,workdir=/run/$folder.work
        done
    """)

    def sh(script):
        env = {"PATH": "/usr/bin:/usr/sbin"}
        done = run(["sh", "-ec", script], host=host, env=env, cwd=tmp_path, timeout=200)
        assert done.returncode == 0
        return done.stdout

    depends = sh(f"dpkg-deb --field {deb} Depends")
    assert "libc6" in depends
    assert ("libgrpc" in depends) != (install / "lib/muster").exists()
    sh(f"dpkg --no-triggers --path-include='/usr/share/*' --install {deb}")
    sh("test -L /etc/systemd/system/sockets.target.wants/musterd.socket")
    sh("musterd --config /etc/muster/musterd.toml --check-config")
    page = sh("zcat /usr/share/man/man1/muster-run.1.gz")
    assert "roll\\-call" in page
    assert "launcher\n.SH SYNOPSIS\n.nf\n\\&muster run [" in page
    assert "suspect\\-hosts" in sh("zcat /usr/share/man/man1/muster-hosts.1.gz")
    assert "minbytes" in sh("zcat /usr/share/man/man1/muster-bench-all_reduce.1.gz")
    assert "MusterJobStuck" in sh("cat /usr/share/muster/alerts.yml")
    sh("test -s /usr/share/man/man8/musterd.8.gz; bash -n /usr/share/bash-completion/*/muster")

    table = sh(f"muster run -n 4 -- {BENCH}")
    assert_bench_is_right(table.replace("[0] ", ""))
    sh("cc /usr/share/doc/muster/examples/all_reduce.c $(pkg-config --cflags --libs muster)")
    assert sh("muster run -n 4 -- ./a.out").count(" 0 wrong") == 4

    sh("dpkg --no-triggers --purge muster; test ! -e /usr/bin/muster -a ! -e /etc/muster")
    sh("test ! -L /etc/systemd/system/sockets.target.wants/musterd.socket")
