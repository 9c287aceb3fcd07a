"""The `muster` backend: a process group for CPU tensors."""

import atexit
import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import muster
from muster.torch._bootstrap import form_through_store
from muster.torch._store import chosen_seconds, rendezvous_communicator
from muster.torch._work import Lane, Transfers, Work, start_transfers

_OPS: dict[str, muster.Op] = {
    "SUM": "sum",
    "PRODUCT": "prod",
    "MAX": "max",
    "MIN": "min",
    "AVG": "avg",
}
_BITWISE_OPS = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}

# PyTorch holds only the C++ half of a group once it has been handed to DDP.
_open_groups: list["ProcessGroup"] = []


class ProcessGroup(dist.ProcessGroup):
    """Methods have PyTorch's names and arguments; call them through torch.distributed."""

    def __init__(
        self,
        communicator: muster.Communicator,
        name: str,
        note: str = "",
        global_ranks: Sequence[int] = (),
    ) -> None:
        """`note` is added to the message of every failure. `global_ranks` are a subgroup's."""
        super().__init__(communicator.rank, communicator.size)
        self._comm = communicator
        self._name = name
        self._description = ""
        self._pid = os.getpid()
        self._lane = Lane(communicator, note)
        # Transfers have their own communicator, so that an open irecv holds up no collective.
        twin = communicator.split(0)
        assert twin is not None
        self._transfers = Transfers(Lane(twin, note), global_ranks or range(communicator.size))
        _open_groups.append(self)

    def allreduce(self, tensors: list[Tensor] | Tensor, opts: Any = None) -> Work:
        batch = [tensors] if isinstance(tensors, Tensor) else tensors
        if _op_name(opts) in _BITWISE_OPS:
            return self._submit(opts, batch, lambda: self._fold(batch, _op_name(opts)))
        op = _op(opts)
        arrays = batch[0] if len(batch) == 1 else batch
        return self._submit(opts, batch, lambda: self._comm.all_reduce(arrays, op))

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> Work:
        tensor, op, root = _only(tensors), _op(opts), opts.rootRank
        return self._submit(opts, tensors, lambda: self._comm.reduce(tensor, op, root=root))

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Work:
        tensor, root = _only(tensors), opts.rootRank if opts else 0
        return self._submit(opts, tensors, lambda: self._comm.broadcast(tensor, root=root))

    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        parts, tensor = self._parts(_only(outputs)), _only(inputs)
        if any(part.shape != tensor.shape or part.dtype != tensor.dtype for part in parts):
            return self._submit(opts, parts, lambda: self._exchange([tensor] * len(parts), parts))
        return self._submit(opts, parts, lambda: _unstack(self._comm.all_gather(tensor), parts))

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        def task() -> None:
            for index, tensor in enumerate(inputs):
                _unstack(self._comm.all_gather(tensor), [parts[index] for parts in outputs])

        return self._submit(opts, [part for parts in self._parts(outputs) for part in parts], task)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        def task() -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                self._comm.all_gather(tensor, out=output)

        return self._submit(opts, outputs, task)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Work:
        tensor, root = _only(inputs), opts.rootRank
        parts = self._parts(_only(outputs)) if root == self._comm.rank else []

        def task() -> None:
            stacked = self._comm.gather(tensor, root=root)
            if stacked is not None:
                _unstack(stacked, parts)

        return self._submit(opts, parts, task)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Work:
        output, root = _only(outputs), opts.rootRank
        parts = self._parts(_only(inputs)) if root == self._comm.rank else []

        def task() -> None:
            self._comm.scatter(torch.stack(parts) if parts else None, out=output, root=root)

        return self._submit(opts, outputs, task)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> Work:
        output, parts, op = _only(outputs), self._parts(_only(inputs)), _op(opts)

        def task() -> None:
            if all(part.shape == parts[0].shape for part in parts):
                self._comm.reduce_scatter(torch.stack(parts), op, out=output)
                return
            for root, part in enumerate(parts):
                self._comm.reduce(part, op, root=root, out=output)

        return self._submit(opts, outputs, task)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Work:
        op = _op(opts)

        def task() -> None:
            for output, tensor in zip(outputs, inputs, strict=True):
                self._comm.reduce_scatter(tensor, op, out=output)

        return self._submit(opts, outputs, task)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Work:
        sends, receives = self._parts(inputs), self._parts(outputs)
        return self._submit(opts, outputs, lambda: self._exchange(sends, receives))

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Any = None,
    ) -> Work:
        if tensor.untyped_storage().data_ptr() == output.untyped_storage().data_ptr():
            tensor = tensor.clone()
        # Always as transfers: a rank cannot tell from its own splits whether all ranks' are even.
        sends, receives = self._cut(tensor, input_splits), self._cut(output, output_splits)
        return self._submit(opts, [output], lambda: self._exchange(sends, receives))

    # The names of these five before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> Work:
        return self._submit(opts, [], self._comm.barrier)

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._transfers.add(True, _only(tensors), peer, tag)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        return self._transfers.add(False, _only(tensors), peer, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        raise muster.ArgumentError("the muster backend cannot receive from any source; pass src")

    def abort(self) -> None:
        self._comm.abort()
        self._transfers.lane.communicator.abort()

    def shutdown(self) -> None:
        if self not in _open_groups:
            return
        _open_groups.remove(self)
        start_transfers()
        for lane in (self._transfers.lane, self._lane):
            lane.finish()
            # The library has logged a failure, and raising would leave PyTorch half torn down.
            with contextlib.suppress(muster.Error):
                lane.communicator.close()

    def getBackendName(self) -> str:  # noqa: N802
        return "muster"

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description

    def _submit(self, opts: Any, results: list[Tensor], task: Callable[[], object]) -> Work:
        start_transfers()
        work = Work(results, self._lane)
        self._lane.submit(task, [work], blocking=not getattr(opts, "asyncOp", True))
        return work

    def _parts(self, parts: list[Any]) -> list[Any]:
        if len(parts) != self._comm.size:
            raise muster.ArgumentError(f"{len(parts)} tensors for {self._comm.size} ranks")
        return parts

    def _cut(self, tensor: Tensor, splits: list[int]) -> list[Tensor]:
        if not splits:
            splits = [math.ceil(len(tensor) / self._comm.size)] * self._comm.size
        if sum(splits) != len(tensor):
            raise muster.ArgumentError(f"cannot cut {len(tensor)} rows into parts of {splits}")
        return self._parts(list(tensor.detach().split(splits)))

    def _exchange(self, sends: list[Tensor], receives: list[Tensor]) -> None:
        with self._comm.group():
            for peer, (send, receive) in enumerate(zip(sends, receives, strict=True)):
                self._comm.send(send, peer)
                self._comm.recv(receive, peer)

    def _fold(self, tensors: list[Tensor], op_name: str) -> None:
        for tensor in tensors:
            tensor.copy_(functools.reduce(_BITWISE_OPS[op_name], self._comm.all_gather(tensor)))

    def _stop_threads(self) -> None:
        """The communicators stay open, so that the library tells the others the exit status."""
        if self._pid != os.getpid():
            return
        start_transfers()
        for lane in (self._transfers.lane, self._lane):
            if lane.busy:
                lane.communicator.abort()
            lane.finish()


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise muster.ArgumentError(f"the muster backend takes one tensor a call, not {len(items)}")
    return items[0]


def _op_name(opts: Any) -> str:
    op = getattr(opts, "reduceOp", opts)
    return "SUM" if op is None else str(getattr(op, "op", op).name)


def _op(opts: Any) -> muster.Op:
    name = _op_name(opts)
    if name not in _OPS:
        raise muster.ArgumentError(f"the muster backend has no ReduceOp.{name} for this collective")
    return _OPS[name]


def _unstack(stacked: Tensor, parts: list[Tensor]) -> None:
    for row, part in zip(stacked, parts, strict=True):
        if part.dtype != row.dtype or part.numel() != row.numel():
            raise muster.ArgumentError(
                f"an output has {part.numel()} of {part.dtype}, not {row.numel()} of {row.dtype}"
            )
        part.copy_(row.view(part.shape))


def create_group(options: Any) -> ProcessGroup:
    """PyTorch's factory. Only the members of a subgroup call it, so a split will not do."""
    if torch.__version__ < "2.7":  # PyTorch's version compares as numbers.
        raise muster.UsageError(
            f"the muster backend needs PyTorch 2.7 or later, and this is {torch.__version__}, "
            'whose DistributedDataParallel would hang on it; use "gloo" instead'
        )
    ranks, name = list(options.global_ranks_in_group), options.group_id
    world = rendezvous_communicator(options.store)
    if not ranks:
        return ProcessGroup(world or form_through_store(options), name)
    if isinstance(dist.group.WORLD, ProcessGroup):
        world = dist.group.WORLD._comm
    if world is not None:
        return ProcessGroup(_form_subgroup(world, options), name, global_ranks=ranks)
    # Muster has no init of the whole job, so the subgroup is an init of its own.
    note = f"\nRanks count within group {name}, whose global ranks are {ranks}."
    renumbered = ranks != list(range(len(ranks)))
    return ProcessGroup(form_through_store(options), name, note if renumbered else "", ranks)


def _form_subgroup(world: muster.Communicator, options: Any) -> muster.Communicator:
    seconds = chosen_seconds(options.timeout)
    # A subgroup would inherit the default group's own timeout, which in PyTorch it does not.
    if seconds is None and chosen_seconds(options.store.timeout) is not None:
        seconds = options.timeout.total_seconds()
    ranks = options.global_ranks_in_group
    return world.subgroup(ranks, name=options.group_id, exec_timeout=seconds)


@atexit.register
def _stop_threads() -> None:
    for group in _open_groups:
        group._stop_threads()
