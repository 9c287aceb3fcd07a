"""The emulated EFA device of tests/efa_device, under libfabric's real efa provider."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

from harness.fabric import HAS_DEBIANS_LIBFABRIC
from harness.process import PATIENCE, PREFIX

DEVICE = PREFIX / "libexec/libefa_device.so"
STRICT = PREFIX / "libexec/strict"
VERSIONS = ["1.17", "2"]
USUAL_VERSION = "1.17" if HAS_DEBIANS_LIBFABRIC else "2"
ALL = -1


class Counters(ctypes.Structure):
    """As in tests/efa_device/control.h, which describes them."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in (
            "packets_sent",
            "bytes_sent",
            "rdma_reads",
            "bytes_read",
            "not_ready",
            "registrations",
            "pinned_bytes",
            "peak_pinned_bytes",
            "bytes_in_flight",
            "peak_bytes_in_flight",
            "queue_pairs",
        )
    ]

    def __repr__(self):
        return " ".join(f"{name}={getattr(self, name)}" for name, _ in self._fields_)


def _libfabric_2():
    if "MUSTERTEST_LIBFABRIC" not in os.environ:
        raise RuntimeError("libfabric 2 comes from conda-forge: ./dev installs it with micromamba")
    return Path(os.environ["MUSTERTEST_LIBFABRIC"]) / "lib"


class Efa:
    """One fabric, kept in `folder`. Hosts are numbers."""

    def __init__(self, folder, libfabric_2=_libfabric_2):
        self.folder = Path(folder)
        self._libfabric_2 = libfabric_2
        self._device = ctypes.CDLL(str(DEVICE))
        self._nics = {}

    def env(self, host=0, nics=4, version=USUAL_VERSION, strict=False, **switches):
        """A rank's settings. Keywords are the ends of EFA_DEVICE_* variables, as in loss=0.1.

        `strict` puts tests/strict_fabric in front of the library.
        """
        assert version in VERSIONS
        if version == "1.17" and not HAS_DEBIANS_LIBFABRIC:
            pytest.skip("needs Debian 12's libfabric")
        self._nics[host] = max(nics, self._nics.get(host, 0))
        settings = {"dir": self.folder, "host": host, "nics": nics} | switches
        env = {
            f"EFA_DEVICE_{name.upper()}": str(int(value) if isinstance(value, bool) else value)
            for name, value in settings.items()
        }
        env |= {"LD_PRELOAD": str(DEVICE), "MUSTER_HOST_ID": f"host{host}"}
        # Loading the device makes the host's sysfs, which a test may then add to.
        ask = ["/usr/bin/printenv", "SYSFS_PATH"]
        sysfs = subprocess.check_output(ask, env=env, text=True, timeout=PATIENCE).rstrip("\n")
        env |= {"SYSFS_PATH": sysfs, "MUSTER_SYSFS_ROOT": sysfs}
        libraries = [self._libfabric_2()] if version == "2" else []
        if strict:
            assert (STRICT / "libfabric.so.1").exists(), "run ./dev build"
            if libraries:
                env["STRICT_FABRIC_REAL"] = str(libraries[0] / "libfabric.so.1")
            env["STRICT_FABRIC_SEED"] = str(switches.get("seed", 1))
            libraries.insert(0, STRICT)
        if libraries:
            env["LD_LIBRARY_PATH"] = ":".join(map(str, libraries))
        return env

    def cut(self, host, nic=None):
        """Silences one NIC of the host, or all."""
        self._device.efa_device_cut(bytes(self.folder), host, ALL if nic is None else nic, True)

    def mend(self, host, nic=None):
        self._device.efa_device_cut(bytes(self.folder), host, ALL if nic is None else nic, False)

    def counters(self, pid=None, host=None, nic=None):
        """The sum over the processes that match, running or ended, for one NIC or all."""
        counters = Counters()
        chosen = [ALL if value is None else value for value in (pid, host, nic)]
        self._device.efa_device_count(bytes(self.folder), *chosen, ctypes.byref(counters))
        return counters

    def nic_bytes(self, host):
        """For each NIC of the host, the bytes that it has sent or fetched by RDMA read."""
        each = [self.counters(host=host, nic=nic) for nic in range(self._nics[host])]
        return [counters.bytes_sent + counters.bytes_read for counters in each]
