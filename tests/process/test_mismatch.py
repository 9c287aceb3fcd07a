"""Ranks whose calls differ get an error that shows both calls, and never each other's data."""

import pytest

from harness import Status, assert_blames
from harness.running import TRANSPORTS, form, tell, without

# The usual call, the odd one, and what the report must show of each.
DIFFERENCES = {
    "count": ("all_reduce count=1000", "all_reduce count=1001", "=1000", "=1001"),
    "algorithm": ("all_reduce count=2", "all_reduce count=2000000", "=2,", "=2000000"),
    "nothing": ("all_reduce count=8", "all_reduce count=0", "=8", "=0"),
    "type": ("all_reduce", "all_reduce dtype=int32", "float32", "int32"),
    "operator": ("all_reduce", "all_reduce op=max", "sum", "max"),
    "root": ("broadcast root=0", "broadcast root=1", "root=0", "root=1"),
    "kind": ("all_reduce", "all_gather", "all_reduce", "all_gather"),
}


def first_failure(rank):
    """One that only sent may learn of it at a later call."""
    rank.do("barrier")
    rank.result("barrier")
    assert all(result.wrong == 0 for result in rank.results)
    return next(result for result in rank.results if not result.ok)


def assert_mismatch(ranks, odd, *texts):
    for rank in ranks:
        rank.do("barrier")
    for rank in ranks:
        failure = first_failure(rank)
        assert failure.status == Status.MISMATCH
        finding = assert_blames(failure, "collective_mismatch", odd)
        assert all(text in str(finding) for text in texts), finding


@pytest.mark.parametrize(
    ("transport", "difference"),
    [("shm", each) for each in DIFFERENCES]
    + [(transport, each) for transport in ("tcp", "ofi") for each in ("type", "algorithm")],
)
def test_one_rank_differs(new_job, transport, difference):
    usual, odd, *texts = DIFFERENCES[difference]
    ranks = form(new_job(4, **TRANSPORTS[transport]))
    tell(without(ranks, 2), usual)
    ranks[2].do(odd)
    assert_mismatch(ranks, "2", *texts)
    if difference not in ("root", "nothing"):
        assert not any(rank.results[2].ok for rank in ranks)


def test_a_skipped_call_is_traced_to_where_the_ranks_diverged(new_job):
    ranks = form(new_job(4), "all_reduce count=5")
    tell(without(ranks, 1), "broadcast count=6")
    tell(ranks, "all_reduce count=7")
    assert_mismatch(ranks, "1", "broadcast(count=6", "all_reduce(count=7")


def test_two_communicators_used_in_the_other_order(new_job):
    ranks = form(new_job(4), "split color=0 as=twin")
    tell(without(ranks, 3), "all_reduce count=6", "all_reduce count=7 comm=twin")
    ranks[3].do("all_reduce count=7 comm=twin", "all_reduce count=6")
    for rank in ranks:
        result = rank.result("all_reduce")
        assert result.status == Status.MISMATCH
        finding = str(assert_blames(result, "collective_mismatch", "3"))
        assert "count=6" in finding and "count=7" in finding


def test_ranks_of_a_split_communicator_are_named_as_in_the_init(new_job):
    ranks = form(new_job(4), "split color=-1 as=rest only=0", "split color=0 as=rest only=1,2,3")
    tell(ranks[1:3], "all_reduce comm=rest")
    ranks[3].do("all_reduce comm=rest op=min")
    for rank in ranks[1:]:
        assert_blames(rank.result("all_reduce"), "collective_mismatch", "3")
    tell(ranks, "barrier")
    assert all(rank.result("barrier").ok for rank in ranks)


def test_a_rank_that_only_sent_learns_of_it_at_destroy(new_job):
    sender, *receivers = form(new_job(3))
    sender.do("broadcast count=8 dtype=int32", "destroy")
    tell(receivers, "broadcast count=8")
    for rank in receivers:
        assert_blames(rank.result("broadcast"), "collective_mismatch", "0")
    sender.result("destroy")
    assert Status.MISMATCH in [result.status for result in sender.results]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_receive_of_another_type_fails(new_job, transport):
    ranks = form(new_job(3, **TRANSPORTS[transport]))
    ranks[1].do("send peer=2 dtype=int32")
    ranks[2].do("recv peer=1")
    result = ranks[2].result("recv")
    assert result.status == Status.MISMATCH
    assert_blames(result, "collective_mismatch", "1-2")


def test_a_group_with_a_failed_communicator_does_not_shift_the_others_calls(new_job):
    ranks = form(new_job(2), "init as=other")
    ranks[0].do("abort", "group_start", "all_reduce", "all_reduce comm=other", "group_end")
    ranks[0].do("all_reduce comm=other")
    ranks[1].do("all_reduce comm=other")
    assert_blames(ranks[1].result("all_reduce"), "aborted", "0")
