"""Three ranks check every value that the backend computes. Each check prints its name."""

import copy
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import tensor

import muster
import muster.testing


def same(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype))


def check_reductions(rank):
    ops = {"SUM": 14, "PRODUCT": 84, "MAX": 7, "MIN": 3, "BAND": 0, "BOR": 7, "BXOR": 0}
    for name, expected in ops.items():
        values = tensor([[3, 4, 7][rank]] * 5)
        dist.all_reduce(values, getattr(dist.ReduceOp, name))
        same(values, [expected] * 5)
    for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.complex64):
        values = torch.full((4,), rank, dtype=dtype)
        dist.all_reduce(values, dist.ReduceOp.AVG)
        same(values, [1] * 4)
    values = tensor([rank + 1.0])
    dist.reduce(values, dst=1)
    same(values, [6 if rank == 1 else rank + 1])
    out = torch.empty(2)
    dist.reduce_scatter_single(out, torch.arange(6.0))
    same(out, [6 * rank, 6 * rank + 3])
    for sizes in ([2, 2, 2], [1, 2, 3]):
        out = torch.empty(sizes[rank])
        dist.reduce_scatter(out, [torch.full((n,), i + 1.0) for i, n in enumerate(sizes)])
        same(out, [3 * rank + 3] * sizes[rank])


def check_movement(rank):
    columns = torch.full((2, 2), rank)
    dist.broadcast(columns[:, 1], src=2)
    same(columns, [[rank, 2]] * 2)
    for sizes in ([2, 2, 2], [1, 2, 3]):
        parts = [torch.empty(n) for n in sizes]
        dist.all_gather(parts, torch.full((sizes[rank],), float(rank)))
        same(torch.cat(parts), torch.arange(3).repeat_interleave(tensor(sizes)))
    out = torch.empty(3)
    dist.all_gather_single(out, tensor([float(rank)]))
    same(out, [0, 1, 2])
    parts = [torch.empty(1) for _ in range(3)] if rank == 1 else None
    dist.gather(tensor([10.0 * rank]), parts, dst=1)
    dist.scatter(out[:1], parts and parts[::-1], src=1)
    same(out[0], 20 - 10 * rank)
    dist.all_to_all_single(out, torch.arange(3.0) + 10 * rank)
    same(out, [rank, 10 + rank, 20 + rank])
    out = torch.empty(3 * rank)
    dist.all_to_all_single(out, torch.full((3,), float(rank)), [rank] * 3, [0, 1, 2])
    same(out, torch.arange(3).repeat_interleave(rank))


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
    store = dist.distributed_c10d._get_default_store()
    if rank != 0:
        store.wait(["rank 0 has not blocked"])
    values = [torch.full((100_000,), float(i)) for i in range(4)]
    works = [dist.all_reduce(each, async_op=True) for each in values]
    if rank == 0:
        assert not works[0].is_completed()
        with pytest.raises(muster.DeadlineError):
            works[0].wait(timedelta(milliseconds=10))
        store.set("rank 0 has not blocked", "")
    same(works[3].get_future().then(lambda done: done.value()[0][0]).wait(), 9)
    dist.barrier()
    assert all(work.is_completed() and work.wait() for work in works)
    same(tensor([each.mean() for each in values]), [0, 3, 6, 9])


def check_transfers(rank):
    after, before, received = (rank + 1) % 3, (rank - 1) % 3, torch.empty(2_000_000)
    send = dist.P2POp(dist.isend, torch.full_like(received, rank), after)
    for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, received, before)]):
        work.wait()
    same(received.unique(), [before])
    early = dist.irecv(received[:1], 1, tag=7) if rank == 0 else None
    dist.barrier()
    if rank == 1:
        dist.send(tensor([42.0]), 0, tag=7)
    elif rank == 0:
        early.wait()
        same(received[0], 42)
    # A wrong tag fails its group's transfers for good, so it gets a group of its own.
    group = dist.new_group([1, 2])
    if rank == 2:
        dist.send(tensor([43.0]), 1, group, tag=8)
    elif rank == 1:
        with pytest.raises(muster.MismatchError, match="rank 2 sent tag 8"):
            dist.recv(received[:1], 2, group, tag=9)
    # PyTorch names a later group after the number of groups, which must be equal on its members.
    dist.destroy_process_group(group)


def check_a_refused_async_call_is_not_skipped(rank):
    group = dist.new_group()
    first = torch.ones(1).to_sparse() if rank == 0 else torch.ones(1)
    works = [dist.all_reduce(each, group=group, async_op=True) for each in (first, torch.ones(1))]
    for work in works:
        with pytest.raises(muster.Error):
            work.wait()


def check_all_to_all_in_place(rank):
    values = torch.full((3, 1 << 20), float(rank))
    dist.all_to_all_single(values, values)
    assert [row.unique().tolist() for row in values] == [[0], [1], [2]]


def check_subgroups(rank):
    for members, backend in (([1, 2], None), ([0, 2], "gloo"), ([0, 1, 2], "muster")):
        group = dist.new_group(members, backend=backend)
        if rank in members:
            values = tensor([rank])
            dist.all_reduce(values, group=group)
            same(values, [sum(members)])
            dist.destroy_process_group(group)
    if rank < 2:
        pair = dist.new_group([0, 1], use_local_synchronization=True)
        with pytest.raises(muster.MismatchError):
            dist.all_reduce(torch.ones(1 + rank), group=pair)
    dist.barrier()


def check_subgroups_share_the_jobs_root_thread_and_ranks(rank):
    def control_threads():
        names = (task.read_text() for task in Path("/proc/self/task").glob("*/comm"))
        return sorted(name for name in names if name.startswith("muster"))

    before = control_threads()
    groups = [dist.new_group([1, 2], timeout=timedelta(seconds=2)) for _ in range(3)]
    assert len(control_threads()) <= len(before)
    store = dist.distributed_c10d._get_default_store()
    if rank == 1:
        with pytest.raises(muster.DeadlineError) as caught:
            dist.barrier(groups[0])
        store.set("rank 1 has timed out", "")
        [finding] = caught.value.report["findings"]
        assert (finding["cause"], finding["ranks"]) == ("straggler", "2")
        assert caught.value.report["world_size"] == 3
    store.wait(["rank 1 has timed out"])
    dist.barrier()


def check_dtensor(rank):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    mesh, dense = init_device_mesh("cpu", (3,)), torch.arange(36.0).reshape(6, 6)
    left, right = (distribute_tensor(dense, mesh, [Shard(axis)]) for axis in (1, 0))
    same((left @ right).redistribute(mesh, [Shard(0)]).full_tensor(), dense @ dense)
    with pytest.raises(muster.ArgumentError, match="no memory of its own"):
        muster.testing.run(1, lambda comm: comm.all_reduce(left))


def check_ddp_matches_gloo(rank):
    torch.manual_seed(rank)
    layers = [torch.nn.Linear(16, 300), torch.nn.BatchNorm1d(300), torch.nn.Linear(300, 4)]
    initial, batches = torch.nn.Sequential(*layers), torch.randn(20, 8, 16)

    def train(group, **options):
        model = torch.nn.parallel.DistributedDataParallel(
            copy.deepcopy(initial), process_group=group, bucket_cap_mb=0.005, **options
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        for batch in batches:
            optimizer.zero_grad()
            (model(batch) - batch[:, :4]).square().mean().backward()
            optimizer.step()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    on_gloo = train(dist.new_group(backend="gloo"))
    same(train(None), on_gloo)
    same(train(None, find_unused_parameters=True, gradient_as_bucket_view=True), on_gloo)
    assert not torch.allclose(on_gloo, torch.nn.utils.parameters_to_vector(initial.parameters()))


def check_store(rank):
    store = dist.PrefixStore(str(rank), dist.distributed_c10d._get_default_store())
    store.multi_set(["a", "b"], ["1", "2"])
    store.append("a", "0")
    assert (store.add("a", 5), store.multi_get(["a", "b"])) == (15, [b"15", b"2"])
    assert store.compare_set("b", "1", "3") == b"2"
    assert store.clone().compare_set("b", "2", "3") == b"3"
    assert store.check(["a", "b"]) and store.delete_key("a") and not store.check(["a", "b"])
    assert store.num_keys() > 0
    with pytest.raises(RuntimeError):
        store.wait(["a"], timedelta(milliseconds=10))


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


def check_init_again_on_each_backend(rank):
    for backend in ("gloo", "cpu:gloo", "cpu:muster", "muster"):
        dist.destroy_process_group()
        dist.init_process_group(backend, init_method="muster://")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        model(tensor([float(rank)])).backward()
        same(model.module.weight.grad, [[1]])


def check_a_failure_reaches_ddp(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    loss = model(torch.ones(1))
    dist.barrier()
    if rank != 2:
        with pytest.raises(RuntimeError, match="exited.* 2"):
            loss.backward()


def main():
    dist.init_process_group("muster", init_method="muster://")
    rank = dist.get_rank()
    for name, check in list(globals().items()):
        if name.startswith("check_") and name in (sys.argv[1:] or [name]):
            check(rank)
            print(name, flush=True)


main()
