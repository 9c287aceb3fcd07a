"""Zero-copy tensors for the calls of a group."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist

from muster._errors import ArgumentError, UsageError
from muster.torch._group import Group


def zeros(shape: int | Iterable[int], dtype: torch.dtype, group: Any = None) -> Any:
    """A CPU tensor that the ranks of `group`, or of the default group, read where it lies."""
    if not isinstance(dtype, torch.dtype):
        raise ArgumentError(f"dtype must be a torch.dtype, not {dtype!r}")
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        raise UsageError("muster.torch.zeros needs a group of which this rank is a member")
    group = group or dist.distributed_c10d._get_default_group()
    backend = group._get_backend(torch.device("cpu"))
    if not isinstance(backend, Group):
        raise UsageError("muster.torch.zeros needs a group whose CPU backend is Muster's")
    return backend.communicator.zeros(shape, dtype)
