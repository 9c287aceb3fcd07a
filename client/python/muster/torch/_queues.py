"""Queues in a key-value store.

A queue's items are keys, numbered from 1. One more key counts the pushes. Another has the number of
pops and a token of the last, by which a rank learns whether it has won the race for an item.
"""

import time
import uuid

from muster._communicator import Communicator
from muster._errors import DeadlineError

PREFIX = "\x01queue/"
# Another rank may take and delete the item that this one waits for, so it looks again this often.
_LOOK_SECONDS = 0.2


def push(communicator: Communicator, queue: str, value: bytes) -> None:
    number = communicator.store.add(_key(queue, "pushes"), 1)
    communicator.store.set(_key(queue, number), value)


def length(communicator: Communicator, queue: str) -> int:
    pops, _ = _pops(communicator, queue)
    return int(peek(communicator, _key(queue, "pushes"), 0) or 0) - pops


def pop(communicator: Communicator, queue: str, seconds: float) -> bytes | None:
    """Returns None if no item has come within `seconds`."""
    deadline, store = time.monotonic() + seconds, communicator.store
    while True:
        pops, state = _pops(communicator, queue)
        item, left = _key(queue, pops + 1), max(0, deadline - time.monotonic())
        value = peek(communicator, item, min(left, _LOOK_SECONDS))
        if value is not None:
            mine = f"{pops + 1} {uuid.uuid4()}".encode()
            if store.compare_set(_key(queue, "pops"), state, mine) == mine:
                store.delete(item)
                return value
        elif left == 0 and _pops(communicator, queue)[1] == state:
            return None


def peek(communicator: Communicator, key: str, seconds: float) -> bytes | None:
    """The key's value, or None if it is still unset after `seconds`."""
    try:
        return communicator.store.get(key, seconds)
    except DeadlineError:
        communicator.check()  # It may be the job that timed out.
        return None


def _pops(communicator: Communicator, queue: str) -> tuple[int, bytes]:
    state = peek(communicator, _key(queue, "pops"), 0) or b""
    return int(state.partition(b" ")[0] or 0), state


def _key(queue: str, part: str | int) -> str:
    return f"{PREFIX}{part}/{queue}"
