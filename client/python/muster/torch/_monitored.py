"""A barrier at which rank 0 finds who is late, and tells the others.

Programs look for Gloo's words in its errors, so the messages have those.
"""

import time
from datetime import timedelta

import torch

from muster._errors import DeadlineError
from muster.torch import _errors, _plans
from muster.torch._calls import OWN_TAGS
from muster.torch._runner import Runner
from muster.torch._work import Work, milliseconds

_TAG = OWN_TAGS + 1  # Each barrier has one transfer each way, so their order matches them.


def barrier(runner: Runner, timeout: timedelta, name_all: bool) -> None:
    rank, size = runner.communicator.rank, runner.communicator.size
    with runner.allowing(timeout):
        if rank == 0:
            late = _monitor(runner, size, timeout)
        else:
            flags = torch.empty(size, dtype=torch.bool, device="cpu")
            _transfer(runner, [(0, flags.new_zeros(1))], [(0, flags)]).wait()
            late = flags.nonzero().flatten().tolist()
    if late:
        raise _errors.of_backend(DeadlineError(_describe(late, rank, timeout, name_all)))


def _monitor(runner: Runner, size: int, timeout: timedelta) -> list[int]:
    """The receives of late ranks stay open, so that the group works again once they come."""
    deadline = time.monotonic() + timeout.total_seconds()
    flags = torch.zeros(size, dtype=torch.bool, device="cpu")
    arrivals = {
        peer: _transfer(runner, [], [(peer, flags.new_empty(1))]) for peer in range(1, size)
    }
    late = []
    for peer, arrival in arrivals.items():
        if arrival.settle(milliseconds(timedelta(seconds=deadline - time.monotonic()))):
            arrival.result()
        else:
            late.append(peer)
    flags[late] = True
    answers = {peer: _transfer(runner, [(peer, flags)], []) for peer in arrivals}
    for peer, answer in answers.items():
        if peer not in late:
            answer.wait()
    return late


def _transfer(
    runner: Runner, sends: list[tuple[int, torch.Tensor]], recvs: list[tuple[int, torch.Tensor]]
) -> Work:
    return runner.transfer(_plans.transfers("monitored_barrier", sends, recvs, _TAG), owed=False)


def _describe(late: list[int], rank: int, timeout: timedelta, name_all: bool) -> str:
    first, *others = map(str, late)
    who = f"Ranks {', '.join([first, *others])}" if name_all else f"Rank {first}"
    text = f"{who} failed to pass monitoredBarrier"
    if rank == 0:
        text = f"Rank 0 timed out in monitoredBarrier after {milliseconds(timeout)} ms: {text}"
    elif rank not in late:
        text = (
            f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting "
            f"for send/recv from rank 0: {text}"
        )
    return text if name_all or not others else f"{text}; also late: {', '.join(others)}"
