"""Runs the Python package from the source tree, on the staged library."""

import os
from pathlib import Path

import tomllib

from harness.process import PREFIX, REPOSITORY

SOURCE = REPOSITORY / "client/python"


def torch_python(name="torch"):
    """The interpreter that has PyTorch, or None. `name` is that of its list in tools/packages."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = os.environ.get(f"MUSTERTEST_{name.upper()}") or cache / "muster" / name
    python = Path(prefix) / "bin/python"
    return python if python.exists() else None


def package_environment(folder):
    """Variables under which the package looks installed, entry points included."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    info = folder / "site" / "muster-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: muster\nVersion: 0\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{k} = {v}" for k, v in entries.items()), sep="\n", file=file)
    return {
        "PYTHONPATH": f"{SOURCE}:{info.parent}",
        "LD_LIBRARY_PATH": PREFIX / "lib",
        "OMP_NUM_THREADS": 1,
        "GLOO_SOCKET_IFNAME": "lo",
    }
