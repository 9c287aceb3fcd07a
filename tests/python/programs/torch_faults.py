"""Three ranks check what the backend says and does when one of them is late, wrong or gone."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch_checks import HAS_BACKEND_CLASS, run, same, store

import muster

SHORT = timedelta(milliseconds=300)


def blamed(error):
    return [(each["cause"], each["ranks"]) for each in error.report["findings"]]


def assert_sums(group, expected):
    values = torch.ones(1)
    dist.all_reduce(values, group=group)
    same(values, [expected])


def check_a_mismatch_is_an_error_of_pytorchs_and_of_musters(rank):
    group = dist.new_group()
    with pytest.raises(dist.DistBackendError) as caught:
        dist.all_reduce(torch.ones(2 if rank == 1 else 1), group=group)
        dist.barrier(group)
    assert isinstance(caught.value, muster.MismatchError)
    assert blamed(caught.value) == [("collective_mismatch", "1")]
    if HAS_BACKEND_CLASS:
        backends = [each._get_backend(torch.device("cpu")) for each in (group, dist.group.WORLD)]
        assert [each.get_error().name for each in backends] == ["COMM_ERROR", "SUCCESS"]


def check_monitored_barrier_names_the_late_ranks(rank):
    group = dist.new_group()
    group.monitored_barrier(timedelta(seconds=60))
    for late, words in (([1, 2], "Ranks 1, 2 failed"), ([2], "Ranks 2 failed")):
        if rank in late:
            store().wait([words])
        elif rank == 0 and len(late) == 1:
            store().wait(["rank 1 is about to enter"])
        elif rank == 1:
            store().set("rank 1 is about to enter", "")
        with pytest.raises(muster.DeadlineError, match=words):
            group.monitored_barrier(SHORT * (10 if late == [2] else 1), wait_all_ranks=True)
        store().set(words, "")
        assert_sums(group, 3)
    group.monitored_barrier(timedelta(seconds=60))
    if HAS_BACKEND_CLASS:
        dist.monitored_barrier(group)


def set_timeout(group, timeout):
    group._get_backend(torch.device("cpu")).set_timeout(timeout)


def check_a_calls_own_timeout_only_ends_the_wait(rank):
    group = dist.new_group()
    if rank == 0:
        options = dist.BarrierOptions()
        options.timeout = SHORT
        with pytest.raises(muster.DeadlineError, match="barrier is still running"):
            group.barrier(options).wait()
        with pytest.raises(RuntimeError, match="barrier is still running"):
            group.barrier(options).get_future().wait()
        dist.destroy_process_group(group)  # It must not wait for those calls.
        store().set("rank 0 has given up", "")
    store().wait(["rank 0 has given up"])
    if rank != 0:
        dist.destroy_process_group(group)


def check_a_groups_timeout_can_grow_and_shrink(rank):
    group = dist.new_group(timeout=timedelta(seconds=3))
    set_timeout(group, timedelta(minutes=5))
    time.sleep(5 * (rank == 1))
    assert_sums(group, 3)
    if rank == 0:
        set_timeout(group, SHORT)
        with pytest.raises(RuntimeError, match="recv is still running"):
            dist.irecv(torch.ones(1), 1, group).get_future().wait()
        set_timeout(group, timedelta(seconds=3))
    if rank != 1:
        with pytest.raises(muster.DeadlineError) as caught:
            assert_sums(group, 3)
        assert blamed(caught.value) == [("straggler", "1")]
        store().set(f"rank {rank} is past its new timeout", "")
    store().wait([f"rank {each} is past its new timeout" for each in (0, 2)])


def check_a_calls_own_timeout_may_be_longer_than_the_groups(rank):
    group, options = dist.new_group(timeout=timedelta(seconds=3)), dist.BarrierOptions()
    options.timeout = timedelta(minutes=2)
    for wait in (
        lambda: group.barrier(options).wait(),
        lambda: group.monitored_barrier(options.timeout),
    ):
        time.sleep(5 * (rank == 2))
        wait()


def check_a_thread_that_has_made_no_call_yet_may_end_what_looks_like_a_deadlock(rank):
    group, value = dist.new_group(), torch.zeros(1)
    if rank == 0:
        sender = threading.Timer(3, dist.send, (torch.ones(1), 1, group))
        sender.start()
        dist.recv(value, 1, group)
        sender.join()
    if rank == 1:
        dist.recv(value, 0, group)
        dist.send(value, 0, group)
    same(value, [rank != 2])
    dist.barrier()
    group, done = dist.new_group(timeout=timedelta(seconds=3)), threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        if rank != 2:
            with pytest.raises(muster.Error) as caught:
                dist.recv(value, 1 - rank, group)
            assert blamed(caught.value) == [("collective_mismatch", "0-1")], caught.value
    finally:
        done.set()
    dist.barrier()


def check_a_wait_on_a_future_is_diagnosed(rank):
    group = dist.new_group(timeout=timedelta(seconds=3))
    if rank != 1:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        with pytest.raises(RuntimeError, match="straggler"):
            work.get_future().wait()
        with pytest.raises(muster.DeadlineError) as caught:
            work.wait()
        assert blamed(caught.value) == [("straggler", "1")]
        store().set(f"rank {rank} has timed out", "")
    store().wait(["rank 0 has timed out", "rank 2 has timed out"])


def check_ctrl_c_ends_a_wait(rank):
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            work = dist.barrier(group, async_op=True)
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            work.wait()
        store().set("rank 0 was interrupted", "")
    store().wait(["rank 0 was interrupted"])
    with pytest.raises(muster.AbortedError) as caught:
        dist.barrier(group)
    assert [ranks for _, ranks in blamed(caught.value)] == ["0"]


def check_shrinking_after_a_rank_has_gone(rank):
    if not HAS_BACKEND_CLASS:
        if hasattr(dist, "shrink_group"):
            with pytest.raises(muster.UsageError, match="shrink_group needs PyTorch 2.14"):
                dist.shrink_group([(rank + 1) % 3])
        return
    group = dist.new_group()
    if rank != 0:
        assert_sums(dist.shrink_group([0], group), 2)
    dist.barrier()
    if rank == 1:
        return
    with pytest.raises(muster.PeerFailedError) as caught:
        assert_sums(None, 3)
    assert [ranks for _, ranks in blamed(caught.value)] == ["1"]
    dist.shrink_group([1])
    assert (dist.get_rank(), dist.get_world_size()) == (rank // 2, 2)
    assert_sums(None, 2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([float(rank)])).backward()
    same(model.module.weight.grad, [[1]])
    store().set("the store serves the survivors", "")
    assert_sums(dist.new_group([0, 1]), 2)
    dist.destroy_process_group()


run(globals())
