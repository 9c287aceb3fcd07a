"""Forms communicators."""

import ctypes
from collections.abc import Mapping
from ctypes import byref

from muster import _arguments
from muster._communicator import Communicator
from muster._errors import ArgumentError
from muster._library import ROOT_INFO_BYTES, TEXT_OPTIONS, Options, check, library
from muster._native import Cancel, form


def init(
    *,
    rank: int | None = None,
    world_size: int | None = None,
    root_info: bytes | None = None,
    connect_timeout: float | None = None,
    exec_timeout: float | None = None,
    **settings: str | None,
) -> Communicator:
    """Waits for all ranks, and returns this one's communicator.

    What is not given comes from `MUSTER_*` or the launcher's variables. Timeouts are in seconds.
    `settings` are the text fields of `muster_options`, such as `root`, `job` or `transport`.
    """
    if (rank is None) != (world_size is None) or (root_info is not None and rank is None):
        raise ArgumentError("rank and world_size go together, and root_info needs both")
    options = make_options(connect_timeout, exec_timeout, settings)
    if rank is not None and world_size is not None:
        options.world_size = _arguments.integer("world_size", world_size, 1)
        options.rank = _arguments.integer("rank", rank, 0, world_size - 1)
    if root_info is None:
        return Communicator(form(options, library().muster_comm_init_env))
    identity = (options.world_size, _root_info(root_info), options.rank)
    return Communicator(form(options, library().muster_comm_init_root_info, *identity))


def init_until(
    cancel: Cancel, root_info: bytes, rank: int, world_size: int, name: str, timeout: float | None
) -> Communicator:
    """`init` from a root info, which `cancel` can end. `timeout` is for init and for calls."""
    options = make_options(timeout, timeout, {"name": name})
    options.world_size, options.rank = world_size, rank
    identity = (world_size, _root_info(root_info), rank)
    return Communicator(
        form(options, library().muster_comm_init_root_info, *identity, cancel=cancel)
    )


def get_root_info(*, connect_timeout: float | None = None, **settings: str | None) -> bytes:
    """Starts a root in this process. Pass the result, which holds a secret, to each `init`."""
    info = ctypes.create_string_buffer(ROOT_INFO_BYTES)
    check(
        library().muster_get_root_info(byref(make_options(connect_timeout, None, settings)), info)
    )
    return info.raw


def release_root(root_info: bytes) -> None:
    """Stops a root of this process that will not be used."""
    check(library().muster_root_release(_root_info(root_info)))


def version() -> str:
    """Of the library that is loaded."""
    return str(library().muster_version().decode())


def make_options(
    connect_timeout: float | None, exec_timeout: float | None, settings: Mapping[str, str | None]
) -> Options:
    options = Options(size=ctypes.sizeof(Options))
    for name, value in settings.items():
        if name not in TEXT_OPTIONS:
            raise ArgumentError(f"unknown setting {name!r}; there are {', '.join(TEXT_OPTIONS)}")
        if value is not None:
            setattr(options, name, _arguments.text(name, value))
    options.connect_timeout_ms = _arguments.timeout("connect_timeout", connect_timeout)
    options.exec_timeout_ms = _arguments.timeout("exec_timeout", exec_timeout)
    return options


def _root_info(root_info: bytes) -> bytes:
    root_info = _arguments.data("root_info", root_info)
    if len(root_info) != ROOT_INFO_BYTES:
        raise ArgumentError(f"root_info must be {ROOT_INFO_BYTES} bytes, not {len(root_info)}")
    return root_info
