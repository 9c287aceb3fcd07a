"""Checks that a call's buffers fit each other, and turns them into an engine's call."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import get_args

from muster import _arguments
from muster._buffers import Buffer
from muster._engine import DTYPES, Call, Op
from muster._errors import ArgumentError

_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
_OPS = get_args(Op)
_BITWISE_OPS = ("band", "bor", "bxor")
_LOGICAL_OPS = {"sum": "max", "max": "max", "prod": "min", "min": "min"}
_LOGICAL_OPS |= {op: op for op in _BITWISE_OPS}
# Release 0.1.0 moves these as bytes, and its ranks compare their calls with ours.
_MOVED_AS_BYTES = ("int16", "uint16")
# Which side holds a part for every rank.
_SENDS_PARTS = ("reduce_scatter", "scatter", "all_to_all")
_RECEIVES_PARTS = ("all_gather", "gather", "all_to_all")

# The engine's name for an operator, and its factor.
Reduction = tuple[str | None, float | None]
NO_REDUCTION: Reduction = (None, None)


def reduction(op: Op, factor: float | None) -> Reduction:
    if op not in _OPS:
        raise ArgumentError(f"op must be one of {', '.join(_OPS)}, not {op!r}")
    if factor is None:
        return op, None
    if op != "sum":
        raise ArgumentError(f"a factor goes with sum, not with {op}")
    return "premul_sum", _arguments.real("factor", factor)


def transfer(kind: str, buffer: Buffer, peer: int, tag: int) -> Call:
    units, dtype, _ = _wire_form(buffer, None)
    send, recv = (buffer, None) if kind == "send" else (None, buffer)
    tag = _arguments.integer("tag", tag, 0, 2**63 - 1)
    return Call(kind, send, recv, units * buffer.elements, dtype, None, peer, None, tag)


class Collectives:
    """Makes one rank's collective calls. A buffer that the rank lacks is None."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size

    def even(
        self,
        kind: str,
        send: Buffer | None,
        recv: Buffer | None,
        reduction: Reduction = NO_REDUCTION,
        root: int | None = None,
    ) -> Call:
        send_parts = self._size if kind in _SENDS_PARTS else 1
        recv_parts = self._size if kind in _RECEIVES_PARTS else 1
        if send is not None and recv is not None and send is not recv:
            _check_types(kind, send, recv)
            _check_parts(kind, send, send_parts, recv, recv_parts)
            if send.overlaps(recv) and not self._in_place(send, recv):
                send = send.copy()
        known, parts = (send, send_parts) if send is not None else (recv, recv_parts)
        assert known is not None
        op, factor = reduction
        units, dtype, op = _wire_form(known, op)
        return Call(kind, send, recv, units * known.elements // parts, dtype, op, root, factor)

    def uneven(
        self,
        kind: str,
        send: Buffer | None,
        recv: Buffer | None,
        counts: Sequence[int],
        out_counts: Sequence[int],
        reduction: Reduction = NO_REDUCTION,
        root: int | None = None,
    ) -> Call:
        """The counts are of rows. All kinds but all_to_all have the same list for both sides."""
        if counts[self._rank] != out_counts[self._rank]:
            raise ArgumentError(
                f"{kind}: rank {self._rank} sends itself {counts[self._rank]} rows, "
                f"but expects {out_counts[self._rank]}"
            )
        send_rows = self._rows(counts, kind in _SENDS_PARTS)
        recv_rows = self._rows(out_counts, kind in _RECEIVES_PARTS)
        for name, buffer, rows in (("array", send, send_rows), ("out", recv, recv_rows)):
            if buffer is not None and buffer.shape[:1] != (rows,):
                raise ArgumentError(
                    f"{kind}: the counts give {name} {rows} rows, but its shape is {buffer.shape}"
                )
        if send is not None and recv is not None:
            _check_types(kind, send, recv)
            if _row_elements(send) != _row_elements(recv):
                raise ArgumentError(
                    f"{kind}: array has rows of {_row_elements(send)} elements, "
                    f"but out of {_row_elements(recv)}"
                )
            if send.overlaps(recv):
                send = send.copy()
        known = send or recv
        assert known is not None
        op, factor = reduction
        units, dtype, op = _wire_form(known, op)
        row = units * _row_elements(known)
        elements = None if kind == "all_to_all" else row * counts[self._rank]
        call = Call(kind + "_v", send, recv, elements, dtype, op, root, factor)
        if send is not None and kind in _SENDS_PARTS:
            call = call._replace(send_counts=tuple(row * rows for rows in counts))
        if recv is not None and kind in _RECEIVES_PARTS:
            call = call._replace(recv_counts=tuple(row * rows for rows in out_counts))
        return call

    def result_shape(
        self, kind: str, send: Buffer, out_counts: Sequence[int] | None
    ) -> tuple[int, ...]:
        shape = send.shape
        if out_counts is not None:
            return (self._rows(out_counts, kind in _RECEIVES_PARTS), *shape[1:])
        if kind not in _SENDS_PARTS:
            return (self._size, *shape)
        if not shape or shape[0] % self._size != 0:
            raise ArgumentError(f"{kind} cannot cut shape {shape} into {self._size} equal parts")
        return shape if kind in _RECEIVES_PARTS else (shape[0] // self._size, *shape[1:])

    def _rows(self, counts: Sequence[int], has_parts: bool) -> int:
        return sum(counts) if has_parts else counts[self._rank]

    def _in_place(self, send: Buffer, recv: Buffer) -> bool:
        if send.elements == recv.elements:
            return send.address == recv.address
        part, whole = (send, recv) if send.elements < recv.elements else (recv, send)
        return part.address == whole.address + self._rank * part.elements * part.itemsize


def with_sends_apart(calls: Sequence[Call]) -> Sequence[Call]:
    """Gives a send a copy of its array if another call writes there, as in a ring's shift."""
    if len(calls) < 2 or not any(call.kind == "send" for call in calls):
        return calls
    outputs = sorted(
        (call.recv for call in calls if call.recv is not None), key=lambda each: each.address
    )
    starts = [each.address for each in outputs]
    ends = list(itertools.accumulate((each.end for each in outputs), max))

    def apart(call: Call) -> Call:
        if call.kind != "send" or call.send is None:
            return call
        before = bisect.bisect_left(starts, call.send.end)
        overlaps = before > 0 and ends[before - 1] > call.send.address
        return call._replace(send=call.send.copy()) if overlaps else call

    return [apart(call) for call in calls]


def refuse_overlaps(pairs: list[tuple[Buffer, Buffer]]) -> None:
    """Whether one entry of a list saw another's result would depend on their sizes."""
    spans = sorted(
        (buffer.address, buffer.end, entry, buffer is recv)
        for entry, (send, recv) in enumerate(pairs)
        for buffer in {send, recv}
        if buffer.elements > 0
    )
    earlier: list[tuple[int, int, bool]] = []
    for start, end, entry, written in spans:
        earlier = [span for span in earlier if span[0] > start]
        for _, other, other_written in earlier:
            if other != entry and (written or other_written):
                raise ArgumentError(f"entries {other} and {entry} share memory that is written")
        earlier.append((end, entry, written))


def _row_elements(buffer: Buffer) -> int:
    return math.prod(buffer.shape[1:])


def _check_types(kind: str, send: Buffer, recv: Buffer) -> None:
    if send.dtype != recv.dtype:
        raise ArgumentError(f"{kind}: array is {send.dtype}, but out is {recv.dtype}")
    if send.gpu != recv.gpu:
        raise ArgumentError(
            f"{kind}: array is on {send.gpu or 'cpu'}, but out on {recv.gpu or 'cpu'}"
        )


def _check_parts(kind: str, send: Buffer, send_parts: int, recv: Buffer, recv_parts: int) -> None:
    count, rest = divmod(send.elements, send_parts)
    if rest != 0:
        raise ArgumentError(f"{kind} cannot cut {send.elements} elements into {send_parts} parts")
    if recv.elements != count * recv_parts:
        raise ArgumentError(f"{kind}: out has {recv.elements} elements, not {count * recv_parts}")


def _wire_form(buffer: Buffer, op: str | None) -> tuple[int, str, str | None]:
    """How many elements of which C type stand for one of the buffer's, and their operator."""
    dtype = buffer.dtype
    if dtype in _COMPLEX_PARTS and op in (None, "sum", "avg", "premul_sum"):
        return 2, _COMPLEX_PARTS[dtype], op
    if op is None:
        if dtype in DTYPES and dtype not in _MOVED_AS_BYTES:
            return 1, dtype, None
        return buffer.itemsize, "uint8", None
    if dtype == "bool" and op in _LOGICAL_OPS:
        return 1, "uint8", _LOGICAL_OPS[op]
    if dtype in DTYPES and (op not in _BITWISE_OPS if "float" in dtype else op != "premul_sum"):
        return 1, dtype, op
    raise ArgumentError(f"there is no {op.replace('premul_', 'pre-multiplied ')} of {dtype}")
