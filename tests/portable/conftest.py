"""Root file systems that have nothing of the build, for `./dev test --packages`."""

import os
import shlex
from pathlib import Path

import pytest

from harness import REPOSITORY

# The script that enters one. Its changes go to memory, and the checkout is seen read-only.
ENTER = """
    mount -t tmpfs none {work}
    mkdir {work}/upper {work}/work {work}/root
    mount -t overlay none -o lowerdir={lower},upperdir={work}/upper,workdir={work}/work {work}/root
    cd {work}/root
    mkdir -p proc dev sys tmp old etc bin src .{bare}
    chmod 1777 tmp
    for folder in proc dev sys; do mount --rbind /$folder $folder; done
    mount --bind -o ro {repository} src
    mount --bind -o ro {bare} .{bare}
    [ -e bin/sh ] || ln -s {bare}/bin/bash bin/sh
    {outside}
    pivot_root . old
    cd /tmp
    exec /bin/sh -ec {script}
"""


@pytest.fixture
def cache():
    return Path(os.environ["MUSTERTEST_CACHE"])


@pytest.fixture
def inside(run, cache, tmp_path):
    """inside(system, script) runs a script that must succeed, and gives its output.

    `system` is "debian-11"; "glibc-2.28", which is the C library of the pinned compiler and nothing
    else; or a folder. Each gets a shell and a Python. `outside` runs first, in the new root's
    folder. Without `env`, there is no network but loopback.
    """
    systems = {
        "debian-11": cache / "bullseye",
        "glibc-2.28": cache / "compiler-x86_64/x86_64-conda-linux-gnu/sysroot",
    }

    def enter(system, script, outside="", env=None):
        bare = cache / "bare"
        path = f"export PATH=/usr/bin:/bin:/usr/sbin:/sbin:{bare}/bin; "
        setup = ENTER.format(
            work=tmp_path / "mounts",
            lower=systems.get(system, system),
            repository=REPOSITORY,
            bare=bare,
            outside=outside if env else f"ip link set lo up; {outside}",
            script=shlex.quote(path + script),
        )
        (tmp_path / "mounts").mkdir()
        spaces = ["--mount", "--pid", "--fork", "--kill-child", *([] if env else ["--net"])]
        command = ["unshare", *spaces, "--mount-proc", "sh", "-ec", setup]
        done = run(command, env=(env or {}) | {"XDG_STATE_HOME": "/tmp/state"}, timeout=3000)
        assert done.returncode == 0
        return done.stdout

    return enter
