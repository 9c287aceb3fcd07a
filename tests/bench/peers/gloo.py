"""Times a float32 all-reduce of Gloo, through PyTorch, as mpi.c times MPI's; but in place.

gloo.py STORE_FILE RANK SIZE BYTES:ITERATIONS...
"""

import sys
import time

import torch
import torch.distributed as dist

store, rank, size, *cases = sys.argv[1:]
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method=f"file://{store}", rank=int(rank), world_size=int(size))
for case in cases:
    size_in_bytes, iterations = map(int, case.split(":"))
    tensor = torch.zeros(size_in_bytes // 4)
    for _ in range(iterations // 4 + 1):
        dist.all_reduce(tensor)
    dist.barrier()
    start = time.perf_counter()
    for _ in range(iterations):
        dist.all_reduce(tensor)
    print(size_in_bytes, (time.perf_counter() - start) / iterations * 1e6)
dist.destroy_process_group()
