"""The request that users see: adds write-back and any number of callbacks to an engine's."""

import threading
import traceback
from collections.abc import Callable, Sequence

from muster import _arguments
from muster._engine import Call, Engine, EngineRequest
from muster._errors import ArgumentError, Error, UsageError


class Request:
    """The calls of one `Communicator.start` block. Any thread may use it.

    Their arrays are Muster's until the request has finished. One that is dropped goes on.
    """

    def __init__(self, copies: "Copies") -> None:
        self._copies = copies
        self._has_started = False
        self._started: EngineRequest | None = None  # Stays None if the block made no call.
        self._receives: list[int] = []  # Their places among the calls.
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[Request], object]] = []

    def wait(self, timeout: float | None = None) -> bool:
        """Returns True once the calls have succeeded, or raises their failure.

        If `timeout` seconds pass first, it returns False and the calls go on.
        """
        timeout_ms = None if timeout is None else _arguments.milliseconds("timeout", timeout)
        started = self._require_started()
        if started is not None and not started.wait(timeout_ms):
            return False
        self._copies.write_back()
        return True

    def done(self) -> bool:
        """Whether the calls have finished, well or not; `wait` tells which. Does not block."""
        started = self._require_started()
        if started is not None and _outcome(started) is None:
            return False
        self._copies.write_back()
        return True

    def sources(self) -> list[int]:
        """The sender of each `recv` of the block, in order. The calls must have succeeded."""
        if not self.wait(0):
            raise UsageError("the request has not finished, so wait for it first")
        return [self._started.source(index) for index in self._receives] if self._started else []

    def add_done_callback(self, callback: "Callable[[Request], object]") -> None:
        """Has `callback(request)` called once the calls have finished, well or not.

        If they have, this calls it. Otherwise a Python thread of Muster's does, one callback after
        another. An exception from it is printed.
        """
        if not callable(callback):
            raise ArgumentError(f"callback must be callable, not {callback!r}")
        with self._lock:
            started = self._require_started()
            if started is not None and (self._callbacks or not self.done()):
                self._callbacks.append(callback)
                if len(self._callbacks) == 1:
                    started.notify(self._call_callbacks)
                return
        try:
            callback(self)
        except Exception:
            traceback.print_exc()

    def _start(self, engine: Engine, calls: Sequence[Call]) -> None:
        self._receives = [index for index, call in enumerate(calls) if call.kind == "recv"]
        if calls:
            self._started = engine.start(calls)
            self._copies.add(self._started, calls)
        else:
            engine.check()
        self._has_started = True

    def _require_started(self) -> EngineRequest | None:
        if not self._has_started:
            raise UsageError("the request has not started: its block is still open, or has raised")
        return self._started

    def _call_callbacks(self) -> None:
        self._copies.write_back()
        with self._lock:
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            try:
                callback(self)
            except BaseException:  # Even SystemExit must not end the thread that all others need.
                traceback.print_exc()


class Copies:
    """One communicator's started calls that write to a copy of their output.

    Whoever learns that a call has finished writes back for all that have. So a strided output is
    there whenever a contiguous one would be, even if nobody waits for its own request.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open: dict[EngineRequest, Sequence[Call]] = {}

    def add(self, started: EngineRequest, calls: Sequence[Call]) -> None:
        if any(call.recv is not None and call.recv.is_copy for call in calls):
            with self._lock:
                self._open[started] = calls

    def write_back(self) -> None:
        if not self._open:
            return
        with self._lock:
            for started, calls in list(self._open.items()):
                succeeded = _outcome(started)
                if succeeded:
                    write_back(calls)
                if succeeded is not None:
                    self._open.pop(started, None)  # A signal's handler may have done so.


def write_back(calls: Sequence[Call]) -> None:
    for call in calls:
        if call.recv is not None:
            call.recv.write_back()


def _outcome(started: EngineRequest) -> bool | None:
    """Whether the request has succeeded; None if it has not finished."""
    try:
        return started.wait(0) or None
    except Error:
        return False
