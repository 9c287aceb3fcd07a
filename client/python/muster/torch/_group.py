"""What the `muster` backend does on every version of PyTorch."""

import atexit
import functools
import inspect
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from muster._communicator import Communicator
from muster._dynamo import untraced
from muster._errors import ArgumentError
from muster._requests import ANY_SOURCE
from muster.torch import _errors, _monitored, _plans, _several, _sparse
from muster.torch._calls import Calls
from muster.torch._runner import Runner
from muster.torch._work import Work

_SUM = dist.ReduceOp(dist.ReduceOp.SUM)

# PyTorch may hold only the C++ half of a group, as it does once that has been handed to DDP.
_open_groups: list["Group"] = []


class Group:
    """The methods of a backend, with PyTorch's names and arguments. A subclass adds its base."""

    default: "Group | None" = None  # That of PyTorch's default group, if it is Muster's.
    _finished: Any = None  # What a blocking call returns.

    def _open(self, runner: Runner) -> None:
        _hide_from_dynamo((Group, type(self), Work))
        self._runner = runner
        self._rank, self._size = runner.communicator.rank, runner.communicator.size
        _open_groups.append(self)

    @property
    def communicator(self) -> Communicator:
        return self._runner.communicator

    def supports_tensor_alloc(self, device: torch.device | int) -> bool:
        """DDP gives only the device's index, which is -1 for the CPU."""
        return device < 0 if isinstance(device, int) else device.type == "cpu"

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> Any:
        if device.type != "cpu":
            return torch.empty(size, dtype=dtype, device=device)
        with _errors.raised_by_backend():
            return self.communicator.zeros(size, dtype)

    def allreduce(self, tensors: list[Tensor] | Tensor, opts: Any = None) -> Any:
        if not isinstance(tensors, Tensor) and len(tensors) > 1:
            return self._run(_several.all_reduce(tensors, _op(opts)), opts)
        tensor, op = _only(tensors), _op(opts)
        if tensor.is_sparse:
            offset = 2 + self._runner.sequence  # The first two tags have other uses.
            return self._run(_sparse.all_reduce(self._runner, tensor, op, offset), opts)
        return self._run(_plans.all_reduce([tensor], op), opts)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any = None) -> Any:
        return self._run(_plans.all_reduce(tensors, _op(opts)), opts)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Any:
        return self._run(_plans.reduce(_only(tensors), _op(opts), opts.rootRank, self._rank), opts)

    def broadcast(self, tensors: list[Tensor], opts: Any = None) -> Any:
        root = getattr(opts, "rootRank", opts) or 0
        if not isinstance(tensors, Tensor) and len(tensors) > 1:
            source = getattr(opts, "rootTensor", 0)
            return self._run(_several.broadcast(tensors, root, source, self._rank), opts)
        return self._run(_plans.broadcast(_only(tensors), root, self._rank), opts)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None) -> Any:
        if not isinstance(inputs, Tensor) and len(inputs) > 1:
            return self._run(_several.all_gather(outputs, inputs, self._rank, self._size), opts)
        calls = _plans.all_gather(outputs, [_only(inputs)], self._rank, self._size)
        return self._run(calls, opts)

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any = None
    ) -> Any:
        if any(len(row) != len(inputs) for row in outputs):
            raise ArgumentError(f"each rank's list of outputs must have {len(inputs)} tensors")
        calls = _plans.all_gather(list(zip(*outputs, strict=True)), inputs, self._rank, self._size)
        calls.results = [part for row in outputs for part in row]
        return self._run(calls, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self._run(_plans.all_gather_single([output], [tensor], self._rank, self._size), opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Any:
        return self._run(_plans.all_gather_single(outputs, inputs, self._rank, self._size), opts)

    def gather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Any:
        root = opts.rootRank
        parts = _only(outputs) if root == self._rank else []
        return self._run(_plans.gather(parts, _only(inputs), root, self._rank, self._size), opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Any:
        calls = _plans.gather_single(output, tensor, opts.rootRank, self._rank, self._size)
        return self._run(calls, opts)

    def scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Any:
        root = opts.rootRank
        parts = _only(inputs) if root == self._rank else []
        return self._run(_plans.scatter(_only(outputs), parts, root, self._rank, self._size), opts)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> Any:
        calls = _plans.reduce_scatter(outputs, inputs, _op(opts), self._rank, self._size)
        return self._run(calls, opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        calls = _plans.reduce_scatter_single([output], [tensor], _op(opts), self._rank, self._size)
        return self._run(calls, opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None
    ) -> Any:
        calls = _plans.reduce_scatter_single(outputs, inputs, _op(opts), self._rank, self._size)
        return self._run(calls, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Any = None) -> Any:
        return self._run(_plans.all_to_all(outputs, inputs, self._size), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Any:
        calls = _plans.all_to_all_single(output, tensor, output_rows, input_rows, self._size)
        return self._run(calls, opts)

    def barrier(self, opts: Any = None) -> Any:
        calls = _plans.barrier()
        # As on Gloo, the results of earlier calls are in place after it.
        calls.afterwards += [work.await_outcome for work in self._runner.open_collectives()]
        return self._run(calls, opts)

    def monitored_barrier(self, opts: Any = None, wait_all_ranks: bool = False) -> None:
        timeout = getattr(opts, "timeout", opts)
        if timeout is None or timeout < timedelta(0):
            timeout = self._runner.timeout
        _monitored.barrier(self._runner, timeout, wait_all_ranks)

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        calls = _plans.transfers("send", _to(peer, tensors), (), tag)
        return self._runner.transfer(calls, owed=True)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        calls = _plans.transfers("recv", (), _to(peer, tensors), tag)
        return self._runner.transfer(calls, owed=False)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Work:
        calls = _plans.transfers("recvAnySource", (), [(ANY_SOURCE, _only(tensors))], tag)
        return self._runner.transfer(calls, owed=False)

    def set_timeout(self, timeout: timedelta) -> None:
        self._runner.set_timeout(timeout)

    def abort(self) -> None:
        """The group can still be shrunk. Its communicator is freed with its last reference."""
        self._forget()
        self._runner.abort()

    def shutdown(self) -> None:
        self._forget()
        self._runner.close()

    def getBackendName(self) -> str:  # noqa: N802
        return "muster"  # Never "gloo", by which PyTorch would take this for a ProcessGroupGloo.

    def _get_sequence_number_for_group(self) -> int:
        return self._runner.sequence

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from 0."""

    def _run(self, calls: Calls, opts: Any) -> Any:
        blocking = not getattr(opts, "asyncOp", True)
        return self._runner.collective(calls, opts, blocking) or self._finished

    def _forget(self) -> None:
        if self in _open_groups:
            _open_groups.remove(self)
        if Group.default is self:
            Group.default = None


@functools.cache
def _hide_from_dynamo(classes: tuple[type, ...]) -> None:
    """A compiled DDP calls the backend from C++, and Dynamo would take it for the program."""
    for each in classes:
        for method in filter(inspect.isfunction, vars(each).values()):
            untraced(method)


def _only(items: Sequence[Any] | Tensor) -> Any:
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ArgumentError(f"this call takes one tensor, not {len(items)}")
    return items[0]


def _to(peer: int, tensors: list[Tensor]) -> list[tuple[int, Tensor]]:
    if peer < 0:  # The library would take -1 for any source.
        raise ArgumentError(f"a peer must be a rank of the group, not {peer}")
    return [(peer, _only(tensors))]


def _op(opts: Any) -> Any:
    """A direct caller may pass the operator in place of the options, or nothing."""
    try:
        return opts.reduceOp
    except AttributeError:
        return _SUM if opts is None else opts if hasattr(opts, "op") else dist.ReduceOp(opts)


@atexit.register
def _prepare_for_exit() -> None:
    for group in _open_groups:
        group._runner.prepare_for_exit()
