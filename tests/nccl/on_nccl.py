"""Runs a Gloo script of tests/python/programs/observed on NCCL: `on_nccl.py SCRIPT ARG...`."""

import runpy
import sys
from pathlib import Path

import torch
import torch.distributed as dist

del sys.argv[0]
sys.path[0] = str(Path(sys.argv[0]).parent)

import parts  # noqa: E402

init_process_group = dist.init_process_group
dist.init_process_group = lambda _, **options: init_process_group("nccl", **options)
torch.set_default_device("cuda:0")
parts.batch = lambda seed=0: torch.randn(8, 8)  # The script's own generator is the CPU's.
runpy.run_path(sys.argv[0], run_name="__main__")
