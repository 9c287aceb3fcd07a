"""Completes the futures of a group's calls.

DDP waits on a future, where the library cannot see it. So a thread waits for each collective whose
future was taken, in order, which gives that wait the exec timeout and a diagnosis.
"""

import queue
import threading
from collections.abc import Callable
from datetime import timedelta

import torch

from muster._errors import Error
from muster.torch._work import Work

_thread = threading.local()  # `completes` is set on a thread that runs futures' callbacks in order.


class _Promise:
    def __init__(self, work: Work) -> None:
        self.work = work
        # A future that knows its GPUs makes a waiter's stream follow the kernels of its callbacks.
        self._trigger = torch.futures.Future(devices=work.gpus())
        # Only an exception in a callback becomes an error that C++ code, such as DDP's, can see.
        self.future = self._trigger.then(lambda late: _outcome(work, late.value()))

    def keep(self, late: Error | None = None) -> None:
        """`late` says that the call is still running."""
        self._trigger.set_result(late)

    def wait_and_keep(self) -> None:
        try:
            self.work.await_outcome()
        except Error as late:
            self.keep(late)
        else:
            self.keep()


def _outcome(work: Work, late: Error | None) -> list[torch.Tensor]:
    if late is not None:
        raise late
    return work.result()


class Futures:
    def __init__(self, timeout: Callable[[], timedelta]) -> None:
        """`timeout` gives the group's."""
        self._timeout = timeout
        self._lock = threading.RLock()
        self._queue: queue.SimpleQueue[_Promise | None] = queue.SimpleQueue()
        self._server: threading.Thread | None = None
        self._followers: dict[threading.Thread, threading.Event] = {}
        self._stopped = False

    def of(self, work: Work, *, transfer: bool) -> torch.futures.Future:
        promise = _Promise(work)
        # A callback, such as PowerSGD's, may wait for this future on the thread that would keep it.
        nested = not transfer and hasattr(_thread, "completes")
        if nested or work.is_completed() or not self._hand_over(promise, transfer):
            promise.wait_and_keep()
        return promise.future

    def stop(self) -> None:
        """Ends the threads, once the collectives that they wait for have ended."""
        with self._lock:
            self._stopped = True
            followers = self._followers.copy()
        self._queue.put(None)
        for ended in followers.values():
            ended.set()
        for thread in (self._server, *followers):
            if thread is not None and thread is not threading.current_thread():
                thread.join(self._timeout().total_seconds())

    def _hand_over(self, promise: _Promise, transfer: bool) -> bool:
        with self._lock:
            if self._stopped:
                return False
            if transfer:
                ended = promise.work.ended()
                thread = _new_thread(self._follow, promise, ended)
                self._followers[thread] = ended
                thread.start()
                return True
            if self._server is None:
                self._server = _new_thread(self._serve)
                self._server.start()
            self._queue.put(promise)
            return True

    def _serve(self) -> None:
        _thread.completes = True
        while promise := self._queue.get():
            promise.wait_and_keep()
            del promise  # It holds tensors.

    def _follow(self, promise: _Promise, ended: threading.Event) -> None:
        """Transfers end in any order, and one that is posted early must not count as a stall."""
        timeout = self._timeout()
        ended.wait(timeout.total_seconds())
        promise.keep(None if promise.work.is_completed() else promise.work.give_up(timeout))
        with self._lock:
            del self._followers[threading.current_thread()]


def _new_thread(target: Callable[..., None], *args: object) -> threading.Thread:
    return threading.Thread(target=target, args=args, name="muster-futures", daemon=True)
