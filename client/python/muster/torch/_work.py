"""The handle that PyTorch gets for a call."""

import math
import threading
import weakref
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from muster._errors import DeadlineError, Error
from muster._requests import Request
from muster.torch import _errors, _profiler
from muster.torch._calls import Calls

if TYPE_CHECKING:
    from muster.torch._runner import Runner

latest = threading.local()  # `work` is a weak reference to the last one that the thread made.

_ZERO = timedelta(0)
# The thread that reports a request's end may be busy with a callback of the program's.
_SPAN_PATIENCE_SECONDS = 1


def milliseconds(timeout: timedelta) -> int:
    return max(0, math.ceil(timeout.total_seconds() * 1000))


class Work(dist.Work):
    """A request, and what is left to do when it has finished. Any thread may use it."""

    def __init__(
        self,
        runner: "Runner",
        request: Request,
        calls: Calls,
        opts: Any,
        span: _profiler.Span | None,
        among: dict["Work", None] | None,
    ) -> None:
        """`opts` are the call's, and None for a transfer. `among` has this until it ends."""
        dist.Work.__init__(self)
        self.title = calls.title
        self.overdue = False  # A wait has run out, so the caller may have given up.
        self._runner = runner
        self._request = request
        self._calls: Calls | None = calls  # Until the outcome is known.
        self._results = calls.results
        self._opts = opts
        self._span = span
        self._among = among
        self._error: Exception | None = None
        self._lock = threading.RLock()
        self._ended: threading.Event | None = None
        latest.work = weakref.ref(self)
        if among is not None:
            among[self] = None
        if span is not None:
            self.ended()

    def wait(self, timeout: timedelta | None = None) -> bool:
        self.await_outcome(timeout)
        self.result()
        return True

    def await_outcome(self, timeout: timedelta | None = None) -> None:
        """As `wait`, but raises only if a timeout has left the call running."""
        if self._calls is None:
            return
        limit = timeout or self._limit()
        if limit is None:
            self.settle(None)
            return
        with self._runner.allowing(limit):
            if not self.settle(milliseconds(limit)):
                raise self.give_up(limit)

    def give_up(self, limit: timedelta | None) -> Error:
        self.overdue = True
        message = f"{self.title} is still running after its timeout of {limit}"
        return _errors.of_backend(DeadlineError(f"{message}; `muster why` names who it waits for"))

    def settle(self, timeout_ms: int | None) -> bool:
        """Returns whether the outcome is known, after waiting as `Request.wait` does."""
        if self._calls is None:
            return True
        failure: Exception | None = None
        try:
            if not self._request.wait(timeout_ms):
                return False
        except Error as error:
            failure = error
        with self._lock:
            calls = self._calls
            if calls is not None:
                self._conclude(calls, failure)
        return True

    def ended(self) -> threading.Event:
        """An event that is set when the request has finished. Waiting for it is no stall."""
        with self._lock:
            if self._ended is None:
                self._ended = threading.Event()
                self._request.notify(self._on_end)
            return self._ended

    def gpus(self) -> list[torch.device]:
        return list({result.device for result in self._results if result.is_cuda})

    def get_future(self) -> torch.futures.Future:
        return self._runner.futures.of(self, transfer=self._opts is None)

    def result(self) -> list[torch.Tensor]:
        if self._error is not None:
            raise self._error
        return self._results

    def is_completed(self) -> bool:
        return self.settle(0)

    def is_success(self) -> bool:
        return self.settle(0) and self._error is None

    def exception(self) -> Exception | None:
        self.settle(0)
        return self._error

    def source_rank(self) -> int:
        return self._request.source()

    _source_rank = source_rank

    def _limit(self) -> timedelta | None:
        """None leaves the wait to the exec timeout, whose error names the late ranks."""
        own = getattr(self._opts, "timeout", _ZERO)  # It is negative when unset.
        return own if own > _ZERO else None

    def _conclude(self, calls: Calls, failure: Exception | None) -> None:
        if failure is None and calls.afterwards:
            try:
                calls.finish()
            except Exception as error:
                failure = error
        if isinstance(failure, Error):
            failure = _errors.of_backend(failure, self._runner.note)
        self._error = failure
        self._calls = None
        if self._among is not None:
            self._among.pop(self, None)
        if self._span is not None and self._ended is not None:
            self._ended.wait(_SPAN_PATIENCE_SECONDS)  # The caller may stop the profiler next.

    def _on_end(self) -> None:
        assert self._ended is not None
        try:
            if self._span is not None:
                self._span.end()
        finally:
            self._ended.set()
