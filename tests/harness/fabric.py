"""Settings that put a job on libfabric."""

import os
from pathlib import Path

import pytest

from harness.process import PREFIX

PROVIDERS = ["tcp;ofi_rxm", "udp;ofi_rxd"]


def strict(**settings):
    """The strict stand-in for EFA; keywords are the ends of its STRICT_FABRIC_* variables."""
    assert (PREFIX / "libexec/strict/libfabric.so.1").exists(), "run ./dev build"
    env = {f"STRICT_FABRIC_{name.upper()}": value for name, value in settings.items()}
    return env | {"LD_LIBRARY_PATH": PREFIX / "libexec/strict"}


def newer_libfabric():
    """The folder that holds conda-forge's libfabric."""
    if "MUSTERTEST_LIBFABRIC" not in os.environ:
        pytest.skip("libfabric 2.6 comes from conda-forge, which needs micromamba")
    return Path(os.environ["MUSTERTEST_LIBFABRIC"]) / "lib"


def fake_sysfs(root, driver="efa", counters=None):
    """A sysfs with one RDMA device."""
    pci = root / "devices/0000:00:1d.0"
    device = root / "class/infiniband/rdmap0s29"
    folder = device / "ports/1/hw_counters"
    folder.mkdir(parents=True)
    pci.mkdir(parents=True)
    (pci / "device").write_text("0xefa0\n")
    (pci / "driver").symlink_to(f"../../bus/pci/drivers/{driver}")
    (device / "device").symlink_to(pci)
    for name, value in (counters or {}).items():
        (folder / name).write_text(f"{value}\n")
    return {"MUSTER_SYSFS_ROOT": root}
