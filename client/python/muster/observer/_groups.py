"""The process groups that are being observed, by PyTorch's name for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from muster._autoload import serves
from muster.observer import _api, _recorder, _session


def is_observed(backend: object) -> bool:
    """Muster sees its own backend for itself, and the ranks of the other two are not processes."""
    return not serves(backend) and backend not in ("fake", "threaded")


class Lane(NamedTuple):
    """Where the calls of one backend of a group are recorded, and how their ends are learnt."""

    collectives: int  # Handles of the library's groups.
    transfers: int
    by_work: bool = False  # A thread waits on each call's Work.
    ledger: _recorder.Ledger | None = None  # Or the Flight Recorder tells. Or else nothing does.


# For each group, its lanes by type of device.
lanes: dict[str, dict[str, Lane]] = {}
_session.register(lanes.clear)


class Group:
    """A group, from before it is formed."""

    def __init__(self, label: str, ranks: Sequence[int], position: int) -> None:
        self._label, self._ranks, self._position = label, ranks, position
        self.handle = _api.open_group(label, ranks, position)

    def attach(self, formed: Any) -> None:
        """Begins to record the calls of `formed`, the ProcessGroup that this group has become."""
        backends = dict(part.split(":") for part in dist.get_backend_config(formed).split(","))
        opened: dict[str, Lane] = {}
        for device, backend in backends.items():
            if backend not in opened and is_observed(backend):
                opened[backend] = self._open(formed, device, backend, first=not opened)
        lanes[formed.group_name] = {
            device: opened[backend] for device, backend in backends.items() if backend in opened
        }

    def _open(self, formed: Any, device: str, backend: str, first: bool) -> Lane:
        def sibling(suffix: str, blind: bool) -> int:
            label = f"{self._label} ({suffix})"
            return _api.open_group(label, self._ranks, self._position, blind)

        ledger = _recorder.ledger(formed, torch.device(device)) if backend == "nccl" else None
        if backend != "gloo" and ledger is None:
            handle = sibling(backend, blind=True)
            return Lane(handle, handle)
        # Each backend orders its own calls, so a second one cannot share the first one's count.
        handle = self.handle if first else sibling(backend, blind=False)
        if ledger is None:
            return Lane(handle, handle, by_work=True)
        return Lane(handle, sibling("transfers", blind=True), ledger=ledger)


def label(name: str, description: str | None) -> str:
    """A group's name in reports. Only DeviceMesh's descriptions surely agree among the members."""
    short = name[:8]  # Some names are long hashes.
    return f"{description} ({short})" if description and description.startswith("mesh_") else short


def adopt(formed: Any) -> dict[str, Lane]:
    """The lanes of a group that was formed unseen, as by split_group."""
    if formed not in dist.distributed_c10d._world.pg_group_ranks:
        return {}  # Built by hand, so its members are unknown.
    ranks = dist.get_process_group_ranks(formed)
    Group(label(formed.group_name, formed.group_desc), ranks, formed.rank()).attach(formed)
    return lanes[formed.group_name]
