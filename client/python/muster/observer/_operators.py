"""What each c10d operator's arguments say about a call that all members must make alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

from muster.observer._api import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    BARRIER,
    BROADCAST,
    GATHER,
    RECV,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    SEND,
)

# Takes an operator's arguments, and gives the count and the dtype.
Measure = Callable[[tuple[Any, ...]], tuple[int, object]]


def _nothing(_args: tuple[Any, ...]) -> tuple[int, object]:
    return -1, None


def _first_of_list(index: int) -> Measure:
    def measure(args: tuple[Any, ...]) -> tuple[int, object]:
        if not args[index]:
            return -1, None
        tensor = args[index][0]
        return -1 if tensor.is_sparse else tensor.numel(), tensor.dtype

    return measure


def _tensor(index: int) -> Measure:
    return lambda args: (args[index].numel(), args[index].dtype)


def _dtype_only(args: tuple[Any, ...]) -> tuple[int, object]:
    return -1, args[0].dtype


def _parts(index: int) -> Measure:
    """For a list with a tensor for each member. Every member sees whether the parts are uneven."""

    def measure(args: tuple[Any, ...]) -> tuple[int, object]:
        parts = args[index][0] if args[index] else ()
        counts = {part.numel() for part in parts}
        return counts.pop() if len(counts) == 1 else -1, parts[0].dtype if parts else None

    return measure


class Operator(NamedTuple):
    kind: int
    measure: Measure = _nothing
    peer: str | None = None  # The argument with the root, or with the transfer's other end.


OPERATORS = {
    "allreduce_": Operator(ALL_REDUCE, _first_of_list(0)),
    "allreduce_coalesced_": Operator(ALL_REDUCE),
    "reduce_": Operator(REDUCE, _first_of_list(0), "root_rank"),
    "broadcast_": Operator(BROADCAST, _first_of_list(0), "root_rank"),
    "allgather_": Operator(ALL_GATHER, _parts(0)),
    "_allgather_base_": Operator(ALL_GATHER, _tensor(1)),
    "allgather_coalesced_": Operator(ALL_GATHER),
    "allgather_into_tensor_coalesced_": Operator(ALL_GATHER),
    "reduce_scatter_": Operator(REDUCE_SCATTER, _parts(1)),
    "_reduce_scatter_base_": Operator(REDUCE_SCATTER, _tensor(0)),
    "reduce_scatter_tensor_coalesced_": Operator(REDUCE_SCATTER),
    "gather_": Operator(GATHER, _first_of_list(1), "root_rank"),
    "gather_into_tensor_": Operator(GATHER, _tensor(1), "root_rank"),
    "scatter_": Operator(SCATTER, _first_of_list(0), "root_rank"),
    "alltoall_": Operator(ALL_TO_ALL),
    "alltoall_base_": Operator(ALL_TO_ALL, _dtype_only),
    "barrier": Operator(BARRIER),
    "monitored_barrier_": Operator(BARRIER),
    "send": Operator(SEND, _first_of_list(0), "dst"),
    "recv_": Operator(RECV, _first_of_list(0), "src"),
    "recv_any_source_": Operator(RECV, _first_of_list(0)),
}
