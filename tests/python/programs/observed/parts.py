"""What the scripts in this folder share. Like them, it is plain PyTorch."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def network(batch_norm=False):
    torch.manual_seed(0)
    middle = nn.BatchNorm1d(8) if batch_norm else nn.Tanh()
    return nn.Sequential(nn.Linear(8, 8), middle, nn.Linear(8, 8))


def ddp(batch_norm=False, **options):
    return DistributedDataParallel(network(batch_norm), **options)


def batch(seed=0):
    return torch.randn(8, 8, generator=torch.Generator().manual_seed(seed))


def sharded_on_a_mesh():
    """FSDP2 over tensor parallelism, on four ranks."""
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(network(), mesh["tp"], plan)
    return fully_shard(model, mesh=mesh["dp"]), mesh


def pipeline(module):
    """Returns a function that takes one step of a pipeline with a stage on each rank."""
    rank, size = dist.get_rank(), dist.get_world_size()
    stage = PipelineStage(module, rank, size, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)

    def step(seed):
        losses = []
        inputs = [batch(seed)] if rank == 0 else []
        last = {"target": batch(seed + 1), "losses": losses} if rank == size - 1 else {}
        schedule.step(*inputs, **last)
        return sum(loss.item() for loss in losses)

    return step


def wait_for_go():
    """Waits for the file that $GO names."""
    deadline = time.monotonic() + 280
    while not os.path.exists(os.environ["GO"]) and time.monotonic() < deadline:
        time.sleep(0.02)
