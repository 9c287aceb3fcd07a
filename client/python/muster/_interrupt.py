"""Lets Ctrl-C end a call that blocks in C.

Python runs signal handlers only between bytecodes, but at once writes each signal's number to the
wakeup descriptor. A call on the main thread borrows that descriptor, and a watcher that reads
SIGINT from it stops the call. So no handler is replaced and no call changes threads.
"""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


class _Watcher:
    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._lock = threading.RLock()
        self._stop: Callable[[], object] | None = None
        self._interrupts = 0
        self._lender = -1  # The program's own wakeup descriptor, such as asyncio's.
        threading.Thread(target=self._watch, name="muster-ctrl-c", daemon=True).start()

    def call(self, stop: Callable[[], object], function: Callable[..., _T], *args: Any) -> _T:
        if self._stop is not None:  # A signal handler is calling Muster.
            return function(*args)
        try:
            self._interrupts = 0
            self._stop = stop
            self._lender = signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
            return function(*args)
        except KeyboardInterrupt:
            self._drain()  # Or the watcher could take this signal for one in the next call.
            raise
        finally:
            signal.set_wakeup_fd(self._lender)
            with self._lock:
                self._stop = None

    def close(self) -> None:
        os.close(self._read)
        os.close(self._write)

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._read, select.POLLIN)
        while poller.poll():
            self._drain()

    def _drain(self) -> None:
        with self._lock, contextlib.suppress(BlockingIOError):
            numbers = os.read(self._read, 256)
            if self._lender != -1:
                with contextlib.suppress(OSError):
                    os.write(self._lender, numbers)
            self._interrupts += numbers.count(signal.SIGINT)
            # A program's own handler may want to finish the step, so that takes a second Ctrl-C.
            needed = 1 if signal.getsignal(signal.SIGINT) is signal.default_int_handler else 2
            if self._stop is not None and self._interrupts >= needed:
                self._stop()


_watcher: _Watcher | None = None


def interruptible(stop: Callable[[], object], function: Callable[..., _T], *args: Any) -> _T:
    """Returns `function(*args)`. On Ctrl-C another thread calls `stop`, which must end it."""
    global _watcher
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    if _watcher is None:
        _watcher = _Watcher()
    return _watcher.call(stop, function, *args)


def _forget_watcher() -> None:
    global _watcher
    if _watcher is not None:
        _watcher.close()
        _watcher = None


os.register_at_fork(after_in_child=_forget_watcher)
