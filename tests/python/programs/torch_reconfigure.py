"""`torch_reconfigure.py FILE`: three ranks change their group's members in place."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch_checks import all_gather_single, same

store = dist.FileStore(sys.argv[1], -1)
me = int(os.environ["ME"])
dist.init_process_group("muster", store=store, rank=me, world_size=3, enable_reconfigure=True)
assert dist._supports_reconfigure()
with pytest.raises(RuntimeError, match="reconfigure"):
    dist.all_reduce(torch.ones(1))
store.set(f"handle {me}", dist._get_reconfigure_handle())
handles = [store.get(f"handle {each}").decode() for each in range(3)]


def form(uuid, members):
    dist._reconfigure(uuid, [handles[each] for each in members]).wait()
    assert (dist.get_rank(), dist.get_world_size()) == (members.index(me), len(members))
    gathered = torch.empty(len(members))
    all_gather_single(gathered, torch.tensor([float(me)]))
    same(gathered, members)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([float(me)])).backward()
    same(model.module.weight.grad, [[sum(members) / len(members)]])


if me != 2:
    form(1, [0, 1])
    with pytest.raises(ValueError, match="uuid"):
        form(1, [0, 1])
form(2, [2, 0, 1])
dist.barrier()
if me == 2:
    os._exit(0)
with pytest.raises(RuntimeError, match="exited"):
    dist.all_reduce(torch.ones(1))
form(3, [1, 0])
dist._reconfigure(4, set(handles[:2])).wait()
dist.barrier()
dist.destroy_process_group()
print("reconfigured")
