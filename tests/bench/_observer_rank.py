"""One rank of observer.py: `_observer_rank.py call` or `step`. It prints its times as JSON."""

import contextlib
import json
import statistics
import sys
import time

import torch
import torch.distributed as dist


def fastest_microseconds(function, calls=10, rounds=2000):
    def once():
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) * 1e6 / calls

    return min(once() for _ in range(rounds))


@contextlib.contextmanager
def kernel_that_only_passes_on():
    """What PyTorch charges for any kernel in Python, before the observer does anything."""
    redispatch = torch.ops.c10d.allreduce_.default._handle.redispatch_boxed
    cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    with torch.library._scoped_library("c10d", "IMPL") as library:
        library.impl("allreduce_", lambda *args: redispatch(cpu, *args), "BackendSelect")
        yield


def call():
    """Calls on a backend that does nothing, before and after the observer has started."""
    idle = torch._C._distributed_c10d.FakeProcessGroup._create_internal(0, 1)
    group = dist.ProcessGroup(dist.HashStore(), 0, 1)
    group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, idle)
    # Under the default group's name, its calls are recorded and followed as Gloo's are.
    group._set_group_name("0")
    tensor = torch.ones(4)
    forms = {
        "all_reduce": lambda: dist.all_reduce(tensor, group=group),
        "async all_reduce, wait": lambda: dist.all_reduce(
            tensor, group=group, async_op=True
        ).wait(),
        "broadcast": lambda: dist.broadcast(tensor, group=group, group_src=0),
    }
    before = {name: fastest_microseconds(form) for name, form in forms.items()}
    with kernel_that_only_passes_on():
        floor = [before["all_reduce"], fastest_microseconds(forms["all_reduce"])]
    dist.init_process_group("gloo")
    times = {name: [before[name], fastest_microseconds(form)] for name, form in forms.items()}
    return times | {"all_reduce, by an empty kernel": floor}


def step():
    """A DDP step with two buckets and two buffer broadcasts: the first decile, to shed noise."""
    dist.init_process_group("gloo")
    layers = [torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 64)]
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), bucket_cap_mb=0.01
    )
    batch, times = torch.randn(16, 64), []
    for _ in range(100):
        start = time.perf_counter()
        loss = model(batch).sum()
        time.sleep(0.048)  # Stands for the model's work, without its noise.
        loss.backward()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.quantiles(times, n=10)[0]


print(json.dumps(globals()[sys.argv[1]]()))
dist.destroy_process_group()
