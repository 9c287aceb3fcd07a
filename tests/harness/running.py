"""What tests of jobs that have already formed share."""

from harness.fabric import any_libfabric
from harness.process import wait_until

TRANSPORTS = {
    "shm": {"MUSTER_TRANSPORT": "shm"},
    "tcp": {"MUSTER_TRANSPORT": "tcp"},
    "ofi": {"MUSTER_TRANSPORT": "ofi", "MUSTER_PROVIDER": "tcp;ofi_rxm"} | any_libfabric(),
}

FOREVER = "all_reduce count=20000 repeat=2000000000"


def form(job, *steps, **options):
    """Starts a job, waits for init and `steps` to succeed, and leaves the ranks reading stdin."""
    ranks = job.start_all("init", *steps, "sleep ms=0", "stdin", **options)
    for rank in ranks:
        rank.result("sleep")
        assert all(result.ok for result in rank.results), rank.results
    return ranks


def tell(ranks, *steps):
    for rank in ranks:
        rank.do(*steps)


def without(ranks, *numbers):
    return [rank for number, rank in enumerate(ranks) if number not in numbers]


def await_finding(muster, job, cause, **options):
    """Asks `muster why` until its first finding has this cause, and returns that report."""

    def ask():
        report = muster("why", "--root", job.root, "--json", **options).json
        return [each["cause"] for each in report["findings"][:1]] == [cause] and report

    return wait_until(ask, f"muster why to say {cause}")
