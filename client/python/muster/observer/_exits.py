"""Tells the observer how the process ends."""

import atexit
import functools
import sys
import traceback
from typing import Any

from muster.observer import _session, _sites

_MAX_MESSAGE = 300


def install() -> None:
    # Handlers run last to first, so the script's own, which may still make calls, come before this.
    atexit.register(_at_exit)

    spawn: Any = sys.modules["torch.multiprocessing.spawn"]
    run_child = spawn._wrap

    @functools.wraps(run_child)
    def run_observed_child(*args: Any, **kwargs: Any) -> Any:
        try:
            return run_child(*args, **kwargs)
        except SystemExit as leaving:  # mp.spawn turns a child's exception into sys.exit(1).
            _end(leaving.__context__ if leaving.code else None)
            raise

    spawn._wrap = run_observed_child


def _at_exit() -> None:
    # Python leaves an uncaught exception here, whatever sys.excepthook is. So do test runners and
    # prompts, for exceptions that ended nothing.
    error = getattr(sys, "last_value", None)
    trace = getattr(error, "__traceback__", None)
    reached_top = trace and trace.tb_frame.f_globals.get("__name__") in ("__main__", "runpy")
    _end(error if reached_top and not hasattr(sys, "ps1") else None)


def _end(error: BaseException | None) -> None:
    _session.poll()  # Calls that have just failed show that the error is another rank's doing.
    with _session.guarded():
        if _session.observing:
            _session.end(None if error is None else _describe(error))


def _describe(error: BaseException) -> str:
    """Such as "ValueError: bad batch 3, at train.py:12 in main"."""
    message = str(error).strip().partition("\n")[0]
    if len(message) > _MAX_MESSAGE:
        message = message[:_MAX_MESSAGE] + "..."
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    place = _sites.innermost_line(lines[::-1])
    return f"{text}, at {place}" if place else text
