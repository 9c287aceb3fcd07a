"""An elastic job, whose members come and go."""

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_void_p
from types import TracebackType
from typing import Any

from muster import _arguments
from muster._communicator import Communicator
from muster._errors import Error, UsageError
from muster._init import make_options
from muster._interrupt import interruptible
from muster._library import Round, check, library
from muster._native import Cancel, NativeEngine


def _leave(handle: c_void_p, _cancel: Cancel) -> None:
    """The cancel handle must outlive the job."""
    library().muster_job_close(handle, 0)


class Job:
    """This process's node of a job in which from `min_size` to `max_size` nodes have a seat.

    `endpoints` are addresses with commas between them; the default is MUSTER_ROOT. The other
    arguments are those of `init`, and hold for every round. The end of a `with` finishes the job
    for all, unless an exception ended the block: then the others go on without this node.
    """

    def __init__(
        self,
        min_size: int,
        max_size: int,
        endpoints: str | None = None,
        *,
        connect_timeout: float | None = None,
        exec_timeout: float | None = None,
        **settings: str | None,
    ) -> None:
        options = make_options(connect_timeout, exec_timeout, settings)
        self._cancel = Cancel()
        options.cancel = self._cancel.handle
        where = None if endpoints is None else _arguments.text("endpoints", endpoints)
        sizes = (
            _arguments.integer("min_size", min_size, 1),
            _arguments.integer("max_size", max_size, 1),
        )
        self._handle = c_void_p()
        check(library().muster_job_open(where, *sizes, byref(options), byref(self._handle)))
        self._finalizer = weakref.finalize(self, _leave, self._handle, self._cancel)
        self._finalizer.atexit = False  # A daemon thread may still be in a call.
        self._lock = threading.RLock()
        self._calls = 0  # Those that are under way. The job is never freed under one.
        self._blocked = False
        self._finished: bool | None = None  # What `close` was told.
        self._communicator: Communicator | None = None

    def form(self) -> Communicator | None:
        """Closes the last round's communicator, and waits for a seat in the next round.

        Returns that round's communicator, or None if the job has finished. Ctrl-C leaves the job.
        """
        self._close_communicator()
        out = c_void_p()
        self._block(library().muster_job_form, byref(out))
        self._communicator = None if out.value is None else Communicator(NativeEngine(out.value))
        return self._communicator

    def waiting(self) -> int:
        """The spares for whom a new round would have a seat. Ranks may get different answers.

        Raises PeerFailedError if this node's round is over. Does not block.
        """
        count = c_int()
        with self._call():
            check(library().muster_job_check(self._handle, byref(count)))
        return count.value

    def agree(self, yes: bool) -> bool:
        """Whether all nodes of the round said yes.

        All that keep their seats get the same answer.
        """
        answer = c_int()
        self._block(library().muster_job_agree, bool(yes), byref(answer))
        return bool(answer.value)

    def close(self, *, finished: bool = True) -> None:
        """With `finished`, the job ends for all. Otherwise the others go on without this node."""
        # To ranks that are in a call, a communicator that is merely closed would be a mismatch.
        if not finished and self._communicator is not None:
            with contextlib.suppress(Error):
                self._communicator.abort()
        self._close_communicator()
        with self._lock:
            if self._finished is None:
                self._finished = finished
            if self._blocked:
                self._cancel.trigger()
            self._free_if_closed()

    def __enter__(self) -> "Job":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close(finished=kind is None)

    def _next_round(self) -> Round:
        """For a launcher."""
        round_ = Round(size=ctypes.sizeof(Round))
        self._block(library().muster_job_next_round, byref(round_))
        return round_

    def _close_communicator(self) -> None:
        communicator, self._communicator = self._communicator, None
        # The round is over, so a failure in it no longer matters, and the library has logged it.
        with contextlib.suppress(Error):
            if communicator is not None:
                communicator.close()

    def _block(self, function: Callable[..., int], *args: Any) -> None:
        with self._call():
            with self._lock:
                if self._blocked:
                    raise UsageError("another call on this job is still waiting")
                self._blocked = True
            try:
                check(interruptible(self._cancel.trigger, function, self._handle, *args))
            finally:
                self._blocked = False

    @contextlib.contextmanager
    def _call(self) -> Iterator[None]:
        """Another thread, or a signal's handler on this one, may call `close` meanwhile."""
        with self._lock:
            self._calls += 1
        try:
            if self._finished is not None:
                raise UsageError("the job is closed")
            yield
        finally:
            with self._lock:
                self._calls -= 1
                self._free_if_closed()

    def _free_if_closed(self) -> None:
        if self._finished is not None and self._calls == 0 and self._finalizer.detach():
            check(library().muster_job_close(self._handle, self._finished))
