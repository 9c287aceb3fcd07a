"""Runs ranks as threads on a plain reference implementation, to test sharded code anywhere.

It needs no libmuster, launcher or network, and nothing ever falls back to it.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

from muster import _arguments
from muster._communicator import Communicator
from muster.testing._engine import ReferenceEngine
from muster.testing._matching import Job, Team

__all__ = ["run"]

_T = TypeVar("_T")


def run(size: int, function: Callable[[Communicator], _T], *, timeout: float = 30) -> list[_T]:
    """Calls `function(communicator)` on `size` ranks, and returns the results in rank order.

    If ranks raise, so does this, with the earliest exception. A call that waits for `timeout`
    seconds fails and names the ranks that it waits for.
    """
    job = Job(_arguments.integer("size", size, 1), timeout)
    team = Team(job, list(range(size)))
    results: dict[int, _T] = {}
    failures: list[BaseException] = []

    def act(rank: int) -> None:
        communicator = Communicator(ReferenceEngine(team, rank))
        try:
            results[rank] = function(communicator)
        except BaseException as failure:
            failures.append(failure)
            communicator.abort()
        finally:
            job.end(rank)

    threads = [
        threading.Thread(target=act, args=(rank,), name=f"rank-{rank}", daemon=True)
        for rank in range(size)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return [results[rank] for rank in range(size)]
