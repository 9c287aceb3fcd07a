"""Shards C = A @ B three ways, and checks each against the dense product.

muster run -n 4 -- python examples/sharded_matmul.py
python examples/sharded_matmul.py --reference 4
"""

import argparse
import math

import numpy as np

import muster
import muster.testing


def shard(length: int, parts: int, index: int) -> slice:
    """Parts differ in length by one at most."""
    return slice(length * index // parts, length * (index + 1) // parts)


def by_contracted(comm: muster.Communicator, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each rank takes some columns of A and the matching rows of B. The partial products add up."""
    mine = shard(a.shape[1], comm.size, comm.rank)
    return comm.all_reduce(a[:, mine] @ b[mine, :])


def by_output(comm: muster.Communicator, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each rank takes some columns of B, and so makes those columns of C."""
    return join_columns(comm, a @ b[:, shard(b.shape[1], comm.size, comm.rank)], b.shape[1])


def by_both(comm: muster.Communicator, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In a grid of ranks, each column shares out the contraction for its own columns of C."""
    width = max(n for n in range(1, math.isqrt(comm.size) + 1) if comm.size % n == 0)
    row, column = divmod(comm.rank, width)
    down, across = comm.split(column), comm.split(row)
    assert down is not None and across is not None
    with down, across:
        block = by_contracted(down, a, b[:, shard(b.shape[1], width, column)])
        return join_columns(across, block, b.shape[1])


def join_columns(comm: muster.Communicator, block: np.ndarray, columns: int) -> np.ndarray:
    """Blocks are uneven and all_gather's parts are not, so each owner broadcasts its own."""
    whole = np.empty((len(block), columns), block.dtype)
    whole[:, shard(columns, comm.size, comm.rank)] = block
    with comm.group():
        for owner in range(comm.size):
            comm.broadcast(whole[:, shard(columns, comm.size, owner)], root=owner)
    return whole


def check(comm: muster.Communicator) -> None:
    random = np.random.default_rng(seed=0)
    a, b = random.standard_normal((37, 101)), random.standard_normal((101, 53))
    for method in (by_contracted, by_output, by_both):
        np.testing.assert_allclose(method(comm, a, b), a @ b, rtol=0, atol=1e-10)
        if comm.rank == 0:
            print(f"{method.__name__}: {comm.size} ranks match the dense product")


def main() -> None:
    parser = argparse.ArgumentParser(description="A sharded matrix product.")
    parser.add_argument("--reference", type=int, metavar="N", help="use N ranks of muster.testing")
    ranks = parser.parse_args().reference
    if ranks is not None:
        muster.testing.run(ranks, check)
    else:
        with muster.init() as comm:
            check(comm)


if __name__ == "__main__":
    main()
