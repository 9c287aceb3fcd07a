"""Gloo's collectives in which a rank has several tensors, as if each were a rank of its own.

Only the methods of a group object can ask for them.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from muster._errors import ArgumentError
from muster.torch import _plans
from muster.torch._calls import Calls, copy_into

# By the name of a ReduceOp. The others are sums.
_COMBINE = {
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def all_reduce(tensors: list[Tensor], op: Any) -> Calls:
    _check_alike(tensors)
    calls, combine = _plans.all_reduce(tensors, op), _COMBINE.get(op.op.name, torch.add)
    plain = [tensor.detach() for tensor in tensors]
    calls.afterwards.append(lambda: _copy(functools.reduce(combine, plain), tensors))
    return calls


def broadcast(tensors: list[Tensor], root: int, source: int, rank: int) -> Calls:
    """`source` is an index into the root's tensors."""
    _check_alike(tensors)
    if not 0 <= source < len(tensors):
        raise ArgumentError(f"rootTensor is {source}, and there are {len(tensors)} tensors")
    calls = _plans.broadcast(tensors[source], root, rank)
    calls.results = tensors
    calls.afterwards.append(lambda: _copy(tensors[source], tensors))
    return calls


def all_gather(lists: list[list[Tensor]], inputs: list[Tensor], rank: int, size: int) -> Calls:
    """Each list gets rank 0's inputs, then rank 1's, and so on."""
    _check_alike(inputs)
    each = len(inputs)
    if [len(parts) for parts in lists] != [each * size] * each:
        raise ArgumentError(f"{each} inputs need {each} lists of {each * size} outputs")
    calls = _plans.all_gather([lists[0][i::each] for i in range(each)], inputs, rank, size)
    calls.results = [part for parts in lists for part in parts]
    for first, *others in zip(*lists, strict=True):
        calls.afterwards.append(functools.partial(_copy, first, others))
    return calls


def _copy(source: Tensor, targets: list[Tensor]) -> None:
    for target in targets:
        copy_into(target, source)


def _check_alike(tensors: list[Tensor]) -> None:
    if len({(tensor.shape, tensor.dtype) for tensor in tensors}) > 1:
        raise ArgumentError("a rank's tensors in one call must have the same shape and type")
