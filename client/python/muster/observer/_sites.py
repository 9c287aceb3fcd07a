"""Finds the line of the user's code that led to a call, and the part of PyTorch that made it."""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from types import CodeType, FrameType
from typing import NamedTuple

import torch

# Who called the operator, which decides how the wait for it can be seen.
PUBLIC_API = 0  # A function of torch.distributed, which waits through Work.wait.
FUNCTIONAL = 1  # A functional collective, which wait_tensor waits for.
BLOCKING = 2  # A C++ function that waits before it returns, and that the observer has wrapped.
AUTOGRAD = 3  # C++ code in a backward pass, such as DDP's reducer.
UNKNOWN = 4

# Whose code a file holds, from the most telling to the least.
_USER, _LIBRARY, _PLUMBING = range(3)

_TORCH = os.path.dirname(torch.__file__) + "/"
_OBSERVER = os.path.dirname(__file__) + "/"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_MAX_SITES = 4096
_MAX_TEXT = 200

# The first row that fits one of PyTorch's frames names the mechanism: (file, function, name).
_MECHANISMS = (
    ("distributed/algorithms/join.py", "", "Join"),
    ("nn/parallel/distributed.py", "_sync_module_buffers", "DDP's buffer broadcast"),
    ("nn/parallel/distributed.py", "__init__", "DDP's set-up"),
    ("nn/parallel/distributed.py", "_pre_forward", "DDP's forward pass"),
    ("distributed/algorithms/ddp_comm_hooks/", "", "DDP's communication hook"),
    ("nn/modules/_functions.py", "", "SyncBatchNorm"),
    ("distributed/checkpoint/", "", "distributed checkpointing"),
    ("distributed/fsdp/", "", "FSDP"),
    ("distributed/tensor/", "", "DTensor"),
    ("distributed/pipelining/", "", "the pipeline schedule"),
    ("distributed/optim/", "", "the distributed optimizer"),
    ("distributed/device_mesh.py", "", "DeviceMesh"),
    *(
        ("distributed/distributed_c10d.py", name, name)
        for name in (
            "all_gather_object",
            "gather_object",
            "broadcast_object_list",
            "scatter_object_list",
            "send_object_list",
            "recv_object_list",
        )
    ),
)


class Site(NamedTuple):
    text: str  # Such as "train.py:41 in main, via DDP's buffer broadcast".
    caller: int
    codes: tuple[CodeType, ...]  # Keeps the ids in the site's key from being used again.


class _Owners(dict[str, int]):
    def __missing__(self, path: str) -> int:
        generated = path.startswith("<") and path not in ("<string>", "<stdin>")
        if generated or path.startswith((_TORCH, _OBSERVER)) or "/torchinductor_" in path:
            owner = _PLUMBING
        elif "/site-packages/" in path or "/dist-packages/" in path:
            owner = _LIBRARY
        else:
            owner = _PLUMBING if path.startswith(_STANDARD_LIBRARY) else _USER
        self[path] = owner
        return owner


_owners = _Owners()
_sites: dict[tuple[int, ...], Site] = {}


def find(innermost: FrameType | None) -> Site:
    """The site of a call made from this frame, which is None on a thread that runs only C++."""
    if innermost is None:
        return _find_for_autograd_thread(())
    # This runs in every call, so it only gathers a key, and leaves the wording to _describe.
    frame, path = innermost, id(innermost.f_code)
    while (owner := _owners[frame.f_code.co_filename]) != _USER:
        path = path * 31 + frame.f_lasti & 0xFFFFFFFFFFFF
        if (outer := frame.f_back) is None:
            break
        frame = outer
    above = frame.f_back or frame
    if owner != _USER and _on_autograd_thread():
        return _find_for_autograd_thread(tuple(_outwards(innermost)))
    key = (path, id(frame.f_code), frame.f_lasti, id(above.f_code), above.f_lasti)
    site = _sites.get(key)
    if site is None:
        if len(_sites) >= _MAX_SITES:
            _sites.clear()
        site = _sites[key] = _describe(tuple(_outwards(innermost)))
    return site


def innermost_line(lines: Sequence[tuple[CodeType, int]]) -> str | None:
    """The most telling of these lines, which are given innermost first."""
    if not lines:
        return None
    code, line = min(lines, key=lambda each: _owners[each[0].co_filename])
    return f"{_file_name(code)}:{line} in {code.co_name}"


def _on_autograd_thread() -> bool:
    in_backward = torch._C._current_graph_task_id() != -1
    return in_backward and threading.get_ident() != threading.main_thread().ident


def _find_for_autograd_thread(own: tuple[FrameType, ...]) -> Site:
    """A GPU's backward pass has a thread of its own, while the main thread waits in backward()."""
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    if main is None or _caller(main.f_code) != AUTOGRAD:
        return _describe(own) if own else Site("a thread without Python frames", UNKNOWN, ())
    waiting = find(main)
    if not own:
        return waiting
    key = (id(waiting), *(id(frame.f_code) for frame in own))
    if key not in _sites:
        _sites[key] = _describe((*own, *_outwards(main)))
    return _sites[key]


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _describe(frames: tuple[FrameType, ...]) -> Site:
    owners = [_owners[frame.f_code.co_filename] for frame in frames]
    index = owners.index(min(owners))
    frame, inner = frames[index], frames[:index]
    caller = _caller(frames[0].f_code)

    text = f"{_line(frame)} in {frame.f_code.co_name}"
    if frame.f_code.co_name != "main" and owners[index + 1 : index + 2] == [_USER]:
        text += f", from {_line(frames[index + 1])}"
    mechanism = "DDP's gradient reduction" if caller == AUTOGRAD else _mechanism(inner)
    library = _line(inner[owners.index(_LIBRARY)]) if _LIBRARY in owners[:index] else None
    if mechanism or library:
        text += ", via " + " and ".join(filter(None, (library, mechanism)))
    return Site(text[:_MAX_TEXT], caller, tuple(each.f_code for each in frames))


def _caller(code: CodeType) -> int:
    if code.co_filename.startswith(_OBSERVER):
        return BLOCKING
    return {
        "distributed/distributed_c10d.py": PUBLIC_API,
        "_ops.py": FUNCTIONAL,
        "autograd/graph.py": AUTOGRAD,
    }.get(code.co_filename.removeprefix(_TORCH), UNKNOWN)


def _mechanism(frames: Sequence[FrameType]) -> str | None:
    for file, function, name in _MECHANISMS:
        for code in (frame.f_code for frame in frames):
            if code.co_filename.startswith(_TORCH + file) and function in ("", code.co_name):
                return name
    return None


def _line(frame: FrameType) -> str:
    return f"{_file_name(frame.f_code)}:{frame.f_lineno}"


def _file_name(code: CodeType) -> str:
    """An installed package's file keeps its folders, as "trainer.py" alone would mislead."""
    _, installed, within = code.co_filename.rpartition("-packages/")
    return within if installed else PurePath(code.co_filename).name
