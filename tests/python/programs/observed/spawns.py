"""Starts two ranks of a job of faults.py: `spawns.py START_METHOD INIT_METHOD NAME`."""

import sys

import faults
import torch.distributed as dist
import torch.multiprocessing as mp


def main(rank, init_method, name):
    dist.init_process_group("gloo", init_method=init_method, rank=rank, world_size=2)
    getattr(faults, name)(rank)


if __name__ == "__main__":
    mp.start_processes(main, tuple(sys.argv[2:]), nprocs=2, start_method=sys.argv[1])
