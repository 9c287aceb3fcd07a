"""The engine and the store of libmuster."""

import contextlib
import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from typing import Any, cast

from muster import _arguments, _cuda, _memory, _requests
from muster._engine import DTYPES, OPS, Call, RankInfo
from muster._errors import Error, UsageError
from muster._interrupt import interruptible
from muster._library import Options, RankRow, check, library

_NO_COLOR = -1
_UNEVEN = {kind for kind in _requests.KINDS if kind.endswith("_v")}


def _destroy(address: int, owner: int) -> int:
    """A forked child leaves it to its parent."""
    return int(library().muster_comm_destroy(address)) if os.getpid() == owner else 0


class _Handle:
    """Owns a muster_comm, and never frees it under a call."""

    def __init__(self, address: int) -> None:
        self._address = address
        self._lock = threading.RLock()
        self._idle = threading.Condition(self._lock)
        self._users: list[int] = []  # The threads that are in a call.
        self._open = True
        self._last_frees = False
        self._finalizer = weakref.finalize(self, _destroy, address, os.getpid())
        # At exit a daemon thread may still be in a call. The library says goodbye by itself.
        self._finalizer.atexit = False

    def call(self, function: Callable[..., int], *args: Any) -> None:
        """Calls `function(comm, *args)` and checks its status. Ctrl-C aborts the communicator."""
        self._enter()
        try:
            check(interruptible(self.abort, function, self._address, *args))
        finally:
            self._leave()

    def form(self, options: Options, function: Callable[..., int], *args: Any) -> "NativeEngine":
        """As `form`, with the communicator before `args`. Ctrl-C leaves the communicator alone."""
        self._enter()
        try:
            return form(options, function, self._address, *args)
        finally:
            self._leave()

    def start(self, calls: bytes, keep: object) -> _requests.Request:
        self._enter()
        try:
            return _requests.Request(self._address, calls, keep, self.abort)
        finally:
            self._leave()

    def _enter(self) -> None:
        with self._lock:
            if not self._open:
                raise UsageError("the communicator is closed")
            self._users.append(threading.get_ident())

    def _leave(self) -> None:
        with self._lock:
            self._users.remove(threading.get_ident())
            if not self._open:
                self._idle.notify_all()
            if self._last_frees and not self._users:
                self._finalizer()

    def abort(self) -> None:
        with self._lock:
            if self._open:
                library().muster_comm_abort(self._address)

    def close(self) -> None:
        own = {threading.get_ident()}
        with self._lock:
            if not own.issuperset(self._users):
                self.abort()
            self._open = False
            self._idle.wait_for(lambda: own.issuperset(self._users))
            if self._users:  # This is a signal handler, within a call of its own thread.
                self._last_frees = True
                return
        try:
            check(self._finalizer() or 0)
        finally:
            _requests.release_dropped()


def _needs_request(call: Call) -> bool:
    """Whether the C API has no blocking function for it."""
    return (
        call.tag != 0
        or call.factor is not None
        or call.peer == _requests.ANY_SOURCE
        or call.kind in _UNEVEN
        or call.gpu is not None
    )


def _pack(call: Call, lists: list[_requests.Counts]) -> bytes:
    """Adds to `lists` what the result points to."""

    def address(counts: Sequence[int] | None) -> int:
        if counts is None:
            return 0
        lists.append(_requests.Counts(counts))
        return lists[-1].address

    packed = _requests.pack(
        kind=_requests.KINDS[call.kind],
        dtype=DTYPES[call.dtype] if call.dtype else 0,
        op=OPS[call.op] if call.op else 0,
        root=call.peer or 0,
        send=call.send.address if call.send else 0,
        recv=call.recv.address if call.recv else 0,
        count=call.elements or 0,
        send_counts=address(call.send_counts),
        recv_counts=address(call.recv_counts),
        factor=call.factor or 0.0,
        tag=call.tag,
    )
    return packed if call.gpu is None else _requests.on_stream(packed, _cuda.stream_for(call.gpu))


@functools.cache
def _blocking_function(kind: str) -> Callable[..., int]:
    return cast(Callable[..., int], getattr(library(), "muster_" + kind))


def _submit(comm: int, call: Call) -> int:
    kind, send, recv, elements, dtype, op, peer, _, _, _, _ = call
    function = _blocking_function(kind)
    if dtype is None:
        return function(comm)
    source, target = send.address if send else 0, recv.address if recv else 0
    if kind in ("send", "recv"):
        return function(comm, source or target, elements, DTYPES[dtype], peer)
    arguments = [comm, source, target, elements, DTYPES[dtype]]
    if op is not None:
        arguments.append(OPS[op])
    if peer is not None:
        arguments.append(peer)
    return function(*arguments)


def _submit_group(comm: int, calls: Sequence[Call]) -> int:
    """A signal's handler may raise between any two steps, and must not leave the group open."""
    lib = library()
    try:
        lib.muster_group_start()
        for call in calls:
            if _submit(comm, call) != 0:
                break  # The group keeps the error, and runs nothing.
        return int(lib.muster_group_end())
    except BaseException:
        try:
            lib.muster_comm_abort(comm)  # Half a group must not run.
        finally:
            lib.muster_group_end()
        raise


class NativeStore:
    def __init__(self, handle: _Handle) -> None:
        self._handle = handle

    def set(self, key: str, value: bytes) -> None:
        self._call(library().muster_store_set, key, *_sized("value", value))

    def append(self, key: str, value: bytes) -> None:
        self._call(library().muster_store_append, key, *_sized("value", value))

    def get(self, key: str, timeout: float) -> bytes:
        wait = _arguments.milliseconds("timeout", timeout)
        return self._fetch(library().muster_store_get, key, wait) or b""

    def add(self, key: str, amount: int) -> int:
        total = c_int64()
        amount = _arguments.integer("amount", amount, -(2**63), 2**63 - 1)
        self._call(library().muster_store_add, key, amount, byref(total))
        return total.value

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes | None:
        values = (*_sized("expected", expected), *_sized("desired", desired))
        return self._fetch(library().muster_store_compare_set, key, *values)

    def delete(self, key: str) -> bool:
        existed = c_int()
        self._call(library().muster_store_delete, key, byref(existed))
        return bool(existed.value)

    def count(self) -> int:
        keys = c_int64()
        self._handle.call(library().muster_store_count, byref(keys))
        return keys.value

    def list(self) -> list[str]:
        keys, size = c_void_p(), c_size_t()
        self._handle.call(library().muster_store_list, byref(keys), byref(size))
        # A rank that is written in C may have set a key that is not UTF-8.
        text = ctypes.string_at(keys, size.value).decode(errors="replace")
        return sorted(text.split("\0")[:-1])

    def _call(self, function: Callable[..., int], key: str, *args: Any) -> None:
        self._handle.call(function, _arguments.text("key", key), *args)

    def _fetch(self, function: Callable[..., int], key: str, *args: Any) -> bytes | None:
        value, size = c_void_p(), c_size_t()
        self._call(function, key, *args, byref(value), byref(size))
        return None if value.value is None else ctypes.string_at(value.value, size.value)


def _sized(name: str, value: bytes) -> tuple[bytes, int]:
    value = _arguments.data(name, value)
    return value, len(value)


class NativeEngine:
    def __init__(self, address: int) -> None:
        self._handle = _Handle(address)
        self.rank: int = library().muster_comm_rank(address)
        self.size: int = library().muster_comm_size(address)
        self.store = NativeStore(self._handle)
        # A callback may start calls at any time, which the blocking functions would not survive.
        self._has_started = False

    def run(self, calls: Sequence[Call]) -> None:
        if len(calls) == 1 and not (self._has_started or _needs_request(calls[0])):
            self._handle.call(_submit, calls[0])
        elif calls and (self._has_started or any(map(_needs_request, calls))):
            self._finish(self._start(calls))
        else:
            self._handle.call(_submit_group, calls)

    def start(self, calls: Sequence[Call]) -> _requests.Request:
        self._has_started = True
        return self._start(calls)

    def split(self, color: int | None, key: int) -> "NativeEngine | None":
        out = c_void_p()
        color = _NO_COLOR if color is None else color
        self._handle.call(library().muster_comm_split, color, key, byref(out))
        return None if out.value is None else NativeEngine(out.value)

    def subgroup(self, ranks: Sequence[int], name: bytes, timeout_ms: int) -> "NativeEngine":
        options = Options(size=ctypes.sizeof(Options), name=name, exec_timeout_ms=timeout_ms)
        members = (c_int * len(ranks))(*ranks)
        return self._handle.form(options, library().muster_comm_subgroup, members, len(members))

    def shrink(self, excluded: Sequence[int]) -> "NativeEngine":
        out = c_void_p()
        ranks = (c_int * len(excluded))(*excluded)
        self._handle.call(library().muster_comm_shrink, ranks, len(ranks), byref(out))
        assert out.value is not None
        return NativeEngine(out.value)

    def allocate(self, size: int) -> Any:
        memory = _memory.allocate(size)
        self._handle.call(library().muster_comm_register, memory, size)
        return memory

    def rank_info(self, rank: int) -> RankInfo:
        row = RankRow(size=ctypes.sizeof(RankRow))
        self._handle.call(library().muster_comm_rank_info, rank, byref(row))
        return RankInfo(
            host=row.host.decode(errors="replace"),
            address=row.address.decode(),
            transport=row.transport.decode(),
            port=row.port,
            host_index=row.host_index,
            local_rank=row.local_rank,
            local_size=row.local_size,
        )

    def rings(self) -> list[list[int]]:
        channels = c_int()
        self._handle.call(library().muster_comm_channels, byref(channels))
        rings = [(c_int * self.size)() for _ in range(channels.value)]
        for channel, ring in enumerate(rings):
            self._handle.call(library().muster_comm_ring, channel, ring, self.size)
        return [list(ring) for ring in rings]

    def check(self) -> None:
        self._handle.call(library().muster_comm_async_error)

    def set_exec_timeout(self, timeout_ms: int) -> None:
        self._handle.call(library().muster_comm_set_exec_timeout, timeout_ms)

    def abort(self) -> None:
        self._handle.abort()

    def close(self) -> None:
        self._handle.close()

    def _start(self, calls: Sequence[Call]) -> _requests.Request:
        lists: list[_requests.Counts] = []
        return self._handle.start(b"".join([_pack(call, lists) for call in calls]), calls)

    def _finish(self, request: _requests.Request) -> None:
        try:
            request.wait()
        except BaseException:
            # A signal's handler may have raised, and a blocking call must not go on unseen.
            with contextlib.suppress(Error):
                if not request.test():
                    self.abort()
            raise


class Cancel:
    """A handle by which any thread can end one call of `form`."""

    def __init__(self) -> None:
        self.handle = c_void_p()
        check(library().muster_cancel_create(byref(self.handle)))
        weakref.finalize(self, library().muster_cancel_destroy, self.handle).atexit = False

    def trigger(self) -> None:
        library().muster_cancel_trigger(self.handle)


def form(
    options: Options, function: Callable[..., int], *args: object, cancel: Cancel | None = None
) -> NativeEngine:
    """Calls `function(*args, options, out)`, which waits for other ranks. Ctrl-C cancels it."""
    cancel, out = cancel or Cancel(), c_void_p()
    options.cancel = cancel.handle
    try:
        check(interruptible(cancel.trigger, function, *args, byref(options), byref(out)))
    except KeyboardInterrupt:
        if out.value is not None:
            library().muster_comm_abort(out)
            library().muster_comm_destroy(out)
        raise
    assert out.value is not None
    return NativeEngine(out.value)
