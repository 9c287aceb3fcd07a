"""Gives the program Muster's own Work, where PyTorch would give it a holder that hides that.

In PyTorch 2.14 the holder passes on only `wait` and `get_future`. It never says that it has
completed, so a loop on `is_completed` would not end, and it knows no source of a receive.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from muster._dynamo import untraced
from muster.torch._group import Group
from muster.torch._work import latest

# A ProcessGroup's methods have the names of a backend's, and these older ones.
_OLD_NAMES = (
    "_allgather_base",
    "_reduce_scatter_base",
    "allgather_into_tensor_coalesced",
    "alltoall_base",
    "reduce_scatter_tensor_coalesced",
)
_CALLS = ("all", "barrier", "broadcast", "gather", "recv", "reduce", "scatter", "send")


@functools.cache
def bypass() -> None:
    for name in (*_OLD_NAMES, *(name for name in vars(Group) if name.startswith(_CALLS))):
        if hasattr(dist.ProcessGroup, name):
            setattr(dist.ProcessGroup, name, _bypassing(name, getattr(dist.ProcessGroup, name)))


def _bypassing(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        latest.work = None
        holder = method(self, *args, **kwargs)
        return holder if holder is None or latest.work is None else latest.work()

    # pybind11 avoids recursion through a Python subclass by the name of the calling function.
    call.__code__ = call.__code__.replace(co_name=name)
    call.__doc__ = method.__doc__
    return untraced(call)
