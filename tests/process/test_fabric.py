"""Jobs on libfabric's software providers, on loopback."""

import time

import pytest

from harness import PREFIX, assert_blames
from harness.fabric import PROVIDERS, newer_libfabric
from harness.running import TRANSPORTS

CALLS = ("init", "all_reduce count=3", "all_reduce count=700000", "all_to_all count=40000")


def test_a_killed_rank_is_named_though_the_fabric_says_nothing(new_job):
    job = new_job(3, **TRANSPORTS["ofi"])
    ranks = job.start_all("init", "barrier", "all_reduce count=700000 repeat=100000")
    ranks[1].result("barrier")
    time.sleep(0.2)
    ranks[1].kill()
    for rank in ranks[0], ranks[2]:
        assert_blames(rank.result("all_reduce"), "exited", "1")
        assert rank.wait() > 0


def test_four_jobs_that_open_libfabric_at_once_all_form(new_job):
    jobs = [new_job(5, MUSTER_CONNECT_TIMEOUT="200s", **TRANSPORTS["ofi"]) for _ in range(4)]
    for job in jobs:
        job.start_all("init", "all_reduce count=3")
    for job in jobs:
        job.assert_succeeds(timeout=200)


@pytest.mark.unsanitized
def test_the_suites_pass_on_libfabric_2(run, efa):
    env = efa.env(nics=0, version="2") | {"TEST_PROVIDER": "tcp;ofi_rxm"}
    suites = run([PREFIX / "libexec/ofi_suites", "--gtest_filter=Ofi/*"], env=env, timeout=280)
    assert suites.returncode == 0, suites.stdout
    assert "OK ] Ofi/CollectiveSuite" in suites.stdout


@pytest.mark.parametrize("provider", [*PROVIDERS, "tcp"])
def test_one_binary_runs_on_libfabric_2(new_job, provider):
    env = {"LD_LIBRARY_PATH": newer_libfabric(), "MUSTER_PROVIDER": provider}
    job = new_job(3, MUSTER_TRANSPORT="ofi", MUSTER_DEBUG="info", **env)
    ranks = job.start_all(*CALLS)
    job.assert_succeeds()
    assert "libfabric 2." in ranks[0].stderr
