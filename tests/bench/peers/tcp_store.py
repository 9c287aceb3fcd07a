"""Times an exchange of 128-byte records among simulated ranks through PyTorch's TCPStore.

Usage: tcp_store.py RANKS. Two processes drive the ranks, each of which has its own connection,
sets its record and fetches everyone's in one request. Prints the seconds that it took.
"""

import multiprocessing
import resource
import sys
import time
from datetime import timedelta

from torch.distributed import TCPStore

DRIVERS = 2
TIMEOUT = timedelta(seconds=120)


def record(rank):
    return rank.to_bytes(4, "little") * 32


def drive(first, ranks, pipe):
    port = pipe.recv()
    keys = [str(rank) for rank in range(ranks)]
    start = time.monotonic()
    stores = []
    for rank in range(first, ranks, DRIVERS):
        stores.append(TCPStore("127.0.0.1", port, timeout=TIMEOUT, wait_for_workers=False))
        stores[-1].set(keys[rank], record(rank))
    for store in stores:
        assert store.multi_get(keys)[-1] == record(ranks - 1)
    pipe.send((start, time.monotonic()))


def main():
    ranks = int(sys.argv[1])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe() for _ in range(DRIVERS)]
    for first, (_, theirs) in enumerate(pipes):
        context.Process(target=drive, args=(first, ranks, theirs), daemon=True).start()
    server = TCPStore("127.0.0.1", 0, is_master=True, timeout=TIMEOUT, wait_for_workers=False)
    for ours, _ in pipes:
        ours.send(server.port)
    assert all(ours.poll(TIMEOUT.total_seconds()) for ours, _ in pipes)
    starts, ends = zip(*(ours.recv() for ours, _ in pipes), strict=True)
    print(max(ends) - min(starts))


if __name__ == "__main__":
    main()
