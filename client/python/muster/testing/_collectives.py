"""What each collective computes, given every rank's call."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from muster._engine import Call

_COMBINE: dict[str | None, Any] = {
    "sum": np.add,
    "avg": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def transfer(send: Call, recv: Call) -> None:
    _view(recv, recv.recv)[:] = _view(send, send.send)


def execute(calls: Sequence[Call]) -> None:
    """`calls` is in rank order, and they agree."""
    call, size = calls[0], len(calls)
    if call.elements is None:
        return
    root_only = [] if call.peer is None else [calls[call.peer]]
    senders = root_only if call.kind in ("broadcast", "scatter") else calls
    parts = size if call.kind in ("reduce_scatter", "scatter", "all_to_all") else 1
    # A copy, indexed by sender, part and element, since outputs may overlap inputs.
    sent = np.stack([_view(each, each.send, parts) for each in senders])
    if call.op is not None:
        sent = _reduce(sent, call)[np.newaxis]
    for rank, each in enumerate(calls):
        if call.kind not in ("reduce", "gather") or rank == call.peer:
            _view(each, each.recv, len(sent))[:] = sent[:, rank if parts > 1 else 0]


def _view(call: Call, address: int | None, parts: int = 1) -> np.ndarray:
    dtype = np.dtype("uint16" if call.dtype == "bfloat16" else call.dtype)
    if not call.elements or not address:
        return np.empty((parts, 0), dtype)
    memory = (ctypes.c_char * (parts * call.elements * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(parts, call.elements)


def _reduce(inputs: np.ndarray, call: Call) -> np.ndarray:
    """Half types accumulate in float32 and round once."""
    with np.errstate(all="ignore"):
        if call.dtype == "bfloat16":
            widened = (inputs.astype(np.uint32) << 16).view(np.float32)
            return _to_bfloat16(_accumulate(widened, call.op))
        if call.dtype == "float16":
            return _accumulate(inputs.astype(np.float32), call.op).astype(np.float16)
        return _accumulate(inputs, call.op)


def _accumulate(inputs: np.ndarray, op: str | None) -> np.ndarray:
    size = len(inputs)
    if op != "avg":
        return functools.reduce(_COMBINE[op], inputs)
    if inputs.dtype.kind == "f":
        # Scaling first, by a power of two, is exact and keeps the sum from overflowing.
        scale = inputs.dtype.type(2.0 ** -(size - 1).bit_length())
        return functools.reduce(np.add, inputs * scale) / inputs.dtype.type(size * scale)
    total = functools.reduce(np.add, inputs).astype(inputs.dtype.kind + "8")
    divisor = total.dtype.type(size)
    return ((total - np.fmod(total, divisor)) // divisor).astype(inputs.dtype)


def _to_bfloat16(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.uint32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), (bits >> 16) | 0x40, nearest_even).astype(np.uint16)
