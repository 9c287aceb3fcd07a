"""Forms a communicator through one of PyTorch's stores, which carries the root info."""

import contextlib
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

import muster
from muster._init import init_until
from muster._native import Cancel
from muster.torch._store import chosen_seconds

# torchrun's store outlives a restart, and its nodes do not agree on how many there have been. So
# the key is always the same, and may at first hold what a rank 0 left there when it was killed.
# Release 0.1.0 uses this key until its first restart.
_KEY = "muster-root-0"

_Join = Callable[[bytes, Cancel], muster.Communicator]


def form_through_store(
    store: dist.Store, name: str, rank: int, size: int, timeout: timedelta
) -> muster.Communicator:
    def join(root_info: bytes, cancel: Cancel) -> muster.Communicator:
        seconds = chosen_seconds(timeout)
        return init_until(cancel, root_info, rank, size, f"torch-group-{name}", seconds)

    communicator = (_lead if rank == 0 else _follow)(store, timeout, join)
    communicator.barrier()  # A later group of this name must find the key gone.
    return communicator


def _lead(store: dist.Store, timeout: timedelta, join: _Join) -> muster.Communicator:
    root_info = muster.get_root_info(connect_timeout=chosen_seconds(timeout))
    store.set(_KEY, root_info)
    try:
        return join(root_info, Cancel())
    finally:
        with contextlib.suppress(RuntimeError):  # The store may be what failed.
            store.delete_key(_KEY)


def _follow(store: dist.Store, timeout: timedelta, join: _Join) -> muster.Communicator:
    store.wait([_KEY], timeout)
    root_info = store.get(_KEY)
    while True:
        watch = _Watch(store, root_info)
        try:
            return join(root_info, watch.cancel)
        except muster.Error as error:
            # A dead root's port may have passed to a process with another secret.
            if error.report and error.report["findings"][0]["cause"] == "unauthorized":
                watch.join(timeout.total_seconds())
            if watch.root_info == root_info:
                raise
            root_info = watch.root_info
        finally:
            watch.stop()


class _Watch(threading.Thread):
    """Triggers `cancel` if a new rank 0 replaces the root info in the store."""

    def __init__(self, store: dist.Store, root_info: bytes) -> None:
        super().__init__(name="muster-root-info", daemon=True)
        self.root_info = root_info
        self.cancel = Cancel()
        self._store = store
        self._stopping = threading.Event()
        self.start()

    def run(self) -> None:
        known: Any = self.root_info
        pause = 0.05
        # If the store has failed, no new root can be announced, and the init runs its course.
        with contextlib.suppress(RuntimeError):
            while not self._stopping.wait(pause):
                # Unlike `get`, this does not wait for a key that rank 0 has just deleted.
                held = self._store.compare_set(_KEY, known, known)
                if held and held != known:
                    self.root_info = held
                    self.cancel.trigger()
                    return
                pause = min(2 * pause, 1)

    def stop(self) -> None:
        self._stopping.set()
        self.join()
