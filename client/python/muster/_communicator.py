"""The interface that users see: checks arrays, and turns them into an engine's calls."""

import contextlib
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any, TypeVar, cast, get_args

from muster import _arguments
from muster._buffers import Buffer
from muster._engine import DTYPES, Call, Engine, Op, RankInfo, Store
from muster._errors import ArgumentError, Error, UsageError

# A NumPy array or a CPU tensor; neither library need be installed to name it.
Array = TypeVar("Array")

_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
_OPS = get_args(Op)
_BITWISE_OPS = ("band", "bor", "bxor")
_LOGICAL_OPS = {"sum": "max", "max": "max", "prod": "min", "min": "min"}
_LOGICAL_OPS |= {op: op for op in _BITWISE_OPS}
# Release 0.1.0 moves these as bytes, and its ranks compare their calls with ours.
_MOVED_AS_BYTES = ("int16", "uint16")
_REDUCES = ("all_reduce", "reduce", "reduce_scatter")
# Which side holds a part for every rank.
_SENDS_PARTS = ("reduce_scatter", "scatter", "all_to_all")
_RECEIVES_PARTS = ("all_gather", "gather", "all_to_all")


class Communicator:
    """One rank's end of a group of ranks; `muster.init` and `muster.testing.run` make them.

    Calls block, with the GIL released. One thread at a time makes them, except for `abort`,
    `check`, `subgroup`, the store and the queries.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._held: list[tuple[Call, tuple[Buffer | None, ...]]] | None = None

    @property
    def rank(self) -> int:
        return self._engine.rank

    @property
    def size(self) -> int:
        return self._engine.size

    @property
    def store(self) -> Store:
        return self._engine.store

    def all_reduce(self, array: Array, op: Op = "sum", *, out: Array | None = None) -> Array:
        """Reduces an array, or each of a list, across ranks: in place, unless `out` is given."""
        if not isinstance(array, list | tuple):
            return self._same_shape("all_reduce", array, out, op)
        outs = [None] * len(array) if out is None else out
        if not isinstance(outs, list | tuple) or len(outs) != len(array):
            raise ArgumentError(f"out must be a list of {len(array)} arrays, one for each input")
        pairs = [_buffers(each, each_out) for each, each_out in zip(array, outs, strict=True)]
        _refuse_overlaps(pairs)
        with self.group():
            for send, recv in pairs:
                self._submit("all_reduce", send, recv, op, None)
        return array if out is None else out

    def reduce(
        self, array: Array, op: Op = "sum", *, root: int = 0, out: Array | None = None
    ) -> Array | None:
        """Like `all_reduce`, but only the root gets the result; the others get None."""
        if self._is_root(root):
            return self._same_shape("reduce", array, out, op, root)
        self._submit("reduce", Buffer(array, "array", written=False), None, op, root)
        return None

    def broadcast(self, array: Array, *, root: int = 0) -> Array:
        """Overwrites `array` with the root's."""
        buffer = Buffer(array, "array", written=not self._is_root(root))
        self._submit("broadcast", buffer, buffer, None, root)
        return array

    def all_gather(self, array: Array, *, out: Array | None = None) -> Array:
        """Returns every rank's array, stacked along a new first axis."""
        return self._reshaping("all_gather", array, out)

    def gather(self, array: Array, *, root: int = 0, out: Array | None = None) -> Array | None:
        """Like `all_gather`, but only the root gets the result; the others get None."""
        if self._is_root(root):
            return self._reshaping("gather", array, out, None, root)
        self._submit("gather", Buffer(array, "array", written=False), None, None, root)
        return None

    def reduce_scatter(self, array: Array, op: Op = "sum", *, out: Array | None = None) -> Array:
        """Reduces across ranks, cuts the first axis into equal parts, and returns this rank's."""
        return self._reshaping("reduce_scatter", array, out, op)

    def scatter(self, array: Array | None, *, out: Array, root: int = 0) -> Array:
        """Fills `out` with this rank's equal part of the root's array; the others may pass None."""
        send = Buffer(array, "array", written=False) if self._is_root(root) else None
        self._submit("scatter", send, Buffer(out, "out", written=True), None, root)
        return out

    def all_to_all(self, array: Array, *, out: Array | None = None) -> Array:
        """Sends part i of the first axis to rank i; part i of the result comes from rank i."""
        return self._reshaping("all_to_all", array, out)

    def barrier(self) -> None:
        self._run(Call("barrier"))

    def send(self, array: Any, peer: int) -> None:
        """May wait for the matching `recv`, so put exchanges in a `group`."""
        buffer = Buffer(array, "array", written=False)
        elements, dtype, _ = _wire_form(buffer, None)
        peer = self._rank("peer", peer)
        self._run(Call("send", buffer.address, None, elements, dtype, None, peer), buffer)

    def recv(self, out: Array, peer: int) -> Array:
        buffer = Buffer(out, "out", written=True)
        elements, dtype, _ = _wire_form(buffer, None)
        peer = self._rank("peer", peer)
        self._run(Call("recv", None, buffer.address, elements, dtype, None, peer), buffer)
        return out

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        """Holds back the calls inside and runs them together at its end, unless it raises."""
        if self._held is not None:
            yield
            return
        held = self._held = []
        try:
            yield
        finally:
            self._held = None
        self._engine.run([call for call, _ in held])
        for _, buffers in held:
            _write_back(buffers)

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """All ranks call it. Those of one color form a communicator, ordered by key, then rank."""
        self._refuse_in_group("split")
        if color is not None:
            color = _arguments.integer("color", color, 0)
        engine = self._engine.split(color, _arguments.integer("key", key))
        return None if engine is None else Communicator(engine)

    def subgroup(
        self, ranks: Iterable[int], *, name: str = "", exec_timeout: float | None = None
    ) -> "Communicator":
        """Only these ranks call it, with the same list and name. The list gives the new order."""
        self._refuse_in_group("subgroup")
        members = [self._rank("a member", rank) for rank in ranks]
        if len(set(members)) != len(members) or self.rank not in members:
            raise ArgumentError(f"ranks must have the caller, {self.rank}, and no rank twice")
        timeout_ms = _arguments.timeout("exec_timeout", exec_timeout)
        return Communicator(
            self._engine.subgroup(members, _arguments.text("name", name), timeout_ms)
        )

    def shrink(self, excluded: Iterable[int]) -> "Communicator":
        """All ranks but the excluded call it, also after a failure. Survivors keep their order."""
        self._refuse_in_group("shrink")
        ranks = sorted({self._rank("an excluded rank", rank) for rank in excluded})
        if self.rank in ranks:
            raise ArgumentError(f"rank {self.rank} is excluded, so it must not call shrink")
        return Communicator(self._engine.shrink(ranks))

    def rank_info(self, rank: int) -> RankInfo:
        return self._engine.rank_info(self._rank("rank", rank))

    def rings(self) -> list[list[int]]:
        """The ranks of each channel's ring, in order."""
        return self._engine.rings()

    def check(self) -> None:
        """Raises the failure that the next call would raise. Does not block."""
        self._engine.check()

    def abort(self) -> None:
        """Fails the communicator here at once, and on the other ranks soon after."""
        self._engine.abort()

    def close(self) -> None:
        """Frees the communicator, and raises a failure that no call has reported yet."""
        self._engine.close()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None and not isinstance(error, SystemExit):
            # So that the others name this rank, and the job does not pass as finished.
            self.abort()
        try:
            self.close()
        except Error:
            if error is None:
                raise

    def __repr__(self) -> str:
        return f"<muster.Communicator rank {self.rank} of {self.size}>"

    def _rank(self, name: str, rank: int) -> int:
        return _arguments.integer(name, rank, 0, self.size - 1)

    def _is_root(self, root: int) -> bool:
        return self._rank("root", root) == self.rank

    def _refuse_in_group(self, name: str) -> None:
        if self._held is not None:
            raise UsageError(f"{name} cannot be part of a group")

    def _same_shape(
        self, kind: str, array: Array, out: Array | None, op: Op, root: int | None = None
    ) -> Array:
        self._submit(kind, *_buffers(array, out), op, root)
        return array if out is None else out

    def _reshaping(
        self,
        kind: str,
        array: Any,
        out: Array | None,
        op: Op | None = None,
        root: int | None = None,
    ) -> Array:
        send = Buffer(array, "array", written=False)
        if out is None:
            out = cast(Array, send.empty(self._result_shape(kind, tuple(array.shape))))
        self._submit(kind, send, Buffer(out, "out", written=True), op, root)
        return out

    def _result_shape(self, kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        if kind not in _SENDS_PARTS:
            return (self.size, *shape)
        if not shape or shape[0] % self.size != 0:
            raise ArgumentError(f"{kind} cannot cut shape {shape} into {self.size} equal parts")
        return shape if kind in _RECEIVES_PARTS else (shape[0] // self.size, *shape[1:])

    def _submit(
        self, kind: str, send: Buffer | None, recv: Buffer | None, op: Op | None, root: int | None
    ) -> None:
        if kind in _REDUCES and op not in _OPS:
            raise ArgumentError(f"op must be one of {', '.join(_OPS)}, not {op!r}")
        send_parts = self.size if kind in _SENDS_PARTS else 1
        recv_parts = self.size if kind in _RECEIVES_PARTS else 1
        if send is not None and recv is not None and send is not recv:
            _check_pair(kind, send, send_parts, recv, recv_parts)
            if send.overlaps(recv) and not self._in_place(send, recv):
                send = send.copy()
        known, parts = (send, send_parts) if send is not None else (recv, recv_parts)
        assert known is not None
        elements, dtype, wire_op = _wire_form(known, op)
        addresses = (send.address if send else 0, recv.address if recv else 0)
        self._run(Call(kind, *addresses, elements // parts, dtype, wire_op, root), send, recv)

    def _in_place(self, send: Buffer, recv: Buffer) -> bool:
        if send.elements == recv.elements:
            return send.address == recv.address
        part, whole = (send, recv) if send.elements < recv.elements else (recv, send)
        return part.address == whole.address + self.rank * part.elements * part.itemsize

    def _run(self, call: Call, *buffers: Buffer | None) -> None:
        if self._held is not None:
            self._held.append((call, buffers))
        else:
            self._engine.run((call,))
            _write_back(buffers)


def _buffers(array: Any, out: Any) -> tuple[Buffer, Buffer]:
    send = Buffer(array, "array", written=out is None)
    return send, send if out is None else Buffer(out, "out", written=True)


def _refuse_overlaps(pairs: list[tuple[Buffer, Buffer]]) -> None:
    """Whether one entry saw another's result would depend on their sizes."""
    spans = sorted(
        (buffer.address, buffer.address + buffer.elements * buffer.itemsize, entry, buffer is recv)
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


def _write_back(buffers: tuple[Buffer | None, ...]) -> None:
    if buffers and buffers[-1] is not None:  # The output comes last.
        buffers[-1].write_back()


def _check_pair(kind: str, send: Buffer, send_parts: int, recv: Buffer, recv_parts: int) -> None:
    if send.dtype != recv.dtype:
        raise ArgumentError(f"{kind}: array is {send.dtype}, but out is {recv.dtype}")
    count, rest = divmod(send.elements, send_parts)
    if rest != 0:
        raise ArgumentError(f"{kind} cannot cut {send.elements} elements into {send_parts} parts")
    if recv.elements != count * recv_parts:
        raise ArgumentError(f"{kind}: out has {recv.elements} elements, not {count * recv_parts}")


def _wire_form(buffer: Buffer, op: Op | None) -> tuple[int, str, str | None]:
    """The count, type and operator that do the job, given the types that the C API has."""
    if op in _BITWISE_OPS and "float" in buffer.dtype:
        raise ArgumentError(f"there is no {op} of {buffer.dtype}")
    if buffer.dtype in DTYPES and (op is not None or buffer.dtype not in _MOVED_AS_BYTES):
        return buffer.elements, buffer.dtype, op
    if buffer.dtype in _COMPLEX_PARTS and op in (None, "sum", "avg"):
        return 2 * buffer.elements, _COMPLEX_PARTS[buffer.dtype], op
    if op is None:
        return buffer.elements * buffer.itemsize, "uint8", None
    if buffer.dtype == "bool" and op in _LOGICAL_OPS:
        return buffer.elements, "uint8", _LOGICAL_OPS[op]
    raise ArgumentError(f"there is no {op} of {buffer.dtype}")
