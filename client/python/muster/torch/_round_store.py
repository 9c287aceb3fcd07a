"""The store of one round's torchruns, in which nobody waits for a node that is gone."""

import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

_T = TypeVar("_T")
_LOOK_SECONDS = 0.02
# The store's server may be seen to die a moment before the lobby says so.
_NEWS_SECONDS = 1


class RoundOverError(RuntimeError):
    pass


def run_until(function: Callable[[], _T], round_end: Callable[[], str | None]) -> _T:
    """Runs `function` on a thread, which is left behind if `round_end` gives a reason first."""
    outcome: Future[_T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="muster-torchrun", daemon=True).start()
    while not wait([outcome], _LOOK_SECONDS).done:
        if reason := round_end():
            raise RoundOverError(reason)
    return outcome.result()


class RoundStore:
    """Has the methods of the TCPStore that `connect` makes."""

    def __init__(self, connect: Callable[[], Any], round_end: Callable[[], str | None]) -> None:
        self._round_end = round_end
        self._store = self._call(connect)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)
        return functools.partial(self._call, member) if callable(member) else member

    def _call(self, function: Callable[..., _T], *args: Any) -> _T:
        try:
            return run_until(lambda: function(*args), self._round_end)
        except RoundOverError:
            raise
        except RuntimeError as error:
            deadline = time.monotonic() + _NEWS_SECONDS
            while time.monotonic() < deadline:
                if reason := self._round_end():
                    raise RoundOverError(reason) from error
                time.sleep(_LOOK_SECONDS)
            raise
