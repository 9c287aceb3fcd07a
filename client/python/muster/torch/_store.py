"""A torch.distributed store served by Muster's root, and the rendezvous that makes one."""

import itertools
import time
from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

import muster
from muster.torch import _queues
from muster.torch._errors import raised_by_store


class Store(dist.Store):
    """The store of a communicator. Keep a reference for as long as PyTorch uses it."""

    def __init__(self, communicator: muster.Communicator) -> None:
        super().__init__()
        self.communicator = communicator
        self._clones: list[Store] = []  # PyTorch may hold only their C++ halves.

    @raised_by_store()
    def set(self, key: str, value: str | bytes) -> None:
        self.communicator.store.set(key, _bytes(value))

    @raised_by_store()
    def append(self, key: str, value: str | bytes) -> None:
        self.communicator.store.append(key, _bytes(value))

    @raised_by_store()
    def get(self, key: str) -> bytes:
        return self.communicator.store.get(key, self.timeout.total_seconds())

    @raised_by_store()
    def add(self, key: str, value: int) -> int:
        return self.communicator.store.add(key, value)

    @raised_by_store()
    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        held = self.communicator.store.compare_set(key, _bytes(expected), _bytes(desired))
        return _bytes(expected) if held is None else held  # As TCPStore does.

    @raised_by_store()
    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        deadline = time.monotonic() + (self.timeout if timeout is None else timeout).total_seconds()
        for key in keys:
            self.communicator.store.get(key, max(0, deadline - time.monotonic()))

    @raised_by_store()
    def check(self, keys: list[str]) -> bool:
        return all(_queues.peek(self.communicator, key, 0) is not None for key in keys)

    @raised_by_store()
    def delete_key(self, key: str) -> bool:
        return self.communicator.store.delete(key)

    @raised_by_store()
    def num_keys(self) -> int:
        return self.communicator.store.count()

    # PyTorch's C++ code calls these two by its own names.
    deleteKey = delete_key
    getNumKeys = num_keys

    @raised_by_store()
    def list_keys(self) -> list[str]:
        return [key for key in self.communicator.store.list() if not key.startswith(_queues.PREFIX)]

    @raised_by_store()
    def queue_push(self, key: str, value: str | bytes) -> None:
        _queues.push(self.communicator, key, _bytes(value))

    @raised_by_store()
    def queue_pop(self, key: str, block: bool = True) -> bytes:
        value = _queues.pop(self.communicator, key, self.timeout.total_seconds() if block else 0)
        if value is not None:
            return value
        if block:
            raise muster.DeadlineError(f"queue {key!r} is still empty after {self.timeout}")
        raise getattr(dist, "QueueEmptyError", dist.DistStoreError)(f"queue {key!r} is empty")

    @raised_by_store()
    def queue_len(self, key: str) -> int:
        return _queues.length(self.communicator, key)

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> "Store":
        """The same keys, with a timeout of its own."""
        clone = Store(self.communicator)
        clone.set_timeout(self.timeout)
        self._clones.append(clone)
        return clone

    def _with_clones(self) -> Iterator["Store"]:
        yield self
        for clone in self._clones:
            yield from clone._with_clones()


def _bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def chosen_seconds(timeout: timedelta | None) -> float | None:
    """None for PyTorch's defaults, which would otherwise hide MUSTER_*_TIMEOUT."""
    defaults = (dist.constants.default_pg_timeout, dist.constants.default_pg_nccl_timeout)
    return None if timeout is None or timeout in defaults else timeout.total_seconds()


# PyTorch holds only the C++ half of a store, and the Python half must outlive it.
_stores: list[Store] = []
_rounds = itertools.count(1)


def rendezvous(
    url: str, timeout: timedelta | None = None, **_: object
) -> Iterator[tuple[Store, int, int]]:
    """Serves `muster://[HOST:PORT]`, and `env://` under `muster run`."""
    parts = urlparse(url)
    query = dict(parse_qsl(parts.query))
    rank, world_size = int(query.get("rank", -1)), int(query.get("world_size", -1))
    explicit = rank >= 0 and world_size >= 0
    if not dist.is_initialized():
        _stores.clear()
    round_ = next(_rounds)
    with raised_by_store():
        communicator = muster.init(
            rank=rank if explicit else None,
            world_size=world_size if explicit else None,
            root=parts.netloc or None,
            # The program may have made other inits meanwhile, and not equally many on every rank.
            name=f"torch-{round_}" if round_ > 1 else None,
            connect_timeout=chosen_seconds(timeout),
            exec_timeout=chosen_seconds(timeout),
        )
    if rank not in (-1, communicator.rank) or world_size not in (-1, communicator.size):
        communicator.abort()
        raise muster.ArgumentError(
            f"rank={rank} and world_size={world_size} contradict the launcher, which made this "
            f"rank {communicator.rank} of {communicator.size}; pass both or neither"
        )
    store = Store(communicator)
    if timeout is not None:
        store.set_timeout(timeout)
    _stores.append(store)
    yield store, communicator.rank, communicator.size


def rendezvous_communicator(store: dist.Store) -> muster.Communicator | None:
    """The communicator that `rendezvous` formed, if `store` is a view of its store."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return next((each.communicator for each in _stores if each is store), None)


def move_stores(old: muster.Communicator, new: muster.Communicator) -> None:
    """PyTorch keeps its store when it shrinks the default group, whose communicator it destroys."""
    for store in _stores:
        if store.communicator is old:
            for each in store._with_clones():
                each.communicator = new
