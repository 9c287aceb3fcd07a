"""Abort, cancel, the async error, and shrink."""

import signal

import pytest

from harness import Status, assert_blames, wait_until
from harness.running import TRANSPORTS, form, tell, without


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_abort_from_another_thread_ends_every_ranks_call(new_job, transport):
    ranks = form(new_job(4, **TRANSPORTS[transport]))
    ranks[1].do("abort after_ms=200")
    tell(ranks[:3], "all_reduce")
    for rank in ranks[:3]:
        result = rank.result("all_reduce")
        assert result.status == Status.ABORTED
        assert_blames(result, "aborted", "1")


def test_abort_and_destroy_need_nobody_else(new_job):
    ranks = form(new_job(3))
    for rank in ranks[:2]:
        rank.signal(signal.SIGSTOP)
    ranks[2].do("abort after_ms=200", "all_reduce", "destroy")
    assert_blames(ranks[2].result("all_reduce"), "aborted", "2")
    assert ranks[2].result("destroy").seconds < 5


def test_the_async_error_shows_a_death_between_calls(new_job):
    ranks = form(new_job(3), "async_error")
    ranks[2].kill()

    def poll():
        count = sum(result.step == "async_error" for result in ranks[1].results)
        ranks[1].do("async_error")
        result = ranks[1].result("async_error", count)
        return not result.ok and result

    assert_blames(wait_until(poll), "exited", "2")


@pytest.mark.parametrize("cancelled", [0, 1])
def test_a_cancelled_init_tells_those_that_joined(new_job, cancelled):
    job = new_job(3)
    ranks = job.start_all("init cancel=1", ranks=[0, 1])
    job.await_joined(2)
    ranks[cancelled].signal(signal.SIGINT)
    assert ranks[cancelled].result("init").status == Status.ABORTED
    assert_blames(ranks[1 - cancelled].result("init"), "aborted", [cancelled])


@pytest.mark.parametrize("dead", [0, 2])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_survivors_shrink_and_carry_on(new_job, transport, dead):
    ranks = form(new_job(4, **TRANSPORTS[transport]))
    ranks[dead].kill()
    rest = without(ranks, dead)
    tell(rest, "barrier", f"shrink exclude={dead} as=rest", "destroy", "all_gather comm=rest")
    for number, rank in enumerate(rest):
        assert_blames(rank.result("barrier"), "exited", [dead])
        shrunk = rank.result("shrink")
        assert (shrunk.status, shrunk.rank, shrunk.size) == (Status.OK, number, 3)
        assert rank.result("all_gather").ok


def test_a_shrunk_communicator_shrinks_again(new_job):
    ranks = form(new_job(4))
    ranks[0].kill()
    tell(ranks[1:], "shrink exclude=0 as=three")
    assert all(rank.result("shrink").ok for rank in ranks[1:])
    ranks[1].kill()
    tell(ranks[2:], "barrier comm=three", "shrink comm=three exclude=0 as=two", "gather comm=two")
    for rank in ranks[2:]:
        assert rank.result("barrier").report["findings"][0]["cause"] == "exited"
        assert rank.result("gather").ok


def test_shrink_leaves_out_a_frozen_root(new_job):
    ranks = form(new_job(3))
    ranks[0].signal(signal.SIGSTOP)
    tell(ranks[1:], "shrink exclude=0 as=rest", "all_reduce comm=rest")
    assert all(rank.result("all_reduce").ok for rank in ranks[1:])


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize(("excluded", "dead"), [(4, 2), (0, 1), (0, 3), (2, 0)])
def test_a_shrink_names_a_dead_survivor_at_once(new_job, musterd, hosted, excluded, dead):
    root = musterd().root if hosted else None
    ranks = form(new_job(5, root=root, MUSTER_JOB="train", MUSTER_CONNECT_TIMEOUT="10min"))
    ranks[excluded].kill()
    ranks[dead].kill()
    rest = without(ranks, excluded, dead)
    tell(rest, f"shrink exclude={excluded} as=rest")
    for rank in rest:
        result = rank.result("shrink")
        assert result.status == Status.PEER_FAILED
        finding = assert_blames(result, "exited", [dead - (dead > excluded)])
        assert f"rank {dead} of the init before" in finding["detail"]


@pytest.mark.parametrize("dead", [0, 2])
def test_a_rank_that_dies_between_two_inits_is_named_at_once(new_job, dead):
    ranks = form(new_job(4, MUSTER_CONNECT_TIMEOUT="10min"))
    ranks[3].do("init as=second")
    ranks[dead].kill()
    tell(without(ranks, dead, 3), "init as=second")
    for rank in without(ranks, dead):
        assert_blames(rank.result("init", 1), "exited", [dead])


def test_the_roots_rank_is_named_if_it_dies_after_destroy_and_before_the_next_init(new_job):
    ranks = form(new_job(3), "destroy")
    ranks[0].kill()
    tell(ranks[1:], "init timeout_ms=2000")
    for rank in ranks[1:]:
        assert_blames(rank.result("init", 1), "never_connected", "0")


def test_a_rank_that_comes_after_a_death_has_failed_the_join_is_told(new_job):
    job = new_job(3, MUSTER_DEBUG="info")
    first, victim = job.start(0, "init"), job.start(1, "init")
    late = job.start(2, "stdin")
    victim.wait_for_log("joined the root")
    first.wait_for_log("joined the root")
    victim.kill()
    assert_blames(first.result("init"), "exited", "1")
    late.do("init")
    assert_blames(late.result("init"), "exited", "1")
    assert first.wait() != 0


def test_a_dead_rank_may_be_replaced_in_an_init_with_a_name(new_job):
    job = new_job(3)
    ranks = form(job)
    ranks[2].kill()
    tell(ranks[:2], "barrier", "init name=again as=again", "all_reduce comm=again")
    job.start(2, "init name=again", "all_reduce").assert_succeeds()
    assert all(rank.result("all_reduce").ok for rank in ranks[:2])


@pytest.mark.parametrize("excluded", ["2", "-1", "0"])
def test_shrink_refuses_a_bad_list(new_job, excluded):
    rank, _ = form(new_job(2))
    rank.do(f"shrink exclude={excluded} as=rest")
    assert rank.result("shrink").status == Status.INVALID_ARGUMENT
