"""Follows Gloo's calls by their Works, to tell when a thread waits for each and when it ends.

Four kinds of wait are bracketed exactly: Work.wait, wait_tensor, DDP's blocking C++ functions, and
the end of its backward pass. Any other wait is out of sight, so its call is polled.
"""

import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from muster._dynamo import untraced
from muster.observer import _api, _session, _sites
from muster.observer._api import DONE, FAILED, NEEDED, POSTED, WAITING

# Gloo's Work for these completes only inside its wait, if at all.
_UNPOLLABLE = (_api.SEND, _api.RECV, _api.REDUCE_SCATTER)
_POLLS_UNTIL_ABANDONED = 3
_POLLS_UNTIL_NEEDED = 5


@dataclasses.dataclass(slots=True, eq=False)
class _Open:
    # Holding the Work makes PyTorch hand the same Python object to the caller. It also keeps the
    # call's tensors alive, so an entry must go as soon as its call has ended.
    work: Any
    call: int
    kind: int
    state: int
    storages: Sequence[int] = ()  # Of a functional collective's results.
    hooked: bool = False  # A bucket whose future a communication hook has taken.
    polls: int = 0


_open: dict[int, _Open] = {}  # By the id of the Work.
_by_storage: dict[int, list[_Open]] = {}
_buckets: list[_Open] = []  # DDP's reductions that no backward pass has waited for yet.
_bracketed_pass = -1
_blocking = threading.local()  # `calls` has those of the blocking function that the thread is in.
# The latest call that C++ waited for, and the one before the last poll. If Gloo's thread were the
# last to let go of such a Work, it would need the GIL to free the tensors that passed through the
# kernel, and could deadlock with a thread that holds the GIL while it destroys the group.
_lingering: list[Sequence[_Open]] = [(), ()]

_is_completed = dist.Work.is_completed
_get_future = dist.Work.get_future


def install() -> None:
    _session.register(_forget, _poll)
    original_wait = dist.Work.wait

    # pybind11 avoids recursion through a Python subclass by the name of the calling function and
    # its first argument. So these keep their methods' names, and call the originals themselves.
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        entry = _open.get(id(self))
        if entry is None:
            return original_wait(self, *args, **kwargs)
        if entry.state != WAITING:
            _set(entry, WAITING)
        try:
            result = original_wait(self, *args, **kwargs)
        except BaseException:
            # A wait with a timeout of its own leaves a collective running.
            goes_on = (args or kwargs) and entry.kind not in _UNPOLLABLE
            _set(entry, NEEDED) if goes_on else _close(entry, FAILED)
            raise
        _close(entry, DONE)
        return result

    def is_completed(self: Any) -> Any:
        entry = _open.get(id(self))
        if entry and entry.state == POSTED and entry.kind not in _UNPOLLABLE:
            _set(entry, NEEDED)
        return _is_completed(self)

    def get_future(self: Any) -> Any:
        future = _get_future(self)
        entry = _open.get(id(self))
        if entry and entry.state == POSTED:
            with _session.guarded():
                entry.hooked = _in_reducer()
                _add_bucket(entry) if entry.hooked else _set(entry, NEEDED)
        return future

    for method in (wait, is_completed, get_future):
        method.__doc__ = getattr(dist.Work, method.__name__).__doc__
        setattr(dist.Work, method.__name__, untraced(method))
    dist._broadcast_coalesced = _bracketed(dist._broadcast_coalesced)
    dist._verify_params_across_processes = _bracketed(dist._verify_params_across_processes)
    dist.Reducer._rebuild_buckets = _bracketed(dist.Reducer._rebuild_buckets)
    untraced(_begin_waiting_for_buckets)
    untraced(_end_waiting_for_buckets)


def _bracketed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a C++ function that waits for all its calls before it returns."""

    @functools.wraps(function)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        calls = _blocking.calls = []
        try:
            return wait_through(calls, function, *args, **kwargs)
        finally:
            _blocking.calls = None

    return untraced(blocking)


def first_state(caller: int, blocks: object) -> int:
    """The state in which a collective begins. `blocks` is true unless it has async_op."""
    if caller == _sites.PUBLIC_API:
        return WAITING if blocks else POSTED
    if caller == _sites.BLOCKING:
        return WAITING
    if caller == _sites.FUNCTIONAL or (caller == _sites.AUTOGRAD and _in_reducer()):
        return POSTED
    return NEEDED


def follow(work: Any, call: int, kind: int, state: int, caller: int, results: Any) -> None:
    """Takes over a call that has been launched. `results` holds the tensors that it writes."""
    if work is None:
        _api.update(call, DONE)
        return
    entry = _open[id(work)] = _Open(work, call, kind, state)
    if caller == _sites.PUBLIC_API:
        return
    if caller == _sites.FUNCTIONAL:
        entry.storages = list({_storage(tensor) for tensor in _tensors(results)})
        for storage in entry.storages:
            _by_storage.setdefault(storage, []).append(entry)
    elif caller == _sites.AUTOGRAD and state == POSTED:
        _add_bucket(entry)
    elif caller == _sites.BLOCKING:
        # A large model goes in many pieces, and PyTorch frees each when it has arrived.
        calls = _blocking.calls
        calls[:] = [*(each for each in calls if not _settle(each)), entry]


def writing_to(tensor: Any) -> Sequence[_Open]:
    """The functional collectives that wait_tensor waits for."""
    try:
        return tuple(_by_storage.get(_storage(tensor), ())) if _by_storage else ()
    except Exception as error:
        _session.step_aside(error)
        return ()


def wait_through(
    calls: Sequence[_Open], function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Calls `function`, which waits for `calls`, and may add to them."""
    for entry in calls:
        _set(entry, WAITING)
    state = FAILED
    try:
        result = function(*args, **kwargs)
        state = DONE
        return result
    finally:
        for entry in calls:
            _close(entry, state)
        if calls:
            _lingering[0] = calls[-1:]


def _tensors(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for each in nested:
            yield from _tensors(each)
    elif not nested.is_sparse:
        yield nested


def _storage(tensor: Any) -> int:
    return int(torch._C._storage_address(tensor)) if torch._C._has_storage(tensor) else 0


def _in_reducer() -> bool:
    """DDP's reducer launches a bucket from the node that completes the bucket's last gradient."""
    return type(torch._C._current_autograd_node()).__name__ == "AccumulateGrad"


def _add_bucket(entry: _Open) -> None:
    global _bracketed_pass
    _buckets.append(entry)
    if _bracketed_pass != torch._C._current_graph_task_id():
        _bracketed_pass = torch._C._current_graph_task_id()
        # DDP queues the callback that waits only after its last bucket, and so after this one.
        torch.autograd.Variable._execution_engine.queue_callback(_begin_waiting_for_buckets)


def _begin_waiting_for_buckets() -> None:
    with _session.guarded():
        calls = [_buckets.pop(0) for _ in range(len(_buckets))]
        for entry in calls:
            _set(entry, WAITING)
        # A callback that is queued now runs after DDP's.
        end = functools.partial(_end_waiting_for_buckets, calls)
        torch.autograd.Variable._execution_engine.queue_callback(end)


def _end_waiting_for_buckets(calls: list[_Open]) -> None:
    with _session.guarded():
        for entry in calls:
            # DDP waits for a Work's future, which completes a moment before the Work does.
            if _is_completed(entry.work) or (
                entry.kind not in _UNPOLLABLE and _get_future(entry.work).done()
            ):
                _close(entry, DONE)
            else:  # This pass was nested in DDP's, or the call was not DDP's.
                _set(entry, NEEDED)
        _lingering[0] = calls


def _set(entry: _Open, state: int) -> None:
    entry.state = state
    _api.update(entry.call, state)


def _close(entry: _Open, state: int) -> None:
    _api.update(entry.call, state)
    if _open.pop(id(entry.work), None):
        for storage in entry.storages:
            sharers = _by_storage.get(storage, [])
            if entry in sharers:
                sharers.remove(entry)
            if not sharers:
                _by_storage.pop(storage, None)


def _settle(entry: _Open) -> bool:
    """Closes the call if it has ended. Work.wait could tell how, but has effects of its own."""
    if not _is_completed(entry.work):
        return False
    try:
        if entry.kind not in _UNPOLLABLE:
            _get_future(entry.work).value()
    except RuntimeError:
        _close(entry, FAILED)
    else:
        _close(entry, DONE)
    return True


def _poll() -> None:
    _lingering[:] = (), _lingering[0]
    for entry in list(_open.values()):
        if _settle(entry):
            continue
        if entry.hooked:
            # The hook may be waiting for the future itself.
            entry.polls += 1
            if entry.state == POSTED and entry.polls >= _POLLS_UNTIL_NEEDED:
                _set(entry, NEEDED)
        elif entry.kind in _UNPOLLABLE and not entry.storages:
            # Two references are the entry's and the argument. With no third, nobody can wait.
            entry.polls = entry.polls + 1 if sys.getrefcount(entry.work) == 2 else 0
            if entry.polls >= _POLLS_UNTIL_ABANDONED:
                _close(entry, DONE)


def _forget() -> None:
    for entry in list(_open.values()):
        _close(entry, DONE)
    _buckets.clear()
