"""A thread that writes the process's Python stacks when the observer's process asks for them.

The observer finds the thread by a memfd named "muster-stack TID ASK FORCE". It empties that file,
and sends the signal ASK to the thread, which answers with the stacks and the line "end". If another
thread keeps the GIL, the observer sends FORCE, whose handler needs none. No other thread is
signalled, so none of the job's system calls is interrupted.
"""

import _thread
import contextlib
import ctypes
import faulthandler
import fcntl
import functools
import os
import queue
import signal
from pathlib import Path
from typing import Any

from muster.observer import _session

_POLL_SECONDS = 0.2
_START_SECONDS = 60
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
_file: int | None = None
_force = 0


def install() -> None:
    """Makes each DataLoader worker serve its stack, whether it is forked or spawned."""
    from torch.utils.data._utils import worker

    loop = worker._worker_loop

    @functools.wraps(loop)
    def observed_loop(*args: Any, **kwargs: Any) -> Any:
        with _session.guarded():
            serve()
        return loop(*args, **kwargs)

    worker._worker_loop = observed_loop
    os.register_at_fork(after_in_child=_leave_to_parent)


def serve() -> None:
    """Starts the thread, unless it runs already. The thread also polls for the session."""
    global _file, _force
    if _file is not None:
        return
    ask, _force, *_ = _unused_signals()
    # At exit faulthandler restores the signal's earlier action, and the default one would kill.
    _libc.signal(_force, ctypes.c_void_p(signal.SIG_IGN))
    # The file's name announces that all is ready, so a nameless one holds its place until then.
    _file = _memfd("")
    faulthandler.register(_force, _file, all_threads=True)

    started: queue.SimpleQueue[int] = queue.SimpleQueue()
    # The thread inherits this mask, and so takes no signal that is meant for the job.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {_force})
    try:
        # `threading` must not know of the thread, since scripts join all that it lists.
        _thread.start_new_thread(_answer, (_file, ask, started))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    named = _memfd(f"muster-stack {started.get(timeout=_START_SECONDS)} {ask} {_force}")
    fcntl.fcntl(named, fcntl.F_SETFL, os.O_APPEND)
    os.dup2(named, _file, inheritable=False)
    os.close(named)


def _memfd(name: str) -> int:
    """Conda's builds of Python lack os.memfd_create."""
    file = int(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))
    if file < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create: {os.strerror(ctypes.get_errno())}")
    return file


def _unused_signals() -> list[int]:
    """The real-time signals without a handler. signal.getsignal misses handlers set from C."""
    status = Path("/proc/self/status").read_bytes()
    caught = int(status.partition(b"SigCgt:")[2].split()[0], 16)
    # Programs count from either end of the range, so its middle is the least used.
    numbers = range((signal.SIGRTMIN + signal.SIGRTMAX) // 2, signal.SIGRTMAX)
    return [number for number in numbers if not caught >> (number - 1) & 1]


def _answer(file: int, ask: int, started: queue.SimpleQueue[int]) -> None:
    started.put(_thread.get_native_id())
    with _session.guarded():
        while True:
            if signal.sigtimedwait([ask], _POLL_SECONDS):
                faulthandler.dump_traceback(file, all_threads=True)
                os.write(file, b"end\n")
            _session.poll()


def _leave_to_parent() -> None:
    global _file
    if _file is not None:
        faulthandler.unregister(_force)
        with contextlib.suppress(OSError):
            os.close(_file)
        _file = None
