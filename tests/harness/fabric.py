"""Settings that put a job on libfabric."""

import os
from pathlib import Path

import pytest

PROVIDERS = ["tcp;ofi_rxm", "udp;ofi_rxd"]


def newer_libfabric():
    """The folder that holds conda-forge's libfabric."""
    if "MUSTERTEST_LIBFABRIC" not in os.environ:
        pytest.skip("libfabric 2.6 comes from conda-forge, which needs micromamba")
    return Path(os.environ["MUSTERTEST_LIBFABRIC"]) / "lib"
