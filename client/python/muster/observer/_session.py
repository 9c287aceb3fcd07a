"""Whether this process is being observed, and the one way out when something goes wrong."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from muster.observer import _api

observing = False
_stepped_aside = False
_forgetters: list[Callable[[], None]] = []
_pollers: list[Callable[[], None]] = []
# Held while polling. Python ends a daemon thread abruptly at exit, which aborts the process if the
# thread is inside PyTorch, so `end` waits for this lock.
_polling = threading.RLock()
_POLL_PATIENCE_SECONDS = 2


def register(forget: Callable[[], None], poll: Callable[[], None] | None = None) -> None:
    """`forget` closes a module's open calls when a job ends. `poll` runs every so often."""
    _forgetters.append(forget)
    if poll:
        _pollers.append(poll)


def start(job: _api.Job) -> None:
    global observing
    if not _stepped_aside:
        _between_polls(_forgetters)
        _api.load()
        _api.start(job)
        observing = True


def poll() -> None:
    with guarded():
        if observing:
            _between_polls(_pollers)


def end(error: str | None) -> None:
    global observing
    if not observing:
        return
    observing = False
    _api.end(error)
    _between_polls(_forgetters)


def step_aside(error: Exception) -> None:
    """Stops observing for good, with one warning. Never raises."""
    global _stepped_aside
    if _stepped_aside:
        return
    _stepped_aside = True
    reason = f"{type(error).__name__}: {error}".splitlines()[0]
    warn(f"the observer steps aside, and the job goes on unchecked: {reason}")
    with contextlib.suppress(Exception):
        end(_api.STEPPED_ASIDE + reason)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Keeps the observer's own failures from the job."""
    try:
        yield
    except Exception as error:
        step_aside(error)


def warn(message: str) -> None:
    # Not warnings.warn, which raises in a job that runs with -W error.
    with contextlib.suppress(Exception):
        sys.stderr.write(f"muster: {message}\n")


def _between_polls(functions: list[Callable[[], None]]) -> None:
    if _polling.acquire(timeout=_POLL_PATIENCE_SECONDS):
        try:
            for function in functions:
                function()
        finally:
            _polling.release()


def _leave_to_parent() -> None:
    """A forked child is no rank. It frees nothing, since a Work may need its parent's threads."""
    global observing, _polling
    observing, _polling = False, threading.RLock()


os.register_at_fork(after_in_child=_leave_to_parent)
