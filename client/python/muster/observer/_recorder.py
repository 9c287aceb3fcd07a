"""Learns when NCCL's collectives end, from the counters of PyTorch's Flight Recorder.

A Work cannot tell: a synchronous call has none, and asking one queries a CUDA event, which another
thread must not do while a graph is being captured. Reading the counters touches no GPU.
"""

import collections
import json
import os
from typing import Any

import torch

from muster.observer import _api, _session

# A host runs only so far ahead of its GPU, so a call with this many after it has ended.
_MAX_OPEN = 4096


class Ledger:
    """The open collectives of one NCCL group."""

    def __init__(self, device: Any, uid: int) -> None:
        self.uid = str(uid)
        self._device = device
        self.open: collections.deque[tuple[int, int]] = collections.deque()  # Number and handle.
        self._has_transfers = False

    def enter(self, group: Any, call: int | None) -> None:
        """Notes a collective that has been launched, or for None, a transfer."""
        if call is None:
            self._has_transfers = True
        else:
            number = group._get_backend(self._device)._get_sequence_number_for_group()
            self.open.append((number, call))

    def settle(self, launched: int, status: dict[str, str]) -> None:
        """Closes those of the first `launched` calls that `status` shows to have ended."""
        completed = int(status["last_completed_collective"])
        numbers = [number for number, _ in list(self.open)[:launched]]
        if completed == int(status["last_enqueued_collective"]):
            ended = launched  # Also those captured in a graph, which are never enqueued.
        elif not self._has_transfers:
            ended = sum(number <= completed for number in numbers)
        else:  # Transfers are numbered apart, but share the counters.
            ended = numbers.index(completed) + 1 if completed in numbers else 0
        for _ in range(max(ended, launched - _MAX_OPEN)):
            _api.update(self.open.popleft()[1], _api.DONE)


_ledgers: list[Ledger] = []


def ledger(group: Any, device: Any) -> Ledger | None:
    """None where the Flight Recorder is off, or does not know the group's backend."""
    default = "2000" if torch.__version__ >= "2.11" else "0"
    size = os.getenv("TORCH_FR_BUFFER_SIZE", os.getenv("TORCH_NCCL_TRACE_BUFFER_SIZE", default))
    uid = getattr(group._get_backend(device), "uid", None)
    readable = hasattr(torch._C._distributed_c10d, "_dump_nccl_trace_json")
    if uid is None or not readable or not size.isdecimal() or int(size) == 0:
        return None
    _ledgers.append(Ledger(device, uid))
    return _ledgers[-1]


def _poll() -> None:
    # Counted before the counters are read, so that those cover every call that is judged.
    busy = [(each, len(each.open)) for each in _ledgers if each.open]
    if not busy:
        return
    dump = torch._C._distributed_c10d._dump_nccl_trace_json(includeCollectives=False)
    statuses = json.loads(dump).get("pg_status", {})
    for each, launched in busy:
        if each.uid not in statuses:
            raise LookupError("PyTorch's Flight Recorder does not list an NCCL group in use")
        each.settle(launched, statuses[each.uid])


def _forget() -> None:
    while _ledgers:
        for _, call in _ledgers.pop().open:
            _api.update(call, _api.DONE)


_session.register(_forget, _poll)
