"""Runs real Muster processes for tests. The fixtures are in fixtures.py."""

from harness.job import Job, Rank, Result, Status
from harness.process import GLIBC, PREFIX, REPOSITORY, Process, wait_until
from harness.reports import BENCH, assert_bench_is_right, assert_blames, expand

__all__ = [
    "BENCH",
    "GLIBC",
    "PREFIX",
    "REPOSITORY",
    "Job",
    "Process",
    "Rank",
    "Result",
    "Status",
    "assert_bench_is_right",
    "assert_blames",
    "expand",
    "wait_until",
]
