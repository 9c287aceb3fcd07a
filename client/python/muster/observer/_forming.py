"""Starts the observer in init_process_group, and reports the forming of each group as a call."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist
from torch.distributed import device_mesh, distributed_c10d

from muster._autoload import serves
from muster.observer import _api, _groups, _kernels, _session, _sites, _stacks

# The default group of an init_process_group that raised. The other ranks may still be in their
# first attempt, so a second attempt for the same job must not count as another group.
_unformed: dict[_api.Job, _groups.Group] = {}


def install() -> None:
    init = _observe_init(distributed_c10d.init_process_group)
    form = _observe_new_group(distributed_c10d._new_process_group_helper)
    for module in (dist, distributed_c10d, device_mesh):
        module.init_process_group = init
    distributed_c10d._new_process_group_helper = form


def _observe_init(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def init_process_group(*args: Any, **kwargs: Any) -> None:
        job, group, call = None, None, 0
        with _session.guarded():
            given = _arguments(init, args, kwargs)
            if given and not dist.is_initialized():
                job = _start(given)
            if job and job.world_size and not serves(given["backend"]):
                group = _unformed.get(job)
                if group is None:
                    group = _unformed[job] = _groups.Group(
                        "default", range(job.world_size), job.rank
                    )
                    call = _connect(group)
        with _waiting(call):
            init(*args, **kwargs)
        with _session.guarded():
            _unformed.clear()
            if job and _session.observing and not serves(given["backend"]):
                if group is None:  # Only now are the rank and the size known.
                    group = _groups.Group("default", range(dist.get_world_size()), dist.get_rank())
                    _api.update(_connect(group), _api.DONE)
                group.attach(dist.group.WORLD)

    return init_process_group


def _observe_new_group(form: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(form)
    def new_process_group(*args: Any, **kwargs: Any) -> Any:
        group, call = None, 0
        with _session.guarded():
            given = _arguments(form, args, kwargs) if _session.observing else {}
            # The default group has no list of ranks, and a rank outside a group has no position.
            member = given and given["global_ranks_in_group"] and given["group_rank"] is not None
            if member and _groups.is_observed(given["backend"]):
                label = _groups.label(given["group_name"], given.get("group_desc"))
                group = _groups.Group(label, given["global_ranks_in_group"], given["group_rank"])
                call = _connect(group)
        with _waiting(call):
            result = form(*args, **kwargs)
        with _session.guarded():
            # A group with the same tag and ranks may have been returned in place of a new one.
            if group and _session.observing and result[0].group_name == given["group_name"]:
                group.attach(result[0])
        return result

    return new_process_group


def _arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """Empty for arguments that do not fit, which `function` will refuse in its own words."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return {}
    bound.apply_defaults()
    return bound.arguments


def _start(given: dict[str, Any]) -> _api.Job | None:
    if given["backend"] in ("fake", "threaded"):
        _session.end(None)
        return None
    job = _job(given)
    _session.start(job)
    if not _session.observing:
        return None
    _stacks.serve()
    _kernels.install()
    return job


def _job(given: dict[str, Any]) -> _api.Job:
    """Reads the job from init_process_group's arguments, as its rendezvous is about to."""
    url = urlparse(given["init_method"] or "env://")
    found = dict(parse_qsl(url.query))
    if given["store"] is not None:
        rendezvous = _store_address(given["store"])
    elif url.scheme == "env":
        found = {name: os.getenv(name.upper(), "") for name in ("rank", "world_size")} | found
        rendezvous = _address(os.getenv("MASTER_ADDR"), os.getenv("MASTER_PORT"))
    else:
        rendezvous = url.path if url.scheme == "file" else url.netloc or None

    def number(name: str) -> int:
        text = str(found.get(name, "") if given[name] == -1 else given[name]).strip()
        return int(text) if text.isdecimal() else -1

    rank, size = number("rank"), number("world_size")
    known = 0 <= rank < size and given["backend"] != "mpi"  # MPI ignores both arguments.
    return _api.Job(rank if known else 0, size if known else 0, rendezvous, _program())


def _store_address(store: Any) -> str | None:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if isinstance(store, dist.TCPStore):
        return _address(store.host, store.port)
    return store.path if isinstance(store, dist.FileStore) else None


def _address(host: str | None, port: object) -> str | None:
    if not host or not port:
        return None
    return f"[{host}]:{port}" if ":" in host and "[" not in host else f"{host}:{port}"


def _program() -> str | None:
    script = sys.argv[0] if sys.argv else ""
    folder, name = os.path.split(script)
    if name == "__main__.py":
        return os.path.basename(folder)
    return None if name in ("", "-", "-c") else name


def _connect(group: _groups.Group) -> int:
    site = _sites.find(sys._getframe()).text
    return int(_api.record(_api.pack_call(group.handle, _api.CONNECT, _api.WAITING, site)))


@contextlib.contextmanager
def _waiting(call: int) -> Iterator[None]:
    state = _api.FAILED
    try:
        yield
        state = _api.DONE
    finally:
        if call:
            _api.update(call, state)
