"""An ordinary DistributedDataParallel script; only the backend's name is Muster's.

muster run -n 2 -- python examples/train_ddp.py
torchrun --nproc-per-node 2 examples/train_ddp.py
"""

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("muster")
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(100):
        inputs = torch.randn(32, 8)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"loss {loss.item():.6f} on {dist.get_world_size()} ranks")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
