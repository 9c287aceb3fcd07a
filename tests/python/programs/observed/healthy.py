"""Correct jobs: `healthy.py NAME...`. Each rank prints its results, which are repeatable."""

import datetime
import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from parts import batch, ddp, network, pipeline, sharded_on_a_mesh, wait_for_go
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms import Join
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader


def train(model, seed, steps=4, forward=None):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for step in range(steps):
        optimizer.zero_grad()
        loss = (model if forward is None else forward)(batch(10 * seed + step)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def plain_ddp(rank):
    options = ({"batch_norm": True}, {"static_graph": True}, {"find_unused_parameters": True})
    return [train(ddp(**each), rank) for each in (*options, {"bucket_cap_mb": 1e-5})]


def no_sync(rank):
    model = ddp()
    with model.no_sync():
        for _ in range(rank + 1):
            model(batch(rank)).sum().backward()
    return train(model, rank)


def join(rank):
    model = ddp(batch_norm=True)
    with Join([model]):
        return train(model, rank, steps=2 + rank)


def hooks(rank):
    model = ddp()
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return train(model, rank)


class Checkpointed(nn.Sequential):
    def forward(self, inputs):
        return checkpoint(self[2], self[0](inputs), use_reentrant=True)


def nested_backward(rank):
    return train(DistributedDataParallel(Checkpointed(*network()), bucket_cap_mb=1e-5), rank)


def sparse(rank):
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Embedding(10, 4, sparse=True))
    model(torch.arange(rank + 1)).sum().backward()
    return model.module.weight.grad.to_dense().sum().item()


def loader(rank):
    model = ddp()
    batches = DataLoader(batch(rank), 2, num_workers=1, multiprocessing_context="fork")
    return [model(inputs).sum().item() for inputs in batches]


def collectives(rank):
    size = dist.get_world_size()
    mine, parts = torch.full([2], float(rank)), [torch.zeros(2) for _ in range(size)]
    dist.all_gather(parts, mine)
    dist.reduce_scatter(mine, parts)
    dist.reduce(mine, 1, dist.ReduceOp.MAX)
    dist.broadcast(mine, 1)
    dist.gather(mine, parts if rank == 0 else None)
    dist.scatter(mine, parts if rank == 0 else None)
    dist.monitored_barrier()
    uneven, splits = torch.zeros(size * (size + 1) // 2), list(range(1, size + 1))
    dist.all_to_all_single(uneven, torch.ones(size * (rank + 1)), splits, [rank + 1] * size)
    with dist._coalescing_manager():
        dist.all_reduce(mine)
        dist.all_reduce(uneven)
    total = functional.all_reduce(mine, "sum", dist.group.WORLD)
    return mine.tolist(), uneven.tolist(), total.tolist()


def objects(rank):
    gathered, shared = [None] * dist.get_world_size(), ["x" * 100 if rank == 0 else None]
    dist.all_gather_object(gathered, "y" * rank)
    dist.broadcast_object_list(shared)
    return gathered, shared


def transfers(rank):
    size = dist.get_world_size()
    after, before, got = (rank + 1) % size, (rank - 1) % size, torch.zeros(2)
    ring = [dist.P2POp(dist.isend, got + rank, after), dist.P2POp(dist.irecv, got, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    if rank > 0:
        return dist.send(got, 0, tag=7), got.tolist()
    return sorted(dist.recv(got, tag=7) for _ in range(size - 1))


def opposite_orders(rank):
    groups, values = [dist.new_group(), dist.new_group()], torch.ones(2, 2)
    order = (0, 1) if rank else (1, 0)
    for work in [dist.all_reduce(values[i], group=groups[i], async_op=True) for i in order]:
        work.wait()
    return values.tolist()


def subgroups(rank):
    values = torch.ones(1)
    for members in ([0, 1], [1, 2]):
        group = dist.new_group(members)
        if rank in members:
            dist.broadcast(values.add_(rank), members[1], group)
            dist.destroy_process_group(group)
    return values.item()


def threads(rank):
    def reduce(group, value):
        for _ in range(20):
            dist.all_reduce(value, dist.ReduceOp.MAX, group)

    values = [torch.full([count], rank) for count in (1, 2)]
    running = [threading.Thread(target=reduce, args=(dist.new_group(), each)) for each in values]
    for thread in running:
        thread.start()
    for thread in running:
        thread.join()
    return [each.tolist() for each in values]


def listed_threads(rank):
    """Scripts join every thread that is listed, and would wait for ever for one that never ends."""
    return [thread.name for thread in threading.enumerate()]


def errors(rank):
    seen, group, value = [], dist.new_group(), torch.ones(1)
    try:
        dist.all_reduce(value, dist.ReduceOp.BAND)
    except RuntimeError as error:
        seen.append(repr(error))
    try:
        dist.group.WORLD.broadcast(value, 99)
    except RuntimeError as error:
        seen.append(repr(error))
    if rank == 0:
        work = dist.all_reduce(value, group=group, async_op=True)
        try:
            work.wait(datetime.timedelta(milliseconds=10))
        except RuntimeError as error:
            seen.append(repr(error))
    dist.barrier()
    work.wait() if rank == 0 else dist.all_reduce(value, group=group)
    return seen, value.item()


def freed_tensors(rank):
    """A call's tensors must not outlive it, also when nobody waits for it."""
    value = torch.ones(4)
    storage = torch.multiprocessing.reductions.StorageWeakRef(value.untyped_storage())
    dist.all_reduce(value, async_op=True)
    del value
    deadline = time.monotonic() + 30
    while not storage.expired() and time.monotonic() < deadline:
        time.sleep(0.01)
    return storage.expired()


def again(rank):
    dist.destroy_process_group()
    size = int(os.environ["WORLD_SIZE"])
    store = dist.FileStore(os.environ["GO"] + ".store", size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    return train(ddp(), rank)


def fsdp_on_a_mesh(rank):
    model, mesh = sharded_on_a_mesh()
    return train(model, mesh["dp"].get_local_rank())


def stages(rank):
    step = pipeline(network())
    return [step(seed) for seed in range(3)]


def compiled(rank):
    def normalise(values):
        return values / functional.all_reduce(values.abs().sum(), "sum", dist.group.WORLD)

    def in_place(values):
        dist.all_reduce(values)
        return values + 1

    model = ddp(batch_norm=True)
    losses = train(model, rank, forward=torch.compile(model, backend="aot_eager"))
    whole = [torch.compile(f, backend="aot_eager", fullgraph=True) for f in (normalise, in_place)]
    results = [function(batch(rank)).sum().item() for function in whole]
    counters = torch._dynamo.utils.counters
    return losses, results, len(counters["graph_break"]), counters["stats"]["unique_graphs"]


def pause(rank):
    print("pausing", file=sys.stderr, flush=True)
    wait_for_go()


def early_irecv(rank):
    """Rank 0's calls stay open for long, but it does not wait for them."""
    value, total = torch.zeros(1), torch.ones(1)
    if rank == 0:
        works = [dist.irecv(value, 1), dist.all_reduce(total, async_op=True)]
    pause(rank)
    if rank == 1:
        dist.send(torch.ones(1), 0)
    for work in works if rank == 0 else [dist.all_reduce(total, async_op=True)]:
        work.wait()
    return value.item(), total.item()


def changed_internals(rank):
    if rank == 1:
        del torch._C._current_autograd_node


def unknown_operator(rank):
    if rank == 1:
        torch.ops.c10d.newer_(torch.ones(1), dist.group.WORLD.boxed())


def until_go(rank):
    model, go = ddp(batch_norm=True), torch.zeros(1)
    print("training", file=sys.stderr, flush=True)
    for _ in range(5000):
        time.sleep(0.05)
        model(batch()).sum().backward()
        dist.broadcast(go.fill_(os.path.exists(os.environ["GO"])), 0)
        if go:
            return True


if __name__ == "__main__":
    if "unknown_operator" in sys.argv:  # As a later PyTorch might have.
        later = torch.library.Library("c10d", "FRAGMENT")
        later.define(
            "newer_(Tensor x, __torch__.torch.classes.c10d.ProcessGroup process_group) -> ()"
        )
        later.impl("newer_", lambda *_: None, "CPU")
    dist.init_process_group("gloo")
    for name in sys.argv[1:]:
        print(name, globals()[name](dist.get_rank()), flush=True)
    dist.barrier()
    dist.destroy_process_group()
