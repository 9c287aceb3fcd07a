"""One rank of ddp.py. It times blocks of steps on each backend in turn."""

import statistics
import time

import torch
import torch.distributed as dist

ROUNDS = 7


def trainer(width, group):
    layers = [torch.nn.Linear(width, width) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), process_group=group
    )
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(16, width)

    def milliseconds_per_step(steps):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return (time.perf_counter() - start) * 1000 / steps

    milliseconds_per_step(3)
    return milliseconds_per_step


dist.init_process_group("muster")
groups = (dist.group.WORLD, dist.new_group(backend="gloo"))
for width, steps in ((64, 100), (512, 30), (2048, 3)):
    trainers = [trainer(width, group) for group in groups]
    times = [[each(steps) for each in trainers] for _ in range(ROUNDS)]
    ours, gloo = map(statistics.median, zip(*times, strict=True))
    if dist.get_rank() == 0:
        print(
            f"{4 * width * (width + 1):>10,} parameters: "
            f"muster {ours:.2f} ms, gloo {gloo:.2f} ms, gloo/muster {gloo / ours:.2f}"
        )
dist.destroy_process_group()
