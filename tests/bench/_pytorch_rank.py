"""One rank of pytorch.py: `_pytorch_rank.py collectives|groups|overlap`."""

import functools
import statistics
import sys
import time

import torch
import torch.distributed as dist

KIB, MIB = 1 << 10, 1 << 20
SIZES = {"8 B": 8, "1 KiB": KIB, "64 KiB": 64 * KIB, "1 MiB": MIB, "64 MiB": 64 * MIB}
BACKENDS = ("muster", "gloo")
ROUNDS = 7
BLOCK_SECONDS = 0.05


def say(line):
    if dist.get_rank() == 0:
        print(line, flush=True)


def seconds(function, times=1):
    """For one call, on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(times):
        function()
    taken = torch.tensor((time.perf_counter() - start) / times, dtype=torch.float64)
    dist.all_reduce(taken, dist.ReduceOp.MAX)
    return taken.item()


def alternately(*measures):
    """The median of each."""
    rounds = [[measure() for measure in measures] for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def block_of(call):
    """A measure that repeats `call` for about BLOCK_SECONDS."""
    call()
    times = 1
    for _ in range(2):
        times = max(1, round(BLOCK_SECONDS / seconds(call, min(times, 100))))
    return lambda: seconds(call, times)


def calls_of(size):
    """Each collective's function and arguments, where the whole buffer has `size` bytes."""
    whole, other = torch.zeros(size // 4), torch.zeros(size // 4)
    part, parts, others = (
        torch.zeros(size // 8),
        [torch.zeros(size // 8) for _ in range(2)],
        [torch.zeros(size // 8) for _ in range(2)],
    )
    at_root = parts if dist.get_rank() == 0 else None
    return {
        "all_reduce": (dist.all_reduce, whole),
        "all_reduce, async": (all_reduce_and_wait, whole),
        "broadcast": (dist.broadcast, whole, 0),
        "reduce": (dist.reduce, whole, 0),
        "all_gather_single": (dist.all_gather_single, whole, part),
        "all_gather": (dist.all_gather, parts, part),
        "reduce_scatter_single": (dist.reduce_scatter_single, part, whole),
        "reduce_scatter": (dist.reduce_scatter, part, parts),
        "all_to_all_single": (dist.all_to_all_single, other, whole),
        "all_to_all": (dist.all_to_all, others, parts),
        "gather": (dist.gather, part, at_root, 0),
        "scatter": (dist.scatter, part, at_root, 0),
    }


def all_reduce_and_wait(tensor, group):
    dist.all_reduce(tensor, group=group, async_op=True).wait()


def collectives():
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]

    def cell(function, *arguments):
        calls = [functools.partial(function, *arguments, group=group) for group in groups]
        ours, gloo = alternately(*map(block_of, calls))
        return f"{ours * 1e6:11.1f} {gloo / ours:5.1f}x"

    say("Muster's microseconds, and Gloo's time over Muster's")
    say(" " * 22 + "".join(f"{label:>18}" for label in SIZES))
    by_size = [calls_of(size) for size in SIZES.values()]
    for name in by_size[0]:
        say(f"{name:22}" + "".join(cell(*calls[name]) for calls in by_size))
    say(f"{'barrier':22}{cell(dist.barrier)}")


def groups():
    def hundred(backend):
        made = []
        taken = seconds(lambda: made.append(dist.new_group(backend=backend)), 100)
        for group in made:
            dist.destroy_process_group(group)
        return 100 * taken

    ours, gloo = alternately(*(functools.partial(hundred, backend) for backend in BACKENDS))
    say(f"100 groups: Muster {ours * 1e3:.0f} ms, Gloo {gloo * 1e3:.0f} ms, {gloo / ours:.1f}x")


def overlap():
    tensor, matrix = torch.zeros(64 * MIB // 4), torch.ones(256, 256)
    step = seconds(lambda: matrix @ matrix, 200)
    for backend in BACKENDS:
        reduce = functools.partial(dist.all_reduce, tensor, group=dist.new_group(backend=backend))
        reduce()
        span = 1.5 * seconds(reduce)

        def on_the_cores(span=span):
            for _ in range(round(span / step)):
                torch.mm(matrix, matrix)

        # A sleep stands for computing that leaves a core to the network, as a GPU's does.
        for name, compute in (
            ("computing", on_the_cores),
            ("asleep", functools.partial(time.sleep, span)),
        ):

            def both(reduce=reduce, compute=compute):
                work = reduce(async_op=True)
                compute()
                work.wait()

            timed = (functools.partial(seconds, each) for each in (reduce, compute, both))
            alone, busy, together = alternately(*timed)
            say(
                f"{backend}: 64 MiB all_reduce {alone * 1e3:.0f} ms, {name} {busy * 1e3:.0f} ms, "
                f"both {together * 1e3:.0f} ms; {(alone + busy - together) / alone:.0%} hidden"
            )


dist.init_process_group("muster")
say(f"PyTorch {torch.__version__}")
{"collectives": collectives, "groups": groups, "overlap": overlap}[sys.argv[1]]()
dist.destroy_process_group()
