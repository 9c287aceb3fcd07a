"""Makes the backend of a group, for PyTorch."""

import functools
import inspect
from typing import Any

import torch

from muster._communicator import Communicator
from muster._errors import UsageError
from muster.torch import _errors, _holders
from muster.torch._bootstrap import form_through_store
from muster.torch._group import Group
from muster.torch._process_group import ProcessGroup, numbering, refuse
from muster.torch._reconfigurable import ReconfigurableGroup
from muster.torch._runner import Runner
from muster.torch._store import chosen_seconds, rendezvous_communicator


def create(options: Any, backend: str) -> Group:
    """Only the members of a group call this. `backend` is the name that the program used."""
    if _is_before(torch.__version__, "2.7"):
        raise UsageError(
            f"the muster backend needs PyTorch 2.7 or later, and this is {torch.__version__}, "
            "whose DistributedDataParallel would hang on it; use Gloo instead"
        )
    whole = _is_before(torch.__version__, "2.14")
    if whole and len(mixed := _backends_being_made()) > 1:
        refuse(f"a group with several backends, here {' and '.join(sorted(mixed))},")
    if getattr(options, "enable_reconfigure", False):
        if len(_backends_being_made()) > 1:
            raise UsageError("PyTorch cannot reconfigure a group that has several backends")
        return ReconfigurableGroup(options, backend)
    ranks, name = list(options.global_ranks_in_group), options.group_id
    with _errors.raised_by_backend():
        communicator, note = _form(options, name, ranks)
    runner = Runner(communicator, backend, options.timeout, note)
    if whole:
        group: Group = ProcessGroup(communicator, name, runner=runner)
    else:
        from muster.torch._backend import Backend

        group = Backend(runner, name, ranks)
        if _is_before(torch.__version__, "2.16"):
            _holders.bypass()
    if not ranks:
        Group.default = group
    return group


@functools.cache
def _is_before(version: str, other: str) -> bool:
    """PyTorch's version compares as numbers, and is parsed anew for each comparison."""
    return version < other


def _backends_being_made() -> set[str]:
    """PyTorch does not pass these on, and would silently drop all but the ProcessGroup."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    if frame is None:
        return set()
    return set(frame.f_locals["backend_config"].get_device_backend_map().values())


def _form(options: Any, name: str, ranks: list[int]) -> tuple[Communicator, str]:
    """Returns the group's communicator, and the note on its failures."""
    world = rendezvous_communicator(options.store)
    if ranks and Group.default is not None:
        world = Group.default.communicator
    if world is None:
        # Muster has no init of the whole job, so a subgroup too is an init of its own.
        identity = options.group_rank, options.group_size
        formed = form_through_store(options.store, name, *identity, options.timeout)
        return formed, numbering(name, ranks)
    if not ranks:
        return world, ""
    seconds = chosen_seconds(options.timeout)
    # A subgroup would inherit the default group's own timeout, which in PyTorch it does not.
    if seconds is None and chosen_seconds(options.store.timeout) is not None:
        seconds = options.timeout.total_seconds()
    return world.subgroup(ranks, name=name, exec_timeout=seconds), ""
