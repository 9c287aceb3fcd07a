"""The backend from PyTorch 2.14 on, where Python can implement a Backend."""

import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d
from torch.distributed import distributed_c10d

from muster._communicator import Communicator
from muster._errors import DeadlineError, Error
from muster.torch import _errors
from muster.torch._bootstrap import form_through_store
from muster.torch._group import Group
from muster.torch._runner import Runner
from muster.torch._store import chosen_seconds, move_stores


class Backend(Group, c10d.Backend):
    # PyTorch 2.14 overflows the stack when it reads one of these that is inherited.
    supports_splitting = True
    supports_shrinking = True
    supports_coalescing = False
    supports_reconfigure = False
    supports_time_estimate = False
    supports_window = False

    def __init__(self, runner: Runner, name: str, global_ranks: Sequence[int]) -> None:
        c10d.Backend.__init__(self, runner.communicator.rank, runner.communicator.size)
        self._options = c10d.Backend.Options(runner.backend, runner.timeout)
        self._options.group_name = name
        self._options.global_ranks_in_group = list(global_ranks)
        self._global_ranks = list(global_ranks or range(runner.communicator.size))
        self._open(runner)

    @property
    def options(self) -> Any:
        return self._options

    def split(self, _store: Any, ranks: list[int], opts: Any) -> "Backend | None":
        if self._rank not in ranks:
            return None
        seconds = opts._timeout.total_seconds()
        if chosen_seconds(opts._timeout) is None and chosen_seconds(self._runner.timeout) is None:
            seconds = None
        with _errors.raised_by_backend():
            child = self.communicator.subgroup(ranks, name=opts.group_name, exec_timeout=seconds)
        members = [self._global_ranks[rank] for rank in ranks]
        return self._child(child, opts._timeout, opts.group_name, members, self._runner.note)

    def merge(self, store: Any, opts: Any, rank: int, size: int) -> "Backend":
        with _errors.raised_by_backend():
            merged = form_through_store(store, opts.group_name, rank, size, opts._timeout)
        return self._child(merged, opts._timeout, opts.group_name, range(size), "")

    def shrink(self, excluded: list[int], _flags: int = 0, _opts: Any = None) -> "Backend":
        _relabel_shrunk_groups()
        with _errors.raised_by_backend():
            survivors = self.communicator.shrink(excluded)
        # What is still open waits for the excluded ranks, and would hold up PyTorch's clean-up.
        self._runner.give_up()
        timeout, name = self._runner.timeout, self._options.group_name
        if self._options.global_ranks_in_group:
            members = [each for rank, each in enumerate(self._global_ranks) if rank not in excluded]
            note = f"\nRanks count within shrunk group {name}, whose global ranks are {members}."
            return self._child(survivors, timeout, name, members, note)
        move_stores(self.communicator, survivors)
        Group.default = shrunk = self._child(survivors, timeout, name, (), "")
        return shrunk

    def get_error(self) -> Any:
        try:
            self.communicator.check()
        except DeadlineError:
            return c10d.ErrorType.TIMEOUT
        except Error:
            return c10d.ErrorType.COMM_ERROR
        return c10d.ErrorType.SUCCESS

    def _child(
        self, formed: Communicator, timeout: timedelta, name: str, members: Sequence[int], note: str
    ) -> "Backend":
        return Backend(Runner(formed, self._runner.backend, timeout, note), name, members)


@functools.cache
def _relabel_shrunk_groups() -> None:
    """PyTorch labels any shrunk CPU backend as Gloo's, and DDP then crashes on its cast to that."""
    create = distributed_c10d._create_shrunk_process_group

    @functools.wraps(create)
    def create_and_relabel(backend: Any, *args: Any, **kwargs: Any) -> Any:
        group = create(backend, *args, **kwargs)
        if isinstance(backend, Backend):
            custom = c10d.ProcessGroup.BackendType.CUSTOM
            group._register_backend(torch.device("cpu"), custom, backend)
            group._set_default_backend(custom)
        return group

    distributed_c10d._create_shrunk_process_group = create_and_relabel
