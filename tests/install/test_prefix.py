"""An install, moved away from the checkout, builds and runs the examples."""

import shutil

import pytest

from harness import PREFIX, REPOSITORY

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture
def prefix(tmp_path):
    for folder in ("bin", "include", "lib"):
        shutil.copytree(PREFIX / folder, tmp_path / "moved" / folder, symlinks=True)
    return tmp_path / "moved"


def test_c_program_builds_with_pkg_config_alone(prefix, run, tmp_path):
    flags = "-std=c99 -Wall -Wextra -Werror -pedantic $(pkg-config --cflags --libs muster)"
    built = run(
        ["sh", "-c", f"cc {EXAMPLES}/all_reduce.c {flags} -o {tmp_path}/app"],
        env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"},
    )
    assert built.returncode == 0
    assert str(prefix) in run(["ldd", tmp_path / "app"]).stdout

    job = run([prefix / "bin/muster", "run", "-n", 4, "--", tmp_path / "app"])
    assert job.returncode == 0
    assert sorted(job.stdout.splitlines()) == [
        f"[{rank}] rank {rank} of 4: summed 1048576 floats, 0 wrong" for rank in range(4)
    ]


def test_cpp_programs_build_with_cmake(prefix, run, tmp_path, free_port):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(app CXX)
        set(CMAKE_CXX_STANDARD 17)
        add_compile_options(-Wall -Wextra -Werror -pedantic)
        find_package(muster 0.1 REQUIRED)
        link_libraries(muster::muster)
        add_executable(neighbours {EXAMPLES}/neighbours.cc)
        add_executable(cpp_api {REPOSITORY}/tests/install/cpp_api.cc)
    """)
    script = f"cmake -B out -DCMAKE_PREFIX_PATH={prefix} && cmake --build out"
    assert run(["sh", "-c", script], cwd=tmp_path, timeout=200).returncode == 0

    launch = [prefix / "bin/muster", "run", "-n", 3, "--"]
    assert sorted(run([*launch, tmp_path / "out/neighbours"]).stdout.splitlines()) == [
        "[0] rank 0 follows 2; its half sums to 2",
        "[1] rank 1 follows 0; its half sums to 1",
        "[2] rank 2 follows 1; its half sums to 2",
    ]
    checks = run([*launch, tmp_path / "out/cpp_api"], env={"ENDPOINT": f"127.0.0.1:{free_port()}"})
    assert (checks.returncode, checks.stdout.count("passed")) == (0, 3)
