"""Starts a group's requests, and sees them to their end when the group goes."""

import contextlib
import os
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, cast

from muster._communicator import Communicator
from muster._errors import Error, UsageError
from muster._native import NativeEngine
from muster._requests import UNARMED_MS
from muster.torch import _errors, _profiler
from muster.torch._calls import Calls
from muster.torch._futures import Futures
from muster.torch._work import Work

# Those who wait for the same rank may have begun a little later.
_MARGIN_SECONDS = 5


class Runner:
    def __init__(
        self, communicator: Communicator, backend: str, timeout: timedelta, note: str
    ) -> None:
        """`backend` is its name in profiles. `note` is added to the message of every failure."""
        self.communicator = communicator
        self.backend = backend
        self.note = note
        self.timeout = timeout
        self.sequence = 0  # Collectives so far.
        self.futures = Futures(lambda: self.timeout)
        self._start = cast(NativeEngine, communicator._engine)._handle.start
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._chosen_seconds: float | None = None  # By `set_timeout`.
        self._allowed: list[float] = []  # For the waits that are under way.
        # Those whose outcome nobody has learnt, oldest first.
        self._collectives: dict[Work, None] = {}
        self._sends: dict[Work, None] = {}

    def collective(self, calls: Calls, opts: Any, blocking: bool) -> Work | None:
        """Returns None for a blocking call, which has then succeeded."""
        if self._collectives:
            _reap(self._collectives)
        span = self._span(calls) if _profiler.is_on() else None
        try:
            request = self._start(calls.joined(), calls)
            self.sequence += 1
            # A Work would cost a small blocking call as much again.
            if blocking and span is None and request.wait(UNARMED_MS):
                if calls.afterwards:
                    calls.finish()
                return None
        except Error as error:
            raise _errors.of_backend(error, self.note) from None
        work = Work(self, request, calls, opts or (), span, self._collectives)
        if not blocking:
            return work
        work.wait()
        return None

    def transfer(self, calls: Calls, *, owed: bool) -> Work:
        """`owed` says that a peer counts on it, so that `close` must wait for it."""
        if owed:
            _reap(self._sends)
        span = self._span(calls) if _profiler.is_on() else None
        try:
            request = self._start(calls.joined(), calls)
        except Error as error:
            raise _errors.of_backend(error, self.note) from None
        return Work(self, request, calls, None, span, self._sends if owed else None)

    def open_collectives(self) -> list[Work]:
        return list(self._collectives)

    def set_timeout(self, timeout: timedelta) -> None:
        with self._lock, _errors.raised_by_backend():
            self._chosen_seconds = timeout.total_seconds()
            self._apply_timeout()
        self.timeout = timeout

    @contextlib.contextmanager
    def allowing(self, limit: timedelta | None) -> Iterator[None]:
        """Keeps the group's timeout from cutting short a wait that has a longer one of its own."""
        if limit is None or limit < self.timeout:
            yield
            return
        seconds = limit.total_seconds() + _MARGIN_SECONDS
        with self._lock, contextlib.suppress(UsageError):  # The wait tells of a closed group.
            self._allowed.append(seconds)
            self._apply_timeout()
        try:
            yield
        finally:
            with self._lock, contextlib.suppress(UsageError):
                self._allowed.remove(seconds)
                self._apply_timeout()

    def _apply_timeout(self) -> None:
        self.communicator.set_exec_timeout(max(self._allowed, default=self._chosen_seconds))

    def give_up(self) -> None:
        """Keeps `close` from waiting for the calls that are open now."""
        for work in (*self._collectives.copy(), *self._sends.copy()):
            work.overdue = True

    def abort(self) -> None:
        self.communicator.abort()
        self.futures.stop()

    def close(self) -> None:
        for work in (*self._collectives.copy(), *self._sends.copy()):
            with contextlib.suppress(Error):
                if not work.overdue:
                    work.await_outcome()
            if not work.is_completed():
                self.communicator.abort()
        self.futures.stop()
        # The library has logged a failure, and raising would leave PyTorch half torn down.
        with contextlib.suppress(Error):
            self.communicator.close()

    def prepare_for_exit(self) -> None:
        """A thread that is inside PyTorch when the interpreter exits would abort the process.

        The communicator stays open, so that the library tells the others the exit status.
        """
        if self._pid == os.getpid():
            if not all(work.is_completed() for work in self.open_collectives()):
                self.communicator.abort()
            self.futures.stop()

    def _span(self, calls: Calls) -> _profiler.Span:
        return _profiler.Span(f"{self.backend}:{calls.title}", calls.inputs)


def _reap(works: dict[Work, None]) -> None:
    """Concludes the oldest, as far as they have finished, since their callers may never ask."""
    while works:
        try:
            oldest = next(iter(works))
        except (StopIteration, RuntimeError):  # Another thread has changed the dict, and goes on.
            return
        if not oldest.settle(0):
            return
        works.pop(oldest, None)
