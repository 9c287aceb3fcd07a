"""What the programs that check the backend share. Each runs its `check_` functions on 3 ranks."""

import sys

import torch
import torch.distributed as dist

HAS_BACKEND_CLASS = torch.__version__ >= "2.14"
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def same(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype))


def store():
    return dist.distributed_c10d._get_default_store()


def run(names, backend="muster"):
    """Runs those named on the command line, or else all, and prints the name of each."""
    dist.init_process_group(backend, init_method="muster://")
    rank = dist.get_rank()
    for name, check in list(names.items()):
        if name.startswith("check_") and name in (sys.argv[1:] or [name]):
            check(rank)
            print(name, flush=True)
