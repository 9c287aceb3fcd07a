"""Three ranks that ask for "gloo", under MUSTER_REPLACE_GLOO=1."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch_checks import run, same

import muster


def assert_is_muster(group):
    values = torch.ones(1, dtype=torch.int16)  # Gloo cannot add these.
    dist.all_reduce(values, group=group)
    same(values, [dist.get_world_size(group)])
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1), process_group=group)
    model(torch.tensor([float(dist.get_rank())])).backward()
    same(model.module.weight.grad, [[1]])


def check_every_spelling(rank):
    assert_is_muster(None)
    assert dist.get_backend() == "gloo"
    for backend in (None, "gloo", "cpu:gloo", "cpu:gloo,cuda:gloo", dist.Backend.GLOO):
        group = dist.new_group([0, 2], backend=backend)
        if rank != 1:
            assert_is_muster(group)
            assert dist.get_backend(group) == (backend or "gloo")


def check_a_control_group_as_inference_servers_use_it(rank):
    group = dist.new_group(backend="gloo")
    dist.monitored_barrier(group, timedelta(seconds=60), wait_all_ranks=True)
    requests = [{"prompt": "x" * rank}]
    dist.broadcast_object_list(requests, src=2, group=group)
    assert requests == [{"prompt": "xx"}]
    with pytest.raises(muster.MismatchError):
        dist.all_reduce(torch.ones(1 + rank), group=group)
        dist.barrier(group)


def check_the_default_backend(rank):
    if torch.version.cuda is None:  # Or else the default is NCCL.
        dist.destroy_process_group()
        dist.init_process_group(init_method="muster://")
        assert_is_muster(None)


run(globals(), "gloo")
