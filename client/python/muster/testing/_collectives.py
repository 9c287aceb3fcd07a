"""What each collective computes, given every rank's call."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from muster._buffers import Buffer
from muster._engine import Call

_COMBINE: dict[str | None, Any] = {
    "sum": np.add,
    "avg": np.add,
    "premul_sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def transfer(send: Call, recv: Call) -> None:
    _view(recv, recv.recv)[:] = _view(send, send.send)


def miscounted(calls: Sequence[Call]) -> tuple[int, int, int, int] | None:
    """A sender and a receiver that disagree on their part, and its count at each."""
    for target, receiver in enumerate(calls):
        for source, part in _parts_for(calls, target).items():
            counts = receiver.recv_counts
            expected = counts[source] if counts else receiver.elements or 0
            if len(part) != expected:
                return source, target, len(part), expected
    return None


def execute(calls: Sequence[Call]) -> None:
    """`calls` is in rank order, and they agree."""
    results = []  # Outputs may overlap inputs, so nothing is written until all is read.
    for target, call in enumerate(calls):
        if parts := list(_parts_for(calls, target).values()):
            result = np.concatenate(parts) if call.op is None else _reduce(np.stack(parts), calls)
            results.append((call, result))
    for call, result in results:
        _view(call, call.recv)[:] = result


def _parts_for(calls: Sequence[Call], target: int) -> dict[int, np.ndarray]:
    """What goes to `target`, by sender."""
    kind, root = calls[target].kind.removesuffix("_v"), calls[target].peer
    if calls[target].recv is None:
        return {}
    sources = [root] if root is not None and kind in ("broadcast", "scatter") else range(len(calls))
    parts = {source: _view(calls[source], calls[source].send) for source in sources}
    if kind in ("reduce_scatter", "scatter", "all_to_all"):
        for source, whole in parts.items():
            counts = calls[source].send_counts or [len(whole) // len(calls)] * len(calls)
            parts[source] = whole[sum(counts[:target]) :][: counts[target]]
    return parts


def _view(call: Call, buffer: Buffer | None) -> np.ndarray:
    assert buffer is not None
    dtype = np.dtype("uint16" if call.dtype == "bfloat16" else call.dtype)
    if (size := buffer.elements * buffer.itemsize) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(buffer.address)), dtype)


def _reduce(inputs: np.ndarray, calls: Sequence[Call]) -> np.ndarray:
    """Half types accumulate in float32 and round once. A product with a factor is rounded too."""
    dtype, op = calls[0].dtype, calls[0].op
    with np.errstate(all="ignore"):
        inputs = _widen(inputs, dtype)
        if op == "premul_sum":
            factors = np.array([[call.factor] for call in calls], inputs.dtype)
            inputs = _widen(_narrow(inputs * factors, dtype), dtype)
        return _narrow(_accumulate(inputs, op), dtype)


def _widen(values: np.ndarray, dtype: str | None) -> np.ndarray:
    if dtype == "bfloat16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32) if dtype == "float16" else values


def _narrow(values: np.ndarray, dtype: str | None) -> np.ndarray:
    return _to_bfloat16(values) if dtype == "bfloat16" else values.astype(dtype, copy=False)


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
