"""Each x86-64 artefact in dist/ installs, and runs the main job, where nothing else is."""

import os
import re
import shutil
import subprocess
import zipfile

import pytest

from harness import BENCH, GLIBC, REPOSITORY, assert_bench_is_right

DIST = REPOSITORY / "dist"
# With a daemon as the job's root, so that musterd is tried too.
MAIN_JOB = f"""
    musterd --listen 127.0.0.1:29700 --socket /tmp/socket --state-dir /tmp/reports 2>log &
    export MUSTER_DAEMON=/tmp/socket MUSTER_ROOT=musterd://127.0.0.1 MUSTER_WORLD_SIZE=4
    export MUSTER_JOB=main MUSTER_CONNECT_TIMEOUT=60
    for rank in 1 2 3; do MUSTER_RANK=$rank {BENCH} >/dev/null & done
    MUSTER_RANK=0 {BENCH}
    test -S /tmp/socket.admin
    unset MUSTER_ROOT MUSTER_WORLD_SIZE MUSTER_JOB
"""
PYTHON_JOB = "muster run -n 4 -- python /src/examples/sharded_matmul.py >out; python -c "
PYTHON_JOB += "\"assert open('out').read().count('match') == 3\""
SYSTEMS = ["glibc-2.28", "debian-11"]


def the(pattern):
    (path,) = DIST.glob(pattern)
    return path


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_tarball_runs_wherever_it_is_unpacked(inside, system):
    unpack = f"mkdir 'any where'; tar -xzf {the('*-linux-x86_64.tar.gz')} -C 'any where'"
    script = 'PATH=$(echo "/any where"/*/bin):$PATH\n' + MAIN_JOB
    assert_bench_is_right(inside(system, script, outside=unpack))


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_wheel(inside, system):
    wheel = the("*-manylinux_2_28_x86_64.whl").name
    script = f"""
        python -m venv --system-site-packages venv
        PATH=/tmp/venv/bin:$PATH
        pip install -q --no-index /src/dist/{wheel}
        {MAIN_JOB}
        {PYTHON_JOB}
    """
    assert_bench_is_right(inside(system, script))


def test_the_deb(inside):
    script = f"""
        dpkg --install /src/dist/{the("*_amd64.deb").name} >&2
        grep -q "WIDE Project" /usr/share/doc/muster/copyright
        LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu musterd --version >&2
        {MAIN_JOB}
        dpkg --purge muster >&2
        test ! -e /usr/lib/muster
    """
    assert_bench_is_right(inside("debian-11", script))


def test_the_rpm(inside, cache):
    # That system has glibc, but no database that says so.
    rpm = f"{cache}/rpm/bin/rpm --root $PWD --dbpath /rpmdb"
    install = f"{rpm} --install --nodeps {the('*.x86_64.rpm')} >&2; {rpm} --verify --nodeps muster"
    script = "test -s /usr/lib/systemd/system/musterd.service -a -e /usr/lib64/libmuster.so.0\n"
    assert_bench_is_right(inside("glibc-2.28", script + MAIN_JOB, outside=install))


@pytest.mark.timeout(3000)
def test_pip_builds_from_a_git_url_without_root_or_a_compiler(inside, cache, tmp_path):
    subprocess.run(["git", "clone", "-q", "--bare", REPOSITORY, tmp_path / "git"], check=True)
    outside = f"""
        cp -r {tmp_path}/git muster.git
        cp {shutil.which("micromamba")} usr/local/bin
        cp -rL --parents /etc/resolv.conf /etc/hosts /etc/ssl/certs/ca-certificates.crt .
        echo user:x:1000:1000::/tmp:/bin/sh >>etc/passwd
        mount --rbind {cache} .{cache}
    """
    script = f"""
        export HOME=/tmp XDG_CACHE_HOME={cache.parent} PATH=/usr/local/bin:$PATH
        python -m venv --system-site-packages venv
        PATH=/tmp/venv/bin:$PATH
        unshare --user --map-user=1000 --map-group=1000 pip install -q git+file:///muster.git
        {PYTHON_JOB}
    """
    # pip gets the caller's environment, which says where the package index is.
    inside("debian-11", script, outside=outside, env=dict(os.environ))


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_nothing_is_needed_but_glibc_2_28_and_nothing_of_others_is_exported(arch, run, tmp_path):
    shutil.unpack_archive(the(f"*-linux-{arch}.tar.gz"), tmp_path / "install")
    (install,) = (tmp_path / "install").iterdir()
    own = {path.name for path in install.glob("lib/**/*.so*")}
    for file in (*install.glob("bin/*"), *install.glob("libexec/*"), *install.glob("lib/**/*.so*")):
        facts = subprocess.check_output(["readelf", "-dVW", file], text=True)
        needed = set(re.findall(r"NEEDED.*\[(.*)\]", facts))
        may_bundle = file.name == "musterd" or file.parent.name == "muster"
        others = {name for name in needed if not name.startswith(GLIBC)}
        assert others <= (own if may_bundle else {"libmuster.so.0"}), file
        assert all(int(minor) <= 28 for minor in re.findall(r"GLIBC_2\.(\d+)", facts)), file
        assert all(path.startswith("$ORIGIN") for path in re.findall(r"PATH.*\[(.*)\]", facts))
        # LD_LIBRARY_PATH would come before a RUNPATH, with a cluster's own libstdc++.
        assert not may_bundle or "(RUNPATH)" not in facts, file

    symbols = run(["readelf", "--dyn-syms", "-W", install / "lib/libmuster.so.0"]).stdout
    defined = re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\S+)", symbols)
    assert defined
    assert [name for name in defined if not name.startswith("muster_")] == []

    carried = {"libabseil", "libprotobuf", "boringssl", "libgrpc", "libhwy", "libstdcxx", "openssl"}
    carried |= {"address_sorting", "libgcc", "utf8_range"}
    assert "GNU GENERAL PUBLIC" in (install / "share/doc/muster/notices/libgcc/COPYING").read_text()
    assert carried <= {path.name for path in install.glob("share/doc/muster/notices/*")}
    in_wheel = zipfile.ZipFile(the(f"*_{arch}.whl")).namelist()
    assert all(any(f"licenses/{name}/" in each for each in in_wheel) for name in carried)
