"""Sees every call, DDP's included, by a kernel on each c10d operator that records and passes on.

The kernels sit at the dispatch key BackendSelect, which c10d leaves free, just above the backends.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from muster._dynamo import untraced
from muster.observer import _api, _groups, _session, _sites, _works
from muster.observer._operators import OPERATORS

_KEY = "BackendSelect"
# The kernels last as long as these.
_libraries: list[Any] = []


@functools.cache
def install() -> None:
    routes = _Routes()
    _works.install()
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, short = name.partition("::")
        if namespace == "c10d":
            packet, _, overload = short.partition(".")
            operator = getattr(getattr(torch.ops.c10d, packet), overload or "default")
            if any(each.name == "process_group" for each in operator._schema.arguments):
                _register(name, _recording_kernel(short, operator, routes))
    wait_tensor = torch.ops._c10d_functional.wait_tensor.default
    _register(wait_tensor.name(), _waiting_kernel(wait_tensor, routes))


def _register(name: str, kernel: Callable[..., Any]) -> None:
    if torch._C._dispatch_has_kernel_for_dispatch_key(name, _KEY):
        raise RuntimeError(f"another library already intercepts {name}")
    namespace, _, short = name.partition("::")
    _libraries.append(torch.library.Library(namespace, "IMPL"))
    _libraries[-1].impl(short, untraced(kernel), _KEY, with_keyset=True)


class _Routes(dict[int, tuple[Any, str]]):
    """For a set of dispatch keys, as a number: the keys to pass on, and the type of device."""

    def __init__(self) -> None:
        self._below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        # A kernel cannot step aside without a route, so a PyTorch that gives none must show it now.
        self[torch._C.DispatchKeySet(torch._C.DispatchKey.CPU).raw_repr()]

    def __missing__(self, number: int) -> tuple[Any, str]:
        keys = torch._C.DispatchKeySet.from_raw_repr(number) & self._below
        device = keys.highestPriorityTypeId().name.removeprefix("Sparse").lower()
        if device == "privateuse1":
            device = torch._C._get_privateuse1_backend_name()
        self[number] = keys, device
        return keys, device


def _recording_kernel(name: str, operator: Any, routes: _Routes) -> Callable[..., Any]:
    redispatch = operator._handle.redispatch_boxed
    if name not in OPERATORS:
        return _unknown_kernel(name, redispatch, routes)

    kind, measure, peer_name = OPERATORS[name]
    places = {each.name: index for index, each in enumerate(operator._schema.arguments)}
    group_at, peer_at = places["process_group"], places[peer_name] if peer_name else None
    op_at, tag_at, async_at = places.get("reduce_op"), places.get("tag"), places.get("async_op")
    results = len(operator._schema.returns)  # The Work comes last. monitored_barrier has none.
    transfer = kind in (_api.SEND, _api.RECV)
    op_names = {int(op): key.lower() for key, op in dist.ReduceOp.RedOpType.__members__.items()}
    unbox_group, unbox_work = dist.ProcessGroup.unbox, dist.Work.unbox

    # One long function, because each further Python call would add to the time of every collective.
    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        keys, device = routes[keyset.raw_repr()]
        call = 0
        try:
            if _session.observing:
                group = unbox_group(args[group_at])
                lanes = _groups.lanes.get(group.group_name)
                lane = (_groups.adopt(group) if lanes is None else lanes).get(device)
                if lane:  # Fake and meta tensors have none.
                    site, caller, _ = _sites.find(sys._getframe().f_back)
                    if not lane.by_work:
                        state = _api.NEEDED
                    elif not results:
                        state = _api.WAITING
                    elif transfer:
                        state = _api.POSTED
                    else:
                        # The dispatcher leaves out trailing arguments that have their defaults.
                        blocks = async_at and async_at < len(args) and not args[async_at]
                        state = _works.first_state(caller, blocks)
                    count, dtype = measure(args)
                    packed = _api.pack_call(
                        lane.transfers if transfer else lane.collectives,
                        kind,
                        state,
                        site,
                        args[peer_at] if peer_at else -1,
                        args[tag_at] if tag_at and lane.by_work else 0,  # NCCL ignores tags.
                        count,
                        dtype,
                        op_names[args[op_at]._get_method("op")()] if op_at else None,
                    )
                    call = _api.record(packed)
        except Exception as error:
            _session.step_aside(error)
        if not call:
            return redispatch(keys, *args, **kwargs)

        try:
            result = redispatch(keys, *args, **kwargs)
        except BaseException:
            _api.update(call, _api.FAILED)
            raise
        try:
            assert lane
            if lane.ledger:
                lane.ledger.enter(group, None if transfer else call)
            elif lane.by_work and results:
                work = unbox_work(result[-1] if results > 1 else result)
                _works.follow(work, call, kind, state, caller, args[0])
            elif lane.by_work:
                _api.update(call, _api.DONE)
        except Exception as error:
            _session.step_aside(error)
        return result

    return kernel


def _unknown_kernel(name: str, redispatch: Any, routes: _Routes) -> Callable[..., Any]:
    """A rank that waits in a call of a later PyTorch would look idle, and could be blamed."""

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        if _session.observing:
            _session.step_aside(NotImplementedError(f"Muster does not know c10d::{name}"))
        return redispatch(routes[keyset.raw_repr()][0], *args, **kwargs)

    return kernel


def _waiting_kernel(wait_tensor: Any, routes: _Routes) -> Callable[..., Any]:
    redispatch = wait_tensor._handle.redispatch_boxed

    def kernel(keyset: Any, tensor: Any) -> Any:
        keys, device = routes[keyset.raw_repr()]
        calls = _works.writing_to(tensor) if device != "meta" else ()
        return _works.wait_through(calls, redispatch, keys, tensor)

    return kernel
