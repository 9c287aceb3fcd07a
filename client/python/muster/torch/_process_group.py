"""The backend before PyTorch 2.14, where Python can only replace a whole ProcessGroup."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from muster._communicator import Communicator
from muster._errors import UsageError
from muster.torch._group import Group
from muster.torch._runner import Runner


def refuse(what: str) -> NoReturn:
    raise UsageError(
        f"with the muster backend, {what} needs PyTorch 2.14 or later, "
        f"and this is {torch.__version__}"
    )


class _Finished:
    """Older versions of torch.distributed wait for whatever a blocking call returns."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


class ProcessGroup(Group, dist.ProcessGroup):
    """Methods have PyTorch's names and arguments; call them through torch.distributed."""

    _finished = _Finished()
    supports_splitting = False
    supports_coalescing = False
    supports_shrinking = True  # Or PyTorch would refuse, without the reason that `shrink` gives.

    def __init__(
        self,
        communicator: Communicator,
        name: str,
        global_ranks: Sequence[int] = (),
        *,
        runner: Runner | None = None,
    ) -> None:
        """`global_ranks` are those of a group that is an init of its own."""
        dist.ProcessGroup.__init__(self, communicator.rank, communicator.size)
        self._name = name
        self._description = ""
        timeout = dist.constants.default_pg_timeout
        self._open(runner or Runner(communicator, "muster", timeout, numbering(name, global_ranks)))

    # The names of these five before PyTorch 2.13.
    _allgather_base = Group.all_gather_single
    allgather_into_tensor_coalesced = Group.all_gather_single_coalesced
    _reduce_scatter_base = Group.reduce_scatter_single
    reduce_scatter_tensor_coalesced = Group.reduce_scatter_single_coalesced
    alltoall_base = Group.all_to_all_single

    _set_default_timeout = Group.set_timeout

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        if device.type != "cpu":
            refuse(f"a second backend in one group, as for {device.type} tensors,")
        return self

    def shrink(self, *_: Any) -> NoReturn:
        refuse("shrink_group")

    def split_group(self, *_: Any, **__: Any) -> NoReturn:
        refuse("split_group")

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description


def numbering(name: str, global_ranks: Sequence[int]) -> str:
    """The note on the failures of a group that is an init of its own."""
    if list(global_ranks) == list(range(len(global_ranks))):
        return ""
    return f"\nRanks count within group {name}, whose global ranks are {list(global_ranks)}."
