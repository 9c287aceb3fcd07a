import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
import muster.testing
from harness import PREFIX, wait_until
from harness.python import package_environment, torch_python


@pytest.fixture
def library(monkeypatch, tmp_path):
    """Lets this process use the staged library, on loopback."""
    for name in [name for name in os.environ if name.startswith(("MUSTER_", "NCCL_", "HCCL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MUSTER_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MUSTER_DAEMON", "none")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    ctypes.CDLL(str(PREFIX / "lib/libmuster.so.0"))


def run_native(size, function, timeout=30):
    """muster.testing.run, on libmuster. That threads can be ranks shows the GIL to be released."""
    info = muster.get_root_info()

    def act(rank):
        options = {"connect_timeout": 30, "exec_timeout": timeout}
        with muster.init(root_info=info, rank=rank, world_size=size, **options) as comm:
            return function(comm)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(act, range(size)))


@pytest.fixture
def native(library):
    return run_native


@pytest.fixture(params=["reference", "native"])
def ranks(request):
    """ranks(size, function) runs a job on each implementation in turn."""
    return request.getfixturevalue("native") if request.param == "native" else muster.testing.run


@pytest.fixture
def package(tmp_path):
    return package_environment(tmp_path)


@pytest.fixture
def python():
    """An interpreter with PyTorch."""
    return torch_python() or pytest.skip("PyTorch comes from conda-forge: install micromamba")


@pytest.fixture
def newest_python():
    return torch_python("torch_newest") or pytest.skip("./dev pytest installs the newest PyTorch")


@pytest.fixture(params=["python", "newest_python"])
def each_python(request):
    """PyTorch 2.13, where the backend is a ProcessGroup, and the newest, where it is a Backend."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def why(run):
    """why(until, *flags, **options) is the first JSON report for which `until` holds."""

    def ask(until=lambda report: True, *flags, **options):
        def look():
            answer = run([PREFIX / "bin/muster", "why", "--json", *flags], **options)
            return answer.returncode in (0, 1) and until(answer.json) and answer.json

        return wait_until(look, "the report", 120)

    return ask
