"""The requests of libmuster: packs their calls, starts them, and owns their handles."""

import array
import atexit
import collections
import ctypes
import os
import struct
import threading
import traceback
from collections.abc import Callable, Iterable
from ctypes import byref, c_int, c_void_p

from muster._interrupt import interruptible
from muster._library import check, library

# The values of muster_kind.
KINDS = {
    "all_reduce": 0,
    "reduce_scatter": 1,
    "reduce": 2,
    "all_gather": 3,
    "all_to_all": 4,
    "broadcast": 5,
    "gather": 6,
    "scatter": 7,
    "barrier": 8,
    "send": 9,
    "recv": 10,
    "reduce_scatter_v": 12,
    "all_gather_v": 13,
    "all_to_all_v": 14,
    "gather_v": 15,
    "scatter_v": 16,
}
ANY_SOURCE = -1

_CALL = struct.Struct("@NiiiiNNNNNdq16x")
_MEMORY = struct.Struct("@iN")  # The last 16 bytes of a muster_call, which are 0 for host memory.
_CUDA = 1
_CALL_BYTES = _CALL.size
# Arming Ctrl-C costs more than a small call does, so a wait first goes this long without it.
UNARMED_MS = 10
_LONGER_THAN_ANY_EXEC_TIMEOUT_MS = 10**12


def pack(
    kind: int,
    dtype: int = 0,
    op: int = 0,
    root: int = 0,
    send: int = 0,
    recv: int = 0,
    count: int = 0,
    send_counts: int = 0,
    recv_counts: int = 0,
    factor: float = 0.0,
    tag: int = 0,
) -> bytes:
    """A muster_call. Buffers and lists of counts are given by address."""
    return _CALL.pack(
        _CALL_BYTES, kind, dtype, op, root, send, recv, count, send_counts, recv_counts, factor, tag
    )


def on_stream(call: bytes, stream: int) -> bytes:
    """The packed call, for buffers that are on the GPU of that cudaStream_t."""
    return call[: -_MEMORY.size] + _MEMORY.pack(_CUDA, stream)


class Counts:
    """A list of counts for `pack`. It must last until the request has been started."""

    __slots__ = ("_counts", "address")

    def __init__(self, counts: Iterable[int]) -> None:
        self._counts = array.array("L", counts)
        self.address = self._counts.buffer_info()[0]


class Request:
    """Calls that run as one group while the caller goes on. Any thread may use it."""

    __slots__ = ("_abort", "_finished", "_handle", "_keep", "_library", "_process")

    def __init__(
        self, comm: int | c_void_p, calls: bytes, keep: object, abort: Callable[[], object]
    ) -> None:
        """Starts `calls`, which are results of `pack`, joined.

        `keep` owns their buffers, and is held until the request has finished, even if this object
        is dropped. Ctrl-C in a wait calls `abort`, which must abort `comm`.
        """
        self._handle = handle = c_void_p()
        self._process = process = _process
        self._finished = False
        self._keep = keep
        self._abort = abort
        self._library = library()
        if process.dropped:
            process.release(2)  # More than the one that this request can add.
        status = self._library.muster_start(comm, calls, len(calls) // _CALL_BYTES, byref(handle))
        if status:
            check(status)

    def test(self) -> bool:
        """Whether the request has finished. Raises its failure, and does not block."""
        return self._test(0)

    def wait(self, timeout_ms: int | None = None) -> bool:
        """As `test`, after waiting. Without a timeout, the exec timeout ends the wait."""
        if timeout_ms is not None and timeout_ms <= UNARMED_MS:
            return self._test(timeout_ms)
        try:
            if self._test(UNARMED_MS):
                return True
            # The library fails a deadlock at once, unless the wait has a timeout. It knows only of
            # threads that have made a call, and another may be about to make its first.
            if timeout_ms is None and _program_has_threads():
                timeout_ms = _LONGER_THAN_ANY_EXEC_TIMEOUT_MS
            if timeout_ms is not None:
                return interruptible(self._abort, self._test, timeout_ms - UNARMED_MS)
            status = interruptible(self._abort, library().muster_request_wait, self._handle)
        except KeyboardInterrupt:
            self._abort()  # The signal may have come before the wait was armed.
            raise
        self._finished = True
        check(status)
        return True

    def source(self, index: int = 0) -> int:
        """The rank whose send was taken by call number `index`, a receive that has succeeded."""
        rank = c_int()
        check(library().muster_request_source(self._handle, index, byref(rank)))
        return rank.value

    def notify(self, callback: Callable[[], object]) -> None:
        """Has `callback` called once the request has finished, well or not. This is not a wait.

        A request takes one callback. One thread calls all those of the process, until the
        interpreter begins to exit.
        """
        self._process.notifier().add(self._handle, self, callback)

    def _test(self, timeout_ms: int) -> bool:
        done = c_int()
        status = self._library.muster_request_test(self._handle, timeout_ms, byref(done))
        if done.value:
            self._finished = True
        if status:
            check(status)
        return self._finished

    def __del__(self) -> None:
        # This may run while the interpreter exits, so it uses none of the module's names.
        process = self._process
        if self._handle and not process.forked:
            if self._finished:
                self._library.muster_request_free(self._handle)
            else:
                process.dropped.append((self._handle, self._keep))


def _program_has_threads() -> bool:
    return sum(not each.name.startswith("muster-") for each in threading.enumerate()) > 1


def release_dropped() -> None:
    """Lets go of the buffers of dropped requests that have finished, as all do at a destroy."""
    _process.release(len(_process.dropped))


def _has_finished(handle: c_void_p) -> bool:
    done = c_int()
    library().muster_request_test(handle, 0, byref(done))
    return bool(done.value)


class _Notifier:
    """Calls the callbacks of finished requests.

    The library is only given `sem_post` to call. So its threads never wait for the GIL, and never
    enter an interpreter that is exiting.
    """

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.malloc.restype = c_void_p
        # Never freed, since a request can finish at any time. 64 bytes hold any sem_t.
        self._semaphore = c_void_p(self._libc.malloc(64))
        self._libc.sem_init(self._semaphore, 0, 0)
        self._watched: dict[object, tuple[c_void_p, Request, Callable[[], object]]] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name="muster-notify", daemon=True)
        self._thread.start()
        atexit.register(self._stop)

    def add(self, handle: c_void_p, request: Request, callback: Callable[[], object]) -> None:
        self._watched[object()] = (handle, request, callback)
        check(library().muster_request_notify(handle, self._libc.sem_post, self._semaphore))

    def _serve(self) -> None:
        while not self._stopping:
            self._libc.sem_wait(self._semaphore)
            while self._libc.sem_trywait(self._semaphore) == 0:
                pass  # One look at the requests answers all posts so far.
            self._call_finished()

    def _call_finished(self) -> None:
        for key, (handle, _, callback) in self._watched.copy().items():
            if _has_finished(handle):
                del self._watched[key]
                try:
                    callback()
                except Exception:
                    traceback.print_exc()  # The other callbacks must still be called.

    def _stop(self) -> None:
        self._stopping = True
        self._libc.sem_post(self._semaphore)
        self._thread.join(1)


class _Process:
    """What the requests of one process share. A forked child leaves its parent's alone."""

    def __init__(self) -> None:
        self.forked = False
        self.dropped: collections.deque[tuple[c_void_p, object]] = collections.deque()
        # The library's threads outlive the interpreter, so these buffers must outlive it too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._lock = threading.Lock()
        self._notifier: _Notifier | None = None

    def notifier(self) -> _Notifier:
        with self._lock:
            self._notifier = self._notifier or _Notifier()
            return self._notifier

    def release(self, most: int) -> None:
        """Looks at `most` of the dropped requests, in turn."""
        for _ in range(most):
            try:
                entry = self.dropped.popleft()
            except IndexError:
                return
            finished = False
            try:
                finished = _has_finished(entry[0])
            finally:
                if finished:
                    library().muster_request_free(entry[0])
                else:
                    self.dropped.append(entry)


_process = _Process()


def _leave_parent() -> None:
    global _process
    _process.forked = True
    _process = _Process()


os.register_at_fork(after_in_child=_leave_parent)
