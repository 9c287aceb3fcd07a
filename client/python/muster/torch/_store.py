"""A torch.distributed store served by Muster's root, and the rendezvous that makes one."""

import itertools
import time
from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

import muster


class Store(dist.Store):
    """The store of a communicator. Keep a reference for as long as PyTorch uses it."""

    def __init__(self, communicator: muster.Communicator) -> None:
        super().__init__()
        self.communicator = communicator
        self._store = communicator.store

    def set(self, key: str, value: str | bytes) -> None:
        self._store.set(key, _bytes(value))

    def append(self, key: str, value: str | bytes) -> None:
        self._store.append(key, _bytes(value))

    def get(self, key: str) -> bytes:
        return self._store.get(key, self.timeout.total_seconds())

    def add(self, key: str, value: int) -> int:
        return self._store.add(key, value)

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        held = self._store.compare_set(key, _bytes(expected), _bytes(desired))
        return _bytes(expected) if held is None else held  # As TCPStore does.

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        deadline = time.monotonic() + (timeout or self.timeout).total_seconds()
        for key in keys:
            self._store.get(key, max(0, deadline - time.monotonic()))

    def check(self, keys: list[str]) -> bool:
        try:
            for key in keys:
                self._store.get(key, 0)
        except muster.DeadlineError:
            self.communicator.check()  # It may be the job that timed out.
            return False
        return True

    def delete_key(self, key: str) -> bool:
        return self._store.delete(key)

    def num_keys(self) -> int:
        return self._store.count()

    # PyTorch's C++ code calls these two by its own names.
    deleteKey = delete_key
    getNumKeys = num_keys

    def clone(self) -> "Store":
        return self  # Threads that wait do not hold each other up.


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
