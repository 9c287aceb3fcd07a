"""The group that `enable_reconfigure=True` asks for, whose members change in place.

This replaces the whole ProcessGroup, because PyTorch lets no Python Backend change its rank.
"""

import uuid
from typing import Any, NoReturn

import torch.distributed as dist

from muster._communicator import Communicator
from muster._errors import ArgumentError, UsageError
from muster._job import Job
from muster.torch import _errors
from muster.torch._bootstrap import form_through_store
from muster.torch._process_group import ProcessGroup
from muster.torch._runner import Runner


class _NoRunner:
    """Stands for the Runner of a group that has no members."""

    def __getattr__(self, _name: str) -> NoReturn:
        raise UsageError("a group with enable_reconfigure has no members until it is reconfigured")

    def abort(self) -> None:
        """There is nothing to end."""

    close = abort


class ReconfigurableGroup(ProcessGroup):
    supports_reconfigure = True

    def __init__(self, options: Any, backend: str) -> None:
        """`options` are those that PyTorch gives a backend's creator."""
        dist.ProcessGroup.__init__(self, options.group_rank, options.group_size)
        self._name, self._description = options.group_id, ""
        self._rank, self._size = options.group_rank, options.group_size
        self._store, self._timeout, self._backend = options.store, options.timeout, backend
        self._handle = f"muster-{uuid.uuid4()}"
        self._used: set[int] = set()
        self._runner = _NoRunner()  # type: ignore[assignment]

    def getRank(self) -> int:  # noqa: N802
        return self._rank

    def getSize(self) -> int:  # noqa: N802
        return self._size

    def get_reconfigure_handle(self) -> str:
        return self._handle

    def reconfigure(self, opts: Any) -> Any:
        """Blocks until the new members have formed. Calls that are still open fail."""
        handles = opts.handles if isinstance(opts.handles, list) else sorted(opts.handles)
        if self._handle not in handles or len(set(handles)) != len(handles):
            raise ArgumentError("the handles must have this rank's own, and none twice")
        if opts.uuid in self._used:
            raise ArgumentError(f"this group has been reconfigured with uuid {opts.uuid} before")
        self._used.add(opts.uuid)
        self._leave()
        name, timeout = f"{self._name}-{opts.uuid}", opts.timeout or self._timeout
        store = dist.PrefixStore(f"reconfigure/{opts.uuid}", self._store)
        with _errors.raised_by_backend():
            rank = handles.index(self._handle)
            formed = form_through_store(store, name, rank, len(handles), timeout)
        self._adopt(formed)
        if opts.timeout:
            self._runner.set_timeout(self._timeout)
        return self.barrier()

    def _adopt(self, communicator: Communicator) -> None:
        self._open(Runner(communicator, self._backend, self._timeout, ""))

    def _leave(self) -> None:
        if isinstance(self._runner, Runner):
            self._runner.give_up()
        self.shutdown()
        self._runner = _NoRunner()  # type: ignore[assignment]


def reconfigure(job: Job, group: Any = None) -> bool:
    """Makes the members of the job's next round those of `group`, or of the default group.

    Unlike PyTorch's own, this needs no handles and no store. Returns False if the job has finished.
    """
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, ReconfigurableGroup):
        raise UsageError(
            'reconfigure needs a group from init_process_group("muster", enable_reconfigure=True), '
            "which PyTorch has from 2.14"
        )
    group._leave()
    with _errors.raised_by_backend():
        communicator = job.form()
    if communicator is not None:
        group._adopt(communicator)
    return communicator is not None
