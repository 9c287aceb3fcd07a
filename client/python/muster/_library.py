"""Loads libmuster on first use, and declares muster.h to ctypes."""

import ctypes
import functools
import json
from ctypes import c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from muster._errors import BY_STATUS, Error, LocalError

BUNDLE = Path(__file__).parent / "_bundle"
ROOT_INFO_BYTES = 128
_SONAME = "libmuster.so.0"

TEXT_OPTIONS = (
    "name",
    "job",
    "root",
    "hosts",
    "host_id",
    "socket_ifname",
    "port_range",
    "transport",
    "provider",
    "algo",
    "ring_order",
    "token",
    "debug",
)


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_char_p) for name in TEXT_OPTIONS),
        ("connect_timeout_ms", c_int64),
        ("exec_timeout_ms", c_int64),
        ("rank", c_int32),
        ("world_size", c_int32),
        ("log", c_void_p),
        ("log_context", c_void_p),
        ("cancel", c_void_p),
    )


class RankRow(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_char_p) for name in ("host", "address", "transport")),
        *((name, c_int) for name in ("port", "host_index", "local_rank", "local_size")),
    )


class Round(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("job", c_char_p),
        *((name, c_int) for name in ("number", "seat", "seats")),
        ("address", c_char_p),
        *((name, c_int) for name in ("port", "listener")),
    )


_P = c_void_p
_MOVE = (_P, _P, _P, c_size_t, c_int)  # comm, send, recv, count, dtype
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "get_root_info": (_P, _P),
    "root_release": (_P,),
    "comm_init_root_info": (c_int, _P, c_int, _P, _P),
    "comm_init_env": (_P, _P),
    "comm_split": (_P, c_int, c_int, _P),
    "comm_subgroup": (_P, _P, c_int, _P, _P),
    "comm_shrink": (_P, _P, c_int, _P),
    "comm_set_exec_timeout": (_P, c_int64),
    "comm_abort": (_P,),
    "comm_destroy": (_P,),
    "job_open": (c_char_p, c_int, c_int, _P, _P),
    "job_form": (_P, _P),
    "job_next_round": (_P, _P),
    "job_check": (_P, _P),
    "job_agree": (_P, c_int, _P),
    "job_close": (_P, c_int),
    "cancel_create": (_P,),
    "cancel_trigger": (_P,),
    "cancel_destroy": (_P,),
    "comm_rank": (_P,),
    "comm_size": (_P,),
    "comm_async_error": (_P,),
    "comm_rank_info": (_P, c_int, _P),
    "comm_channels": (_P, _P),
    "comm_ring": (_P, c_int, _P, c_int),
    "all_reduce": (*_MOVE, c_int),
    "reduce_scatter": (*_MOVE, c_int),
    "reduce": (*_MOVE, c_int, c_int),
    "all_gather": _MOVE,
    "all_to_all": _MOVE,
    "broadcast": (*_MOVE, c_int),
    "gather": (*_MOVE, c_int),
    "scatter": (*_MOVE, c_int),
    "barrier": (_P,),
    "send": (_P, _P, c_size_t, c_int, c_int),
    "recv": (_P, _P, c_size_t, c_int, c_int),
    "start": (_P, _P, c_int, _P),
    "request_wait": (_P,),
    "request_test": (_P, c_int64, _P),
    "request_notify": (_P, _P, _P),
    "request_source": (_P, c_int, _P),
    "request_free": (_P,),
    "mem_alloc": (_P, c_size_t),
    "mem_free": (_P,),
    "comm_register": (_P, _P, c_size_t),
    "store_set": (_P, c_char_p, _P, c_size_t),
    "store_append": (_P, c_char_p, _P, c_size_t),
    "store_get": (_P, c_char_p, c_int64, _P, _P),
    "store_add": (_P, c_char_p, c_int64, _P),
    "store_compare_set": (_P, c_char_p, _P, c_size_t, _P, c_size_t, _P, _P),
    "store_delete": (_P, c_char_p, _P),
    "store_count": (_P, _P),
    "store_list": (_P, _P, _P),
}


@functools.cache
def library() -> ctypes.CDLL:
    """The wheel's own library; for a source tree, the one that the dynamic linker finds."""
    try:
        loaded = ctypes.CDLL(str(BUNDLE / "lib" / _SONAME) if BUNDLE.exists() else _SONAME)
    except OSError as error:
        raise LocalError(
            f"cannot load libmuster: {error}; install Muster's wheel, "
            "or put the lib folder of an install on LD_LIBRARY_PATH"
        ) from error
    for name, arguments in _ARGUMENTS.items():
        getattr(loaded, f"muster_{name}").argtypes = arguments
    for name in ("last_error", "last_report", "version"):
        getattr(loaded, f"muster_{name}").restype = c_char_p
    return loaded


def check(status: int) -> None:
    """Raises this thread's last failure, unless `status` is MUSTER_OK."""
    if status != 0:
        message = library().muster_last_error().decode(errors="replace")
        report = library().muster_last_report().decode(errors="replace")
        raise BY_STATUS.get(status, Error)(message, json.loads(report) if report else None)
