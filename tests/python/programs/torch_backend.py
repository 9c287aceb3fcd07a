"""Three ranks check every value that the backend computes."""

import gc
import weakref
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import tensor
from torch_checks import (
    HAS_BACKEND_CLASS,
    all_gather_single,
    reduce_scatter_single,
    run,
    same,
    store,
)

import muster
import muster.testing

LARGE = 100_000  # Parts of this many elements move without a copy.


def check_reductions(rank):
    ops = {"SUM": 14, "PRODUCT": 84, "MAX": 7, "MIN": 3, "BAND": 0, "BOR": 7, "BXOR": 0}
    for dtype in (torch.int64, torch.int16, torch.uint8):
        for name, expected in ops.items():
            op, own = getattr(dist.ReduceOp, name), tensor([[3, 4, 7][rank]] * 6, dtype=dtype)
            everywhere, at_root, part = own.clone(), own.clone(), own[:2].clone()
            dist.all_reduce(everywhere, op)
            dist.reduce(at_root, 1, op)
            reduce_scatter_single(part, own, op)
            same(everywhere, [expected] * 6)
            same(at_root, everywhere if rank == 1 else own)
            same(part, [expected] * 2)
    for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.complex64):
        values = torch.full((4,), rank, dtype=dtype)
        dist.all_reduce(values, dist.ReduceOp.AVG)
        same(values, [1] * 4)
    for name, expected in (("SUM", [1, 1, 0]), ("PRODUCT", [1, 0, 0]), ("BXOR", [1, 0, 0])):
        flags = tensor([True, rank > 0, False])
        dist.all_reduce(flags, getattr(dist.ReduceOp, name))
        assert flags.view(torch.uint8).tolist() == expected


def check_premultiplied_sums(rank):
    for factor in (rank + 0.5, tensor([rank + 0.5])):
        op, values, part = dist._make_nccl_premul_sum(factor), torch.full((3,), 2.0), torch.empty(1)
        reduce_scatter_single(part, values, op)
        dist.all_reduce(values, op)
        same(torch.cat([values, part]), [9] * 4)


def check_lists_of_any_sizes(rank):
    for sizes in ([2, 2, 2], [1, 0, 3], [LARGE] * 3, [3 * LARGE, 0, 5]):
        pieces = [torch.arange(n) + 7.0 * i for i, n in enumerate(sizes)]
        parts = [torch.empty(n) for n in sizes]
        dist.all_gather(parts, pieces[rank])
        same(torch.cat(parts), torch.cat(pieces))
        out = torch.empty(sizes[rank])
        dist.reduce_scatter(out, [piece * rank for piece in pieces])
        same(out, 3 * pieces[rank])
        parts = [torch.empty(sizes[rank]) for _ in range(3)]
        dist.all_to_all(parts, [piece + rank for piece in pieces])
        same(torch.stack(parts), torch.stack([pieces[rank] + peer for peer in range(3)]))
    for n in (2, LARGE):
        parts = [torch.empty(n) for _ in range(3)] if rank == 1 else None
        dist.gather(torch.arange(n) + 10.0 * rank, parts, dst=1)
        out = torch.empty(n)
        dist.scatter(out, parts and parts[::-1], src=1)
        same(out, torch.arange(n) + 20 - 10 * rank)


def check_single_buffers(rank):
    out = torch.empty(3)
    all_gather_single(out, tensor([float(rank)]))
    same(out, [0, 1, 2])
    dist.all_to_all_single(out, torch.arange(3.0) + 10 * rank)
    same(out, [rank, 10 + rank, 20 + rank])
    out = torch.empty(3 * rank, 2)
    dist.all_to_all_single(out, torch.full((3, 2), float(rank)), [rank] * 3, [0, 1, 2])
    same(out[:, 1], torch.arange(3).repeat_interleave(rank))
    if torch.__version__ >= "2.16":  # 2.14 has the call, but does not pass it to Python.
        out = torch.empty(3) if rank == 2 else None
        dist.gather_single(tensor([rank + 1.0]), out, dst=2)
        assert rank != 2 or out.tolist() == [1, 2, 3]
    firsts, seconds = torch.empty(3), torch.empty(3, dtype=torch.int32)
    with dist._coalescing_manager():
        all_gather_single(firsts, tensor([rank + 0.5]))
        all_gather_single(seconds, tensor([-rank], dtype=torch.int32))
    assert (firsts.tolist(), seconds.tolist()) == ([0.5, 1.5, 2.5], [0, -1, -2])


def check_several_tensors_on_each_rank(rank):
    def own():
        return [tensor([2 * rank + 1]), tensor([2 * rank + 2])]

    for name, expected in {"SUM": 21, "PRODUCT": 720, "MAX": 6, "BXOR": 7}.items():
        values, options = own(), dist.AllreduceOptions()
        options.reduceOp = getattr(dist.ReduceOp, name)
        dist.group.WORLD.allreduce(values, options).wait()
        same(torch.cat(values), [expected] * 2)
    values, options = own(), dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 1, 1
    dist.group.WORLD.broadcast(values, options).wait()
    same(torch.cat(values), [4, 4])
    lists = [[tensor([0]) for _ in range(6)] for _ in range(2)]
    dist.group.WORLD.allgather(lists, own()).wait()
    same(torch.cat(lists[0] + lists[1]), [1, 2, 3, 4, 5, 6] * 2)


def check_inputs_inside_outputs(rank):
    for place in (rank, 0):
        values = torch.full((3, LARGE), float(rank))
        all_gather_single(values, values[place : place + 1])
        same(values[:, -1], [0, 1, 2])
        reduce_scatter_single(values[place : place + 1], values)
        same(values[place].unique(), [3 * rank])
    for exchange in (dist.all_to_all_single, lambda a, b: dist.all_to_all(list(a), list(b))):
        values = torch.full((3, 1 << 20), float(rank))
        exchange(values, values)
        assert [row.unique().tolist() for row in values] == [[0], [1], [2]]


def check_lists_whose_tensors_share_memory(rank):
    for n in (2, LARGE):
        own = torch.full((n,), rank + 1.0)
        parts = [own, torch.empty(n), torch.empty(n)]
        dist.all_gather(parts, own)
        assert [part.unique().tolist() for part in parts] == [[1], [2], [3]]
        dist.all_gather([own] * 3, torch.full((n,), rank + 1.0))
        same(own.unique(), [3])
        tied = torch.full((n,), rank + 1.0)
        dist.group.WORLD.allreduce_coalesced([tied, tied, tied[1:]]).wait()
        same(tied.unique(), [6])
        row = torch.full((3 * n + 1,), float(rank))
        dist.all_to_all(list(row[1:].chunk(3)), list(row[:-1].chunk(3)))
        assert [part.unique().tolist() for part in row[1:].chunk(3)] == [[0], [1], [2]]


def check_strides_and_odd_types(rank):
    columns = torch.full((2, 2), rank)
    dist.broadcast(columns[:, 1], src=2)
    same(columns, [[rank, 2]] * 2)
    weights = torch.ones(4, requires_grad=True)
    dist.all_reduce(weights[::2], async_op=True).wait()
    same(weights.detach(), [3, 1, 3, 1])
    for dtype in (torch.bool, torch.float8_e4m3fn, torch.complex128):
        parts = [torch.empty(2, dtype=dtype) for _ in range(3)]
        dist.all_gather(parts, tensor([rank % 2] * 2).to(dtype))
        assert [part.tolist() for part in parts] == [[0, 0], [1, 1], [0, 0]]


def check_sparse_sums(rank):
    for blocking in (True, False):
        dense = [torch.zeros(5, 2), torch.zeros(5, 2), torch.zeros(5, 2)]  # Rank 1 has no entry.
        dense[0][[0, 3]], dense[2][[3, 4]] = 1, 2
        sparse, after = dense[rank].to_sparse(1), torch.ones(1)
        work = dist.all_reduce(sparse, async_op=not blocking)
        dist.all_reduce(after)
        assert blocking or work.get_future().wait()[0].is_sparse
        same(sparse.to_dense(), sum(dense))
        same(after, [3])


def check_bad_arguments_leave_the_group_usable(rank):
    one, three = torch.ones(1), [torch.ones(1)] * 3
    refused = {
        "only SUM": lambda: dist.all_reduce(one.to_sparse(), dist.ReduceOp.MAX),
        "no SUM of torch.float8": lambda: dist.all_reduce(one.to(torch.float8_e5m2)),
        "expanded": lambda: dist.all_reduce(one.expand(2), async_op=True),
        "2 tensors for 3 ranks": lambda: dist.all_gather(three[:2], one),
        "the call needs 3": lambda: all_gather_single(torch.ones(4), one),
        "cannot cut 4 rows": lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4)),
        "takes CPU and CUDA tensors": lambda: backend().allreduce([torch.ones(1, device="meta")]),
    }
    for text, call in list(refused.items()) * (rank == 1):
        with pytest.raises(muster.ArgumentError, match=text):
            call()
    dist.all_reduce(one)
    same(one, [3])


def backend():
    return dist.group.WORLD._get_backend(torch.device("cpu"))


def check_objects(rank):
    everyone = [None] * 3
    dist.all_gather_object(everyone, {"rank": "x" * rank})
    assert everyone == [{"rank": ""}, {"rank": "x"}, {"rank": "xx"}]
    items = [rank, [rank]]
    dist.broadcast_object_list(items, src=1)
    assert items == [1, [1]]
    gathered, mine = [None] * 3 if rank == 0 else None, [None]
    dist.gather_object(str(rank), gathered)
    dist.scatter_object_list(mine, gathered and gathered[::-1])
    assert mine == [str(2 - rank)]
    if rank == 0:
        dist.send_object_list(["hello"], dst=2)
    elif rank == 2:
        assert (dist.recv_object_list(mine, src=0), mine) == (0, ["hello"])


def check_async_work(rank):
    if rank != 0:
        store().wait(["rank 0 has not blocked"])
    values = [torch.full((100_000,), float(i)) for i in range(4)]
    works = [dist.all_reduce(each, async_op=True) for each in values]
    if rank == 0:
        assert not works[0].is_completed()
        with pytest.raises(muster.DeadlineError):
            works[0].wait(timedelta(milliseconds=10))
        store().set("rank 0 has not blocked", "")
    same(works[3].get_future().then(lambda done: done.value()[0][0]).wait(), 9)
    dist.barrier()
    assert all(work.is_completed() and work.wait() for work in works)
    same(tensor([each.mean() for each in values]), [0, 3, 6, 9])


def check_a_dropped_call_ends_by_the_next_barrier_and_frees_its_tensors(rank):
    parts, own = [torch.empty(1) for _ in range(3)], tensor([float(rank)])
    dist.all_gather(parts, own, async_op=True)
    own = weakref.ref(own)
    dist.barrier()
    same(torch.cat(parts), [0, 1, 2])
    gc.collect()
    assert own() is None


def check_destroying_a_group_finishes_its_calls(rank):
    group, values = dist.new_group(), torch.ones(LARGE)
    if rank == 2:
        store().wait(["rank 0 is about to destroy"])
    dist.all_reduce(values, group=group, async_op=True)
    if rank == 0:
        store().set("rank 0 is about to destroy", "")
    dist.destroy_process_group(group)
    same(values.unique(), [3])


def check_exchanges(rank):
    after, before, received = (rank + 1) % 3, (rank - 1) % 3, torch.empty(2_000_000)
    send = dist.P2POp(dist.isend, torch.full_like(received, rank), after)
    for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, received, before)]):
        work.wait()
    same(received.unique(), [before])


def check_tags_match_out_of_order_and_from_any_source(rank):
    for n in (1, 1_000_000):
        received = torch.empty(n)
        if rank == 0:
            for tag in (9, 8):
                sources = set()
                for _ in range(2):
                    source = dist.recv(received, tag=tag)
                    same(received.unique(), [10 * tag + source])
                    sources.add(source)
                assert sources == {1, 2}
        else:
            sends = [dist.isend(torch.full((n,), 10.0 * t + rank), 0, tag=t) for t in (8, 9)]
            assert all(send.wait() for send in sends)
        dist.barrier()


def check_an_early_receive_holds_up_nothing(rank):
    received, other = torch.empty(1), torch.empty(2, dtype=torch.int32)
    early = dist.irecv(received, 1) if rank == 0 else None
    future = early and early.get_future()
    dist.barrier(async_op=True).get_future().wait()
    if rank == 0:
        assert not early.is_completed()
        dist.send(tensor([1, 2], dtype=torch.int32), 1)
        same(future.wait()[0], [3])
    elif rank == 1:
        dist.recv(other, 0)
        dist.send(other.sum().float().reshape(1), 0)


def check_a_send_moves_while_its_rank_does_something_else(rank):
    values = torch.full((4_000_000,), float(rank))
    if rank == 0:
        work = dist.isend(values, 1)
        store().wait(["it has arrived"])
        work.wait()
    elif rank == 1:
        dist.recv(values, 0)
        store().set("it has arrived", "")
        same(values.unique(), [0])


def check_subgroups(rank):
    for members, backend in (([1, 2], None), ([0, 2], "gloo"), ([0, 1, 2], "muster")):
        group = dist.new_group(members, backend=backend)
        if rank in members:
            values = tensor([rank])
            dist.all_reduce(values, group=group)
            same(values, [sum(members)])
            dist.destroy_process_group(group)
    dist.barrier()


def check_subgroups_share_the_jobs_root_thread_and_ranks(rank):
    def control_threads():
        names = (task.read_text() for task in Path("/proc/self/task").glob("*/comm"))
        return sorted(name for name in names if name.startswith("muster"))

    before = control_threads()
    groups = [dist.new_group([1, 2], timeout=timedelta(seconds=2)) for _ in range(3)]
    assert len(control_threads()) <= len(before)
    if rank == 1:
        with pytest.raises(muster.DeadlineError) as caught:
            dist.barrier(groups[0])
        store().set("rank 1 has timed out", "")
        [finding] = caught.value.report["findings"]
        assert (finding["cause"], finding["ranks"]) == ("straggler", "2")
        assert caught.value.report["world_size"] == 3
    store().wait(["rank 1 has timed out"])
    dist.barrier()
    # PyTorch names some groups after the number of groups, which must be equal on their members.
    for group in groups:
        dist.destroy_process_group(group)


def check_split_group(rank):
    if torch.__version__ < "2.16":
        return  # PyTorch asks for a GPU.
    group = dist.split_group(split_ranks=[[2, 0], [1]])
    parts = [torch.empty(1) for _ in range(group.size())]
    dist.all_gather(parts, tensor([float(rank)]), group)
    same(torch.cat(parts), dist.get_process_group_ranks(group))
    assert group.size() == (1 if rank == 1 else 2)


def check_merging_groups(rank):
    if torch.__version__ < "2.16":
        return
    own, _ = dist.new_subgroups(1)
    merged = own.merge_remote_group(dist.PrefixStore("merge", store()), 3, group_name="merged")
    values = tensor([merged.rank()])
    merged.allreduce([values]).wait()
    same(values, [3])
    merged.shutdown()
    dist.destroy_process_group(own)


def check_a_mixed_group(rank):
    if not HAS_BACKEND_CLASS:
        with pytest.raises(muster.UsageError, match="gloo and muster, needs PyTorch 2.14"):
            dist.new_group(backend="cpu:muster,cuda:gloo")
        return
    group, values = dist.new_group(backend="cpu:muster,cuda:gloo"), tensor([1], dtype=torch.int16)
    dist.all_reduce(values, group=group)
    same(values, [3])
    assert isinstance(group._get_backend(torch.device("cuda")), dist.ProcessGroupGloo)


def check_the_profiler(rank):
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(5))
        dist.broadcast(torch.ones(2, 3), 0, async_op=True).wait()
    spans = [(e.name, e.input_shapes) for e in profile.events() if e.name.startswith("muster:")]
    assert spans == [("muster:all_reduce", [[5]]), ("muster:broadcast", [[2, 3]])]


def check_tensors_in_the_python_api(rank):
    def act(comm):
        halves = tensor([[256.0, 1, 1][comm.rank]], dtype=torch.bfloat16)
        same(comm.all_reduce(halves), [258])
        weights = torch.ones(2, 3, requires_grad=True)
        comm.all_reduce(weights.t()[1])
        same(weights.detach(), [[1, 3, 1]] * 2)
        same(comm.all_gather(tensor(1j).conj()), [-1j] * 3)
        refused = {"on meta": torch.ones(1, device="meta"), "sparse": torch.ones(1).to_sparse()}
        for text, array in (refused | {"broadcast": torch.ones(1).expand(2)}).items():
            with pytest.raises(muster.ArgumentError, match=text):
                comm.all_reduce(array)

    muster.testing.run(3, act)
    with muster.init(name="plain") as comm:
        act(comm)


def check_a_subgroup_that_only_its_members_make(rank):
    # This comes last, since the ranks then disagree on the names of later groups.
    if rank < 2:
        pair = dist.new_group([0, 1], use_local_synchronization=True)
        with pytest.raises(muster.MismatchError):
            dist.all_reduce(torch.ones(1 + rank), group=pair)
    dist.barrier()


run(globals())
