"""Settings that put a job on libfabric."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PROVIDERS = ["tcp;ofi_rxm", "udp;ofi_rxd"]


def _has_debians_libfabric():
    if not shutil.which("fi_info"):
        return False
    return b"libfabric: 1.17." in subprocess.check_output(["fi_info", "--version"], timeout=60)


# Where this is false, tests run on conda-forge's libfabric, and those about 1.17 are skipped.
HAS_DEBIANS_LIBFABRIC = _has_debians_libfabric()


def any_libfabric():
    """Variables under which a rank finds a libfabric."""
    if HAS_DEBIANS_LIBFABRIC or "MUSTERTEST_LIBFABRIC" not in os.environ:
        return {}
    return {"LD_LIBRARY_PATH": newer_libfabric()}


def newer_libfabric():
    """The folder that holds conda-forge's libfabric."""
    if "MUSTERTEST_LIBFABRIC" not in os.environ:
        pytest.skip("libfabric 2.6 comes from conda-forge, which needs micromamba")
    return Path(os.environ["MUSTERTEST_LIBFABRIC"]) / "lib"
