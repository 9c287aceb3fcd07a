"""Declares muster/observe.h to ctypes."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64
from typing import Any, NamedTuple

from muster._library import check, library

# muster_call_kind and muster_call_state. An enum's members would cost time in every call.
ALL_REDUCE, REDUCE_SCATTER, REDUCE, ALL_GATHER, ALL_TO_ALL, BROADCAST = range(6)
GATHER, SCATTER, BARRIER, SEND, RECV, CONNECT = range(6, 12)
POSTED, NEEDED, WAITING, DONE, FAILED = range(5)

STEPPED_ASIDE = "stepped aside: "


class Job(NamedTuple):
    rank: int
    world_size: int  # 0 leaves the rank and the size to the launcher.
    rendezvous: str | None
    program: str | None


class _Job(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rank", c_int32),
        ("world_size", c_int32),
        ("rendezvous", c_char_p),
        ("program", c_char_p),
    )


class _Group(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("ranks", ctypes.POINTER(c_int32)),
        ("count", c_int32),
        ("position", c_int32),
        ("blind", c_int32),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("group", c_uint32),
        ("kind", c_int),
        ("state", c_int),
        ("peer", c_int32),
        ("tag", c_int64),
        ("count", c_int64),
        ("dtype", c_char_p),
        ("op", c_char_p),
        ("site", c_char_p),
        ("queue", c_uint64),
    )


def _text(value: str | None) -> bytes | None:
    return None if value is None else value.encode(errors="backslashreplace")


def start(job: Job) -> None:
    fields = (job.rank, job.world_size, _text(job.rendezvous), _text(job.program))
    check(library().muster_observe_start(byref(_Job(ctypes.sizeof(_Job), *fields))))


def end(error: str | None) -> None:
    library().muster_observe_end(_text(error))


def open_group(name: str, ranks: Sequence[int], position: int, blind: bool = False) -> int:
    members = (c_int32 * len(ranks))(*ranks)
    group = _Group(ctypes.sizeof(_Group), _text(name), members, len(ranks), position, blind)
    return int(library().muster_observe_group(byref(group)))


@functools.lru_cache(maxsize=4096)
def pack_call(
    group: int,
    kind: int,
    state: int,
    site: str,
    peer: int = -1,
    tag: int = 0,
    count: int = -1,
    dtype: object = None,
    op: str | None = None,
) -> Any:
    """The argument of `record`. A training step repeats its calls, so they are packed once."""
    dtype_name = None if dtype is None else str(dtype).removeprefix("torch.")
    texts = (_text(dtype_name), _text(op), _text(site))
    return byref(_Call(ctypes.sizeof(_Call), group, kind, state, peer, tag, count, *texts, 0))


# muster_observe_call and muster_observe_update, once `load` has run.
record: Any = None
update: Any = None


def load() -> None:
    global record, update
    # These two keep the GIL. They never block, and winning the GIL back can take milliseconds.
    holding_gil = ctypes.PyDLL(library()._name, handle=library()._handle)
    record, update = holding_gil.muster_observe_call, holding_gil.muster_observe_update
    record.restype = c_uint64
    update.argtypes, update.restype = (c_uint64, c_int), None
