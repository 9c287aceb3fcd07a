"""Jobs that go wrong: `faults.py NAME`. A comment marks each line that the report must name."""

import _thread
import ctypes
import os
import queue
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from parts import batch, ddp, network, pipeline, sharded_on_a_mesh, wait_for_go
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.utils.data import DataLoader, Dataset

FOREVER = 280


def uneven_inputs(rank):
    model = ddp()
    for _ in range(4 if rank == 2 else 5):
        model(batch()).sum().backward()  # named
    dist.barrier()  # named


def validation_on_rank_0(rank):
    model = ddp(batch_norm=True)
    for _ in range(3):
        model(batch()).sum().backward()
    if rank == 0:
        model.eval()
        with torch.no_grad():
            model(batch())  # named
    dist.barrier()  # named


def checkpoint_on_rank_0(rank):
    def save():
        dist.barrier()  # named

    model = ddp()
    for step in range(6):
        model(batch()).sum().backward()  # named
        if step == 2 and rank == 0:
            save()  # named


def skipped_normaliser(rank, own_group=True):
    model, group = ddp(), dist.new_group() if own_group else None
    for step in range(5):
        loss = model(batch()).sum()
        if (step, rank) != (2, 1):
            dist.all_reduce(torch.ones(1), group=group)  # named
        loss.backward()  # named


def skipped_normaliser_in_one_group(rank):
    skipped_normaliser(rank, own_group=False)


class Images(Dataset):
    def __init__(self, stuck):
        self.stuck = stuck

    def __len__(self):
        return 20

    def __getitem__(self, index):
        if self.stuck and index == 9:
            time.sleep(FOREVER)  # named
        return torch.ones(8)


def stuck_loader(rank, context="fork"):
    model = ddp()
    method = context if rank == 1 else "fork"
    loader = DataLoader(Images(rank == 1), 4, num_workers=1, multiprocessing_context=method)
    for inputs in loader:  # named
        model(inputs).sum().backward()


def stuck_spawned_loader(rank):
    stuck_loader(rank, "spawn")


def order_across_groups(rank):
    first, second = dist.new_group(), dist.new_group()
    for group in (second, first) if rank == 2 else (first, second):
        dist.all_reduce(torch.ones(4), group=group)  # named


def both_send_first(rank):
    data = torch.ones(4)
    if rank < 2:
        dist.send(data, 1 - rank)  # named
        dist.recv(data, 1 - rank)
    if rank == 1:
        dist.send(data, 2)
    if rank == 2:
        dist.recv(data, 1)


def sum_against_max(rank):
    dist.all_reduce(torch.ones(4), dist.ReduceOp.MAX if rank == 1 else dist.ReduceOp.SUM)  # named
    wait_for_go()


def slow_save(rank):
    if rank == 0:
        wait_for_go()  # named
    dist.barrier()


def mesh_straggler(rank):
    model, _ = sharded_on_a_mesh()
    for step in range(5):
        if (step, rank) == (2, 3):
            time.sleep(FOREVER)  # named
        model(batch()).sum().backward()


def mesh_gathers_on_one_rank(rank):
    model, _ = sharded_on_a_mesh()
    model(batch()).sum().backward()
    if rank == 0:
        model[0].weight.full_tensor().sum().item()  # named
    dist.barrier()


def stuck_stage(rank):
    def stall(*_):
        time.sleep(FOREVER)  # named

    module = network()
    step = pipeline(module)
    step(0)
    if rank == 1:
        module.register_forward_hook(stall)
    step(1)


def wrong_root(rank):
    dist.broadcast(torch.ones(4), src=2 if rank == 2 else 0)  # named
    wait_for_go()


def wrong_type(rank):
    dist.all_reduce(torch.ones(4, dtype=torch.int32 if rank == 0 else torch.float32))  # named
    wait_for_go()


def skipped_new_group(rank):
    if rank == 2:
        time.sleep(FOREVER)  # named
    dist.new_group()


def only_its_own_group(rank):
    # Both groups use the same keys of the store, and now and then they form by luck.
    for _ in range(20):
        dist.new_group([0, 1] if rank < 2 else [2, 3])  # named
        dist.barrier()


def late_for_every_kind_of_wait(rank):
    """Each of ranks 1 to 4 waits in its own way, and in a group of its own."""
    group = [dist.new_group([0, other]) for other in (1, 2, 3, 4)][rank - 1]
    if rank == 0:
        time.sleep(FOREVER)  # named
    elif rank == 1:
        dist.all_reduce(torch.ones(4), group=group, async_op=True).get_future().wait()
    elif rank == 2:
        functional.all_reduce(torch.ones(4), "sum", group).sum().item()
    elif rank == 3:
        dist.monitored_barrier(group)
    else:
        work = dist.all_reduce(torch.ones(4), group=group, async_op=True)
        while not work.is_completed():
            time.sleep(0.01)


def late_under_a_hook(rank):
    model = ddp()
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    for step in range(5):
        if (step, rank) == (3, 0):
            time.sleep(FOREVER)  # named
        model(batch()).sum().backward()


def late_for_a_thread_of_autograd(rank):
    """As on a GPU, a thread without Python frames calls while the main one waits in backward."""

    def call_from_a_bare_thread():
        main = threading.main_thread().ident
        while sys._current_frames()[main].f_code.co_name != "_engine_run_backward":
            time.sleep(0.01)
        _thread.start_new_thread(dist.group.WORLD.allreduce, ([torch.ones(1)],))

    if rank == 2:
        time.sleep(FOREVER)  # named
    loss = torch.ones((), requires_grad=True)
    loss.register_hook(queue.SimpleQueue().get)
    threading.Thread(target=call_from_a_bare_thread, daemon=True).start()
    loss.backward()  # named


def holds_the_gil(rank):
    dist.barrier()
    while rank == 1:
        ctypes.PyDLL(None).sleep(FOREVER)  # named
    dist.barrier()


def stopped(rank):
    dist.barrier()
    if rank == 2:
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.barrier()


def raises(rank):
    model = ddp()
    for step in range(5):
        if (step, rank) == (3, 1):
            raise ValueError(f"bad batch {step}")  # named
        model(batch()).sum().backward()


def killed(rank):
    model = ddp()
    for step in range(5):
        if (step, rank) == (3, 2):
            os.kill(os.getpid(), signal.SIGKILL)
        model(batch()).sum().backward()


def aborts(rank):
    model = ddp()
    for step in range(5):
        if (step, rank) == (3, 2):
            os.abort()
        model(batch()).sum().backward()


def leaves_early(rank):
    model = ddp()
    for _ in range(4 if rank == 2 else 5):
        model(batch()).sum().backward()


def slow_rank(rank):
    model = ddp(batch_norm=True)
    for _ in range(5000):
        loss = model(batch()).sum()
        time.sleep(0.06 if rank == 1 else 0.05)
        loss.backward()


if __name__ == "__main__":
    dist.init_process_group("gloo", init_method=os.getenv("INIT_METHOD"))
    print(time.time(), flush=True)
    globals()[sys.argv[1]](dist.get_rank())
    dist.destroy_process_group()
