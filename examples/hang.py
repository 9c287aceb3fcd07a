"""A plain PyTorch script with a common bug: only rank 0 calls a function that has a barrier in it.

MUSTER_OBSERVE=1 torchrun --nproc-per-node 3 examples/hang.py
"""

import torch
import torch.distributed as dist


def save(model: torch.nn.Module) -> None:
    print(f"saving {len(model.state_dict())} tensors", flush=True)
    dist.barrier()


def main() -> None:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    for step in range(10):
        model(torch.randn(4, 8)).sum().backward()
        if step == 2 and dist.get_rank() == 0:
            save(model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
