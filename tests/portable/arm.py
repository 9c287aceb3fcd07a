"""The aarch64 build, under QEMU. That shows its arithmetic, but not its memory ordering."""

import shutil

import pytest

from harness import PREFIX, REPOSITORY

RELEASES = PREFIX / "release"
PROCESSORS = {
    "neon": "neoverse-n1",
    "sve-128": "max,sve128=on",
    "sve-256": "max,sve256=on",
    "sve-512": "max,sve512=on",
}


def release(arch):
    (install,) = RELEASES.glob(f"muster-*-linux-{arch}")
    return install


@pytest.fixture
def qemu(cache):
    sysroot = cache / "compiler-aarch64/aarch64-conda-linux-gnu/sysroot"
    return lambda processor: ["qemu-aarch64", "-L", sysroot, "-cpu", PROCESSORS[processor]]


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_kernels(run, qemu, processor):
    tests = run([*qemu(processor), RELEASES / "kernels_test-aarch64"], timeout=280)
    assert tests.returncode == 0
    assert tests.stdout.count("checked instruction set") == (1 if processor == "neon" else 2)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("processor", ["neon", "sve-256"])
def test_an_arm_rank_gets_the_bits_that_an_x86_rank_does(
    run, spawn, qemu, cache, free_port, tmp_path, processor, transport
):
    programs = {}
    for arch in ("x86_64", "aarch64"):
        compiler = cache / f"compiler-{arch}/bin/{arch}-conda-linux-gnu-gcc"
        library = release(arch) / "lib"
        flags = [f"-I{release(arch)}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lmuster"]
        source = REPOSITORY / "tests/portable/digests.c"
        assert run([compiler, source, *flags, "-o", tmp_path / arch]).returncode == 0
        programs[arch] = [*(qemu(processor) if arch == "aarch64" else []), tmp_path / arch]

    def digests(*archs):
        env = {"MUSTER_ROOT": f"127.0.0.1:{free_port()}", "MUSTER_WORLD_SIZE": 2}
        env["MUSTER_TRANSPORT"] = transport
        ranks = [spawn(programs[a], env=env | {"MUSTER_RANK": r}) for r, a in enumerate(archs)]
        assert [rank.wait(200) for rank in ranks] == [0, 0]
        return [rank.stdout for rank in ranks]

    expected, _ = digests("x86_64", "x86_64")
    assert len(set(expected.splitlines())) > 100
    assert digests("x86_64", "aarch64") == [expected, expected]


def test_the_daemon_starts(spawn, run, qemu, free_port, tmp_path):
    shutil.copytree(release("aarch64"), tmp_path / "moved", symlinks=True)
    flags = ["--listen", f"127.0.0.1:{free_port()}", "--state-dir", "state", "--socket", "./socket"]
    daemon = spawn([*qemu("neon"), tmp_path / "moved/bin/musterd", *flags], cwd=tmp_path)
    daemon.wait_for_log("serving gRPC")
