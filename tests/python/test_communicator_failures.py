"""How a communicator fails, alike in libmuster and in muster.testing."""

import contextlib
import pickle
import threading
import time

import numpy as np
import pytest

import muster
import muster.testing
from harness import assert_blames, wait_until


def test_a_mismatch_raises_with_the_report(ranks):
    def act(comm):
        with pytest.raises(muster.MismatchError) as caught:
            comm.all_reduce(np.ones(4, "int32" if comm.rank == 1 else "float32"))
        assert_blames(pickle.loads(pickle.dumps(caught.value)).report, "collective_mismatch", "1")
        assert "int32" in str(caught.value) and "float32" in str(caught.value)

    ranks(3, act)


@pytest.mark.parametrize("kind", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize(
    ("usual", "odd", "blamed"), [([1, 2, 3], [1, 2, 4], "1"), ([1, 2], [2, 1], "0-1")], ids=str
)
def test_a_rank_with_other_counts_is_named(ranks, kind, usual, odd, blamed):
    def act(comm):
        counts = odd if comm.rank == 1 else usual
        rows = counts[comm.rank] if kind == "all_gather" else sum(counts)
        with pytest.raises(muster.MismatchError) as caught:
            getattr(comm, kind)(np.ones(rows), counts=counts)
            comm.barrier()
        assert_blames(caught.value.report, "collective_mismatch", blamed)

    ranks(len(usual), act)


def miscount_all_to_all(comm, sent, expected):
    counts = [1, 1, sent if comm.rank == 1 else 1, 1]
    out_counts = [1, expected if comm.rank == 2 else 1, 1, 1]
    comm.all_to_all(np.ones(sum(counts)), counts=counts, out_counts=out_counts)


def miscount_gather(comm, sent, expected):
    counts = [1, sent if comm.rank == 1 else expected, 1, 1]
    comm.gather(np.ones(counts[comm.rank]), root=2, counts=counts)


def miscount_scatter(comm, sent, expected):
    counts = [1, 1, sent if comm.rank == 1 else expected, 1]
    comm.scatter(np.ones(sum(counts)), out=np.ones(counts[comm.rank]), root=1, counts=counts)


def miscount_transfer(comm, sent, expected):
    if comm.rank == 1:
        comm.send(np.ones(sent), 2, tag=7)
    elif comm.rank == 2:
        comm.recv(np.ones(expected), None, tag=7)


@pytest.mark.parametrize(("sent", "expected"), [(3, 2), (0, 2), (2, 0)])
@pytest.mark.parametrize(
    "call", [miscount_all_to_all, miscount_gather, miscount_scatter, miscount_transfer]
)
def test_two_ranks_that_disagree_on_a_count_are_named(ranks, call, sent, expected):
    def act(comm):
        with pytest.raises(muster.MismatchError) as caught:
            call(comm, sent, expected)
            comm.barrier()  # A rank that has no part in the mistake may get through the call.
        assert_blames(caught.value.report, "collective_mismatch", "1-2")

    ranks(4, act)


def test_a_straggler_is_named_at_the_timeout(ranks):
    failed = threading.Barrier(3)

    def act(comm):
        with pytest.raises(muster.DeadlineError) as caught:
            if comm.rank == 2:
                wait_until(comm.check)
            comm.barrier()
        failed.wait(30)
        assert_blames(caught.value.report, "straggler", "2")

    ranks(3, act, timeout=1)


def test_the_exec_timeout_can_be_replaced(ranks):
    failed = threading.Barrier(3)

    def act(comm):
        for seconds in (0, -1, "1s"):
            with pytest.raises(muster.ArgumentError, match="seconds must be"):
                comm.set_exec_timeout(seconds)
        comm.set_exec_timeout(0.1)
        comm.set_exec_timeout(None)
        time.sleep(1.5 * (comm.rank == 2))
        comm.barrier()
        comm.set_exec_timeout(1)
        with pytest.raises(muster.DeadlineError) as caught:
            if comm.rank == 2:
                wait_until(comm.check)
            comm.barrier()
        failed.wait(30)
        assert_blames(caught.value.report, "straggler", "2")

    ranks(3, act, timeout=3600)


def test_survivors_of_an_abort_shrink(ranks):
    def act(comm):
        with pytest.raises(muster.AbortedError) as caught:
            if comm.rank == 1:
                comm.abort()
            comm.barrier()
        assert_blames(caught.value.report, "aborted", "1")
        if comm.rank != 1:
            with comm.shrink([1]) as rest:
                return rest.all_gather(np.array(comm.rank)).tolist()

    assert ranks(3, act) == [[0, 2], None, [0, 2]]


def test_a_rank_that_raises_fails_the_others_and_the_run(ranks):
    reports = []

    def act(comm):
        if comm.rank == 0:
            raise KeyError("the cause")
        with pytest.raises(muster.AbortedError) as caught:
            comm.barrier()
        reports.append(caught.value.report)

    with pytest.raises(KeyError, match="the cause"):
        ranks(2, act)
    assert_blames(reports[0], "aborted", "0")


def test_a_rank_that_leaves_early_is_named(ranks):
    def act(comm):
        if comm.rank == 1:
            with contextlib.suppress(muster.MismatchError):  # The library tells the leaver too.
                comm.close()
        else:
            with pytest.raises(muster.MismatchError) as caught:
                comm.barrier()
            assert_blames(caught.value.report, "collective_mismatch", "1")

    ranks(3, act)
