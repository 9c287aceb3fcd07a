"""`torch_reconfigure.py BACKEND FILE`: three ranks change their group's members in place."""

import collections
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch_checks import all_gather_single, same

backend, store = sys.argv[1], dist.FileStore(sys.argv[2], -1)
me = int(os.environ["ME"])
dist.init_process_group(backend, store=store, rank=me, world_size=3, enable_reconfigure=True)
assert dist._supports_reconfigure()
with pytest.raises(RuntimeError, match="reconfigure"):
    dist.all_reduce(torch.ones(1))
exchanges = collections.Counter()


def handles_of(members):
    """Gloo's handles change with every reconfigure."""
    exchanges[tuple(members)] += 1
    prefix = f"{members} {exchanges[tuple(members)]}"
    store.set(f"{prefix} {me}", dist._get_reconfigure_handle())
    return [store.get(f"{prefix} {each}").decode() for each in members]


def form(uuid, members):
    dist._reconfigure(uuid, handles_of(members)).wait()
    assert (dist.get_rank(), dist.get_world_size()) == (members.index(me), len(members))
    gathered = torch.empty(len(members))
    all_gather_single(gathered, torch.tensor([float(me)]))
    same(gathered, members)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([float(me)])).backward()
    same(model.module.weight.grad, [[sum(members) / len(members)]])


if me != 2:
    form(1, [0, 1])
    with pytest.raises((RuntimeError, ValueError), match="uuid"):
        form(1, [0, 1])
form(2, [2, 0, 1])
dist.barrier()
if me == 2:
    os._exit(0)
with pytest.raises(RuntimeError):
    dist.all_reduce(torch.ones(1))
form(3, [1, 0])
dist._reconfigure(4, set(handles_of([0, 1]))).wait()
dist.barrier()
dist.destroy_process_group()
print("reconfigured")
