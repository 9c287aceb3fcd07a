"""Collectives on NumPy arrays and PyTorch tensors, with errors that name the rank at fault."""

from muster._communicator import Communicator
from muster._completion import Request
from muster._engine import Op, RankInfo, Store
from muster._errors import (
    AbortedError,
    ArgumentError,
    DeadlineError,
    Error,
    LocalError,
    MismatchError,
    PeerFailedError,
    UsageError,
)
from muster._init import get_root_info, init, release_root, version
from muster._job import Job

__all__ = [
    "AbortedError",
    "ArgumentError",
    "Communicator",
    "DeadlineError",
    "Error",
    "Job",
    "LocalError",
    "MismatchError",
    "Op",
    "PeerFailedError",
    "RankInfo",
    "Request",
    "Store",
    "UsageError",
    "get_root_info",
    "init",
    "release_root",
    "version",
]
