"""The wheel, built by pip and installed outside the checkout."""

import subprocess
import sys

import pytest

from harness import GLIBC, REPOSITORY

SYSTEM_LIBRARIES = (*GLIBC, "libgcc_s.", "libstdc++.", "libz.", "libatomic.")


@pytest.mark.timeout(1200)
def test_the_installed_wheel_runs_the_main_job(run, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", venv], check=True)
    # pip gets the caller's environment, which says where the package index is.
    subprocess.run([venv / "bin/pip", "install", "-q", REPOSITORY], check=True)

    def muster_run(*command):
        env = {"PATH": f"{venv}/bin:/usr/bin:/bin"}
        done = run(["muster", "run", "-n", 4, "--", *command], env=env, cwd=tmp_path)
        assert done.returncode == 0
        return done.stdout

    assert "float" in muster_run("muster", "bench", "all_reduce", "-b", 8, "-e", "64K", "-f", 8)
    assert muster_run("python", REPOSITORY / "examples/sharded_matmul.py").count("match") == 3

    assert (
        muster_run("python", "-c", "import sys; print(*sys.modules)").count("_muster_startup") == 4
    )

    (bundle,) = venv.glob("lib/*/site-packages/muster/_bundle")
    assert f"=> {bundle}/lib/" in run(["ldd", bundle / "lib/libnccl-profiler-muster.so"]).stdout
    rank = [REPOSITORY / "tests/process/observed_rank.py", bundle / "lib/libmuster.so.0", "toy"]
    muster_run("python", *rank)
    assert run([venv / "bin/muster", "why", "--json"]).json["state"] == "finished"

    assert run([venv / "bin/musterd", "--version"]).returncode == 0
    (notices,) = venv.glob("lib/*/site-packages/libmuster-*.dist-info/licenses")
    assert all(list(notices.glob(f"*{name}*/*")) for name in ("grpc", "protobuf", "boost"))

    programs = ("lib/libmuster.so.0", "bin/muster", "bin/musterd", "libexec/muster-observer")
    for line in run(["ldd", *(bundle / name for name in programs)]).stdout.split("\n"):
        name, found, path = line.strip().partition(" => ")
        assert not found or name.startswith(SYSTEM_LIBRARIES) or path.startswith(str(venv)), line
