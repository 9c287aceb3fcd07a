"""Calls that do not block, tags and any source, on libmuster and on muster.testing."""

import gc
import queue
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import muster
from harness import assert_blames, wait_until


def start(comm, call, *args, **kwargs):
    with comm.start() as request:
        call(*args, **kwargs)
    return request


def test_a_request_is_open_until_the_last_rank_has_made_its_calls(ranks):
    def act(comm):
        if comm.rank == 1:
            comm.store.get("looked", 30)
        total = np.ones(3)
        with comm.start() as request:
            comm.all_reduce(total)
            gathered = comm.all_gather(np.array(comm.rank))
        if comm.rank == 0:
            assert [request.done(), request.wait(0), request.wait(0.05)] == [False] * 3
            with pytest.raises(muster.UsageError, match="not finished"):
                request.sources()
            comm.store.set("looked", b"")
        assert [request.wait(), request.wait(0), request.done()] == [True] * 3
        assert (total.tolist(), gathered.tolist(), request.sources()) == ([2] * 3, [0, 1], [])

    ranks(2, act)


def test_requests_move_while_their_rank_makes_no_call(ranks):
    def act(comm):
        total, message = np.ones(1_000_000), np.full(1_000_000, comm.rank)
        if comm.rank == 0:
            requests = [start(comm, comm.all_reduce, total), start(comm, comm.send, message, 1)]
            comm.store.get("received", 30)
            assert all(request.wait() for request in requests)
        else:
            comm.recv(message, 0)
            comm.all_reduce(total)
            comm.store.set("received", b"")
        assert (total == 2).all() and not message.any()

    ranks(2, act)


def test_tags_match_out_of_order_and_each_in_order(ranks):
    tags = [0, 5, 2**63 - 1, 5, 0]

    def act(comm):
        if comm.rank == 1:
            return [int(comm.recv(np.array(-1), 0, tag=tag)) for tag in sorted(tags, reverse=True)]
        sends = [start(comm, comm.send, np.array(i), 1, tag=tag) for i, tag in enumerate(tags)]
        assert all(send.wait() for send in sends)

    assert ranks(2, act)[1] == [2, 1, 3, 0, 4]


def test_a_request_tells_the_source_of_each_receive(ranks):
    def act(comm):
        if comm.rank != 0:
            comm.send(np.array(10 * comm.rank), 0, tag=1)
            return comm.barrier()
        received = np.zeros(4, int)
        with comm.start() as request:
            comm.recv(received[0:1], 2, tag=1)
            comm.barrier()
            comm.recv(received[1:2], None, tag=1)
            comm.send(np.array(0), 0, tag=1)
            comm.recv(received[2:3], None, tag=1)
            comm.recv(received[3:4], 0, tag=1)
        request.wait()
        assert request.sources() in ([2, 1, 3, 0], [2, 3, 1, 0])
        assert received.tolist() == [10 * source for source in request.sources()]

    ranks(4, act)


@pytest.mark.parametrize("receive", [None, (False, 1, 1), (True, 2, 1), (True, 1, 2)], ids=str)
def test_a_send_to_oneself_needs_its_receive_in_the_same_block(ranks, receive):
    def act(comm):
        with pytest.raises(muster.UsageError, match="oneself"), comm.start():
            comm.send(np.ones(1), comm.rank, tag=1)
            if receive is not None:
                named, tag, count = receive
                comm.recv(np.ones(count), comm.rank if named else None, tag=tag)
        comm.barrier()

    ranks(2, act)


@pytest.mark.parametrize("learn", ["wait", "done", "callback", "later request", "later call"])
def test_a_strided_output_is_written_back_once_it_is_known_to_be_finished(ranks, learn):
    def act(comm):
        matrix, seen = np.ones((3, 2)), queue.Queue()
        request = start(comm, comm.all_reduce, matrix[:, 0])
        if learn == "wait":
            request.wait()
        elif learn == "done":
            wait_until(request.done)
        elif learn == "callback":
            request.add_done_callback(lambda _: seen.put(matrix.tolist()))
            assert seen.get(timeout=30) == [[2, 1]] * 3
        elif learn == "later request":
            start(comm, comm.barrier).wait()
        else:
            comm.barrier()
        assert matrix.tolist() == [[2, 1]] * 3
        matrix[:] = 0
        assert request.wait() and not matrix.any()

    ranks(2, act)


def test_a_block_that_raises_starts_nothing(ranks):
    def act(comm):
        with pytest.raises(KeyError), comm.start() as request:
            comm.all_gather(np.ones(comm.rank))
            for use in (request.wait, request.done, lambda: request.add_done_callback(print)):
                with pytest.raises(muster.UsageError, match="not started"):
                    use()
            raise KeyError
        with pytest.raises(muster.UsageError, match="not started"):
            request.wait()
        assert comm.all_reduce(np.ones(1)) == 2

    ranks(2, act)


def test_what_a_block_may_hold(ranks):
    def act(comm):
        empty, called = start(comm, lambda: None), []
        empty.add_done_callback(called.append)
        assert empty.wait() and (empty.sources(), called) == ([], [empty])
        arrays = [np.ones(1), np.ones(2)]
        with comm.start() as request:
            with comm.group():
                comm.all_reduce(arrays)
            assert arrays[0] == 1
            with pytest.raises(muster.ArgumentError):
                comm.all_reduce([np.ones(comm.rank), np.ones(1, "datetime64[s]")])
            for refused in (lambda: comm.split(0), lambda: start(comm, comm.barrier)):
                with pytest.raises(muster.UsageError, match="cannot be part of a group"):
                    refused()
        with pytest.raises(muster.ArgumentError, match="seconds"):
            request.wait(-1)
        with pytest.raises(muster.ArgumentError, match="callable"):
            request.add_done_callback(None)
        assert request.wait() and [array.sum() for array in arrays] == [2, 4]

    ranks(2, act)


def test_callbacks_run_in_order_whatever_one_of_them_raises(ranks, capsys):
    def act(comm):
        if comm.rank == 1:
            comm.store.get("added", 30)
            return comm.barrier()
        called = queue.Queue()
        request = start(comm, comm.barrier)
        request.add_done_callback(lambda request: called.put((1, request.wait(0))))
        request.add_done_callback(lambda _: sys.exit("the second callback"))
        request.add_done_callback(lambda request: called.put((3, request)))
        assert called.empty()
        comm.store.set("added", b"")
        assert [called.get(timeout=30) for _ in range(2)] == [(1, True), (3, request)]
        request.add_done_callback(lambda _: called.put(threading.current_thread()))
        assert called.get_nowait() is threading.current_thread() and called.empty()

    ranks(2, act)
    assert "SystemExit: the second callback" in capsys.readouterr().err


def test_a_callback_that_blocks_holds_up_no_call(ranks):
    def act(comm):
        entered, released = threading.Event(), threading.Event()
        if comm.rank == 0:
            request = start(comm, comm.barrier)
            request.add_done_callback(lambda _: (entered.set(), released.wait(60)))
            comm.store.set("added", b"")
            assert entered.wait(30)
        else:
            comm.store.get("added", 30)
            comm.barrier()
        try:
            wait_until(start(comm, comm.all_reduce, np.ones(100_000)).done)
        finally:
            released.set()

    ranks(2, act)


def test_callbacks_start_transfers_beside_blocking_collectives(ranks):
    def act(comm):
        received, finished = np.zeros((50, 1), int), threading.Event()

        def exchange(turn):
            if turn == len(received):
                return finished.set()
            with comm.start() as request:
                comm.send(np.array([turn]), 1 - comm.rank, tag=1)
                comm.recv(received[turn], None, tag=1)
            request.add_done_callback(lambda _: exchange(turn + 1))

        exchange(0)
        assert [comm.all_reduce(np.array(turn)) for turn in range(100)] == list(range(0, 200, 2))
        assert finished.wait(30)
        assert received.ravel().tolist() == list(range(50))

    ranks(2, act)


def test_threads_have_blocks_of_their_own(ranks):
    def act(comm):
        inside = threading.Barrier(4)

        def exchange(tag):
            received = np.array(-1)
            for _ in range(20):
                with comm.start() as request:
                    comm.send(np.array(tag), 1 - comm.rank, tag=tag)
                    inside.wait(30)
                    comm.recv(received, 1 - comm.rank, tag=tag)
                assert request.wait() and request.sources() == [1 - comm.rank]
            return received

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(exchange, range(4)))

    assert ranks(2, act) == [[0, 1, 2, 3]] * 2


def test_a_dropped_request_goes_on_and_holds_its_arrays_no_longer_than_the_communicator(ranks):
    def act(comm):
        if comm.rank == 1:
            comm.store.get("dropped", 30)
            assert_array_equal(comm.recv(np.empty(500_000), 0, tag=1), np.arange(500_000))
            return comm.barrier()
        array = np.arange(500_000.0)
        alive = weakref.ref(array)
        start(comm, comm.send, array, 1, tag=1)
        del array
        gc.collect()
        assert alive() is not None
        comm.store.set("dropped", b"")
        comm.barrier()
        comm.close()
        assert alive() is None

    ranks(2, act)


def test_a_split_runs_beside_an_open_receive(ranks):
    def act(comm):
        received = np.array(-1)
        request = start(comm, comm.recv, received, None)
        with comm.split(0, key=-comm.rank) as turned:
            comm.send(np.array(turned.rank), 1 - comm.rank)
        assert request.wait() and received == comm.rank

    ranks(2, act)


def test_a_receive_that_nobody_waits_for_outlasts_the_timeout(ranks):
    def act(comm):
        if comm.rank == 1:
            with pytest.raises(muster.DeadlineError):
                comm.store.get("never", 2)
            return comm.send(np.ones(1), 0)
        request = start(comm, comm.recv, np.empty(1), 1)
        wait_until(request.done)
        assert request.wait()

    ranks(2, act, timeout=1)


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_wait_names_the_straggler_and_every_open_request_has_the_report(ranks, timeout):
    failed = threading.Barrier(3)

    def act(comm):
        if comm.rank == 2:
            with pytest.raises(muster.DeadlineError):
                wait_until(comm.check)
            return failed.wait(30)
        called = queue.Queue()
        receive = start(comm, comm.recv, np.ones(1), 1 - comm.rank)
        receive.add_done_callback(called.put)
        barrier = start(comm, comm.barrier)
        for use in (lambda: barrier.wait(timeout), barrier.wait, receive.wait, receive.sources):
            with pytest.raises(muster.DeadlineError) as caught:
                use()
            assert_blames(caught.value.report, "straggler", "2")
        assert called.get(timeout=30) is receive and receive.done()
        failed.wait(30)

    ranks(3, act, timeout=1)


def test_a_request_that_succeeded_stays_so_after_a_failure(ranks):
    succeeded = threading.Barrier(3)

    def act(comm):
        matrix = np.ones((2, 2))
        good = start(comm, comm.barrier)
        good.wait()
        succeeded.wait(30)
        with pytest.raises(muster.MismatchError) as caught:
            start(comm, comm.all_reduce, matrix[:, 0], "max" if comm.rank == 1 else "sum").wait()
        assert_blames(caught.value.report, "collective_mismatch", "1")
        with pytest.raises(muster.MismatchError):
            start(comm, comm.barrier).wait()
        comm.close()
        assert good.wait() and (matrix == 1).all()

    ranks(3, act)


def test_closing_fails_an_open_receive_and_nothing_else(ranks):
    closed = threading.Barrier(3)

    def act(comm):
        called = queue.Queue()
        request = start(comm, comm.recv, np.ones(1), None)
        request.add_done_callback(called.put)
        comm.barrier()
        closed.wait(30)
        comm.close()
        assert request.done() and called.get(timeout=30) is request
        with pytest.raises(muster.AbortedError, match="before the request had finished"):
            request.wait()
        with pytest.raises(muster.UsageError, match="closed"):
            start(comm, comm.barrier)

    ranks(3, act)


def test_closing_lets_a_request_finish_that_the_others_have_joined(ranks):
    started = threading.Barrier(3)

    def act(comm):
        matrix = np.ones((1000, 2))
        start(comm, comm.all_reduce, matrix[:, 0])
        started.wait(30)
        comm.close()
        assert (matrix == [3, 1]).all()

    ranks(3, act)


@pytest.mark.parametrize("leave", ["close", "return"])
def test_leaving_with_an_open_send_aborts_the_communicator(ranks, leave):
    def act(comm):
        if comm.rank == 1:
            request = start(comm, comm.send, np.ones(1), 0, tag=1)
            if leave == "close":
                comm.close()
            return request
        with pytest.raises(muster.AbortedError) as caught:
            comm.barrier()
        assert_blames(caught.value.report, "aborted", "1")

    with pytest.raises(muster.AbortedError):
        ranks(3, act)[1].wait()


def test_closing_ends_the_wait_of_another_thread(ranks):
    closed = threading.Event()

    def act(comm):
        if comm.rank == 1:
            return closed.wait(30)
        request = start(comm, comm.recv, np.ones(1), 1, tag=1)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(request.wait)
            assert not request.wait(0.1)
            comm.close()
            closed.set()
            assert isinstance(waiting.exception(30), muster.AbortedError)

    ranks(2, act)


def test_a_single_rank_has_no_source_to_receive_from(ranks):
    with pytest.raises(muster.ArgumentError, match="no other rank"):
        ranks(1, lambda comm: comm.recv(np.ones(1), None))


def test_a_receive_from_any_source_outlasts_a_rank_that_leaves(ranks):
    left = threading.Event()

    def act(comm):
        if comm.rank == 1:
            comm.close()
            left.set()
        elif comm.rank == 2:
            comm.store.get("waited", 30)
            comm.send(np.ones(1), 0, tag=1)
        else:
            request = start(comm, comm.recv, np.ones(1), None, tag=1)
            assert left.wait(30) and not request.wait(0.1)
            comm.store.set("waited", b"")
            assert request.wait() and request.sources() == [2]

    ranks(3, act)
