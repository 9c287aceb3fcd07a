"""The interface that users see: hands its calls to an engine, alone or in groups."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, TypeVar, cast

from muster import _arguments, _calls, _memory
from muster._buffers import Buffer
from muster._completion import Copies, Request, write_back
from muster._engine import Call, Engine, Op, RankInfo, Store
from muster._errors import ArgumentError, Error, UsageError
from muster._requests import ANY_SOURCE

# A NumPy array or a PyTorch tensor; neither library need be installed to name it.
Array = TypeVar("Array")

_BARRIER = Call("barrier")


class _Block(threading.local):
    """The calls that a thread's open `group` or `start` holds back."""

    calls: list[Call] | None = None


class Communicator:
    """One rank's end of a group of ranks; `muster.init` and `muster.testing.run` make them.

    Calls block, with the GIL released, unless they are in a `start` block. One thread at a time
    makes them, except for `abort`, `check`, `subgroup`, the store and the queries. Any number of
    threads may be in `start` blocks at once.

    `counts` makes a collective uneven: rank i's part has `counts[i]` rows, and the parts follow
    each other along the first axis. A `factor` multiplies this rank's input to a sum.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._collectives = _calls.Collectives(engine.rank, engine.size)
        self._block = _Block()
        self._copies = Copies()

    @property
    def rank(self) -> int:
        return self._engine.rank

    @property
    def size(self) -> int:
        return self._engine.size

    @property
    def store(self) -> Store:
        return self._engine.store

    def all_reduce(
        self,
        array: Array,
        op: Op = "sum",
        *,
        out: Array | None = None,
        factor: float | None = None,
    ) -> Array:
        """Reduces an array, or each of a list, across ranks: in place, unless `out` is given."""
        reduction = _calls.reduction(op, factor)
        if isinstance(array, (list, tuple)):
            pairs = _buffer_pairs(array, out)
            self._run(*(self._collectives.even("all_reduce", *pair, reduction) for pair in pairs))
        else:
            self._run(self._collectives.even("all_reduce", *_buffer_pair(array, out), reduction))
        return array if out is None else out

    def reduce(
        self,
        array: Array,
        op: Op = "sum",
        *,
        root: int = 0,
        out: Array | None = None,
        factor: float | None = None,
    ) -> Array | None:
        """Like `all_reduce`, but only the root gets the result; the others get None."""
        reduction, root = _calls.reduction(op, factor), self._rank("root", root)
        if root == self.rank:
            self._run(self._collectives.even("reduce", *_buffer_pair(array, out), reduction, root))
            return array if out is None else out
        send = Buffer(array, "array", written=False)
        self._run(self._collectives.even("reduce", send, None, reduction, root))
        return None

    def broadcast(self, array: Array, *, root: int = 0) -> Array:
        """Overwrites `array` with the root's."""
        root = self._rank("root", root)
        buffer = Buffer(array, "array", written=root != self.rank)
        self._run(self._collectives.even("broadcast", buffer, buffer, root=root))
        return array

    def all_gather(
        self, array: Array, *, out: Array | None = None, counts: Iterable[int] | None = None
    ) -> Array:
        """Returns every rank's array, stacked along a new first axis; with `counts`, joined."""
        rows = self._counts(counts)
        return self._reshape("all_gather", array, out, rows, rows)

    def gather(
        self,
        array: Array,
        *,
        root: int = 0,
        out: Array | None = None,
        counts: Iterable[int] | None = None,
    ) -> Array | None:
        """Like `all_gather`, but only the root gets the result; the others get None."""
        rows, root = self._counts(counts), self._rank("root", root)
        if root == self.rank:
            return self._reshape("gather", array, out, rows, rows, root=root)
        self._run_rooted("gather", Buffer(array, "array", written=False), None, rows, root)
        return None

    def reduce_scatter(
        self,
        array: Array,
        op: Op = "sum",
        *,
        out: Array | None = None,
        counts: Iterable[int] | None = None,
        factor: float | None = None,
    ) -> Array:
        """Reduces across ranks, cuts the first axis into parts, and returns this rank's."""
        rows = self._counts(counts)
        return self._reshape("reduce_scatter", array, out, rows, rows, _calls.reduction(op, factor))

    def scatter(
        self, array: Array | None, *, out: Array, root: int = 0, counts: Iterable[int] | None = None
    ) -> Array:
        """Fills `out` with this rank's part of the root's array; the others may pass None."""
        rows, root = self._counts(counts), self._rank("root", root)
        send = Buffer(array, "array", written=False) if root == self.rank else None
        self._run_rooted("scatter", send, Buffer(out, "out", written=True), rows, root)
        return out

    def all_to_all(
        self,
        array: Array,
        *,
        out: Array | None = None,
        counts: Iterable[int] | None = None,
        out_counts: Iterable[int] | None = None,
    ) -> Array:
        """Sends part i of the first axis to rank i; part i of the result comes from rank i.

        `counts` gives the parts of `array`, and `out_counts` those of the result.
        """
        if (counts is None) != (out_counts is None):
            raise ArgumentError("counts and out_counts go together")
        rows, out_rows = self._counts(counts), self._counts(out_counts, "out_counts")
        return self._reshape("all_to_all", array, out, rows, out_rows)

    def barrier(self) -> None:
        self._run(_BARRIER)

    def send(self, array: Any, peer: int, *, tag: int = 0) -> None:
        """May wait for the matching `recv`, so put exchanges in a `group` or `start` them."""
        buffer = Buffer(array, "array", written=False)
        self._run(_calls.transfer("send", buffer, self._rank("peer", peer), tag))

    def recv(self, out: Array, peer: int | None, *, tag: int = 0) -> Array:
        """Takes the peer's earliest send with this tag. The peer None is any other rank."""
        buffer = Buffer(out, "out", written=True)
        if peer is None and self.size == 1:
            raise ArgumentError("peer is None, but there is no other rank to receive from")
        source = ANY_SOURCE if peer is None else self._rank("peer", peer)
        self._run(_calls.transfer("recv", buffer, source, tag))
        return out

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        """Holds back the calls inside and runs them together at its end, unless it raises."""
        if self._block.calls is not None:
            yield
            return
        calls = self._block.calls = []
        try:
            yield
        finally:
            self._block.calls = None
        self._run(*_calls.with_sends_apart(calls))

    @contextlib.contextmanager
    def start(self) -> Iterator[Request]:
        """Like `group`, but its end only starts the calls. The request tells when they finish."""
        self._refuse_in_group("start")
        request = Request(self._copies)
        calls = self._block.calls = []
        try:
            yield request
        finally:
            self._block.calls = None
        request._start(self._engine, _calls.with_sends_apart(calls))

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

    def zeros(self, shape: int | Iterable[int], dtype: Any) -> Any:
        """A new array that this communicator's peers read where it lies, which saves large calls a
        copy. A torch.dtype gives a tensor, and any other type a NumPy array. Waits for no rank.
        """
        return _memory.zeros(shape, dtype, self._engine.allocate)

    def rank_info(self, rank: int) -> RankInfo:
        return self._engine.rank_info(self._rank("rank", rank))

    def rings(self) -> list[list[int]]:
        """The ranks of each channel's ring, in order."""
        return self._engine.rings()

    def check(self) -> None:
        """Raises the failure that the next call would raise. Does not block."""
        self._engine.check()

    def set_exec_timeout(self, seconds: float | None) -> None:
        """Replaces this rank's exec timeout. None brings back the first, which children inherit."""
        self._engine.set_exec_timeout(_arguments.timeout("seconds", seconds))

    def abort(self) -> None:
        """Fails the communicator here at once, and on the other ranks soon after."""
        self._engine.abort()

    def close(self) -> None:
        """Frees the communicator, and raises a failure that no call has reported yet.

        Unfinished requests get a second, and then the communicator is aborted. Those that only
        receive just fail.
        """
        try:
            self._engine.close()
        finally:
            self._copies.write_back()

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
        return _arguments.integer(name, rank, 0, self._engine.size - 1)

    def _counts(self, counts: Iterable[int] | None, name: str = "counts") -> list[int] | None:
        return None if counts is None else _arguments.counts(name, counts, self.size)

    def _refuse_in_group(self, name: str) -> None:
        if self._block.calls is not None:
            raise UsageError(f"{name} cannot be part of a group")

    def _reshape(
        self,
        kind: str,
        array: Any,
        out: Array | None,
        counts: list[int] | None,
        out_counts: list[int] | None,
        reduction: _calls.Reduction = _calls.NO_REDUCTION,
        root: int | None = None,
    ) -> Array:
        """Runs a collective whose result has a shape of its own."""
        make, send = self._collectives, Buffer(array, "array", written=False)
        if out is None:
            out = cast(Array, send.empty(make.result_shape(kind, send, out_counts)))
        recv = Buffer(out, "out", written=True)
        if counts is None or out_counts is None:
            self._run(make.even(kind, send, recv, reduction, root))
        else:
            self._run(make.uneven(kind, send, recv, counts, out_counts, reduction, root))
        return out

    def _run_rooted(
        self,
        kind: str,
        send: Buffer | None,
        recv: Buffer | None,
        counts: list[int] | None,
        root: int,
    ) -> None:
        if counts is None:
            self._run(self._collectives.even(kind, send, recv, root=root))
        else:
            self._run(self._collectives.uneven(kind, send, recv, counts, counts, root=root))

    def _run(self, *calls: Call) -> None:
        held = self._block.calls
        if held is not None:
            held.extend(calls)
        else:
            self._engine.run(calls)
            self._copies.write_back()
            write_back(calls)


def _buffer_pair(array: Any, out: Any) -> tuple[Buffer, Buffer]:
    send = Buffer(array, "array", written=out is None)
    return send, send if out is None else Buffer(out, "out", written=True)


def _buffer_pairs(arrays: Sequence[Any], out: Any) -> list[tuple[Buffer, Buffer]]:
    outs = [None] * len(arrays) if out is None else out
    if not isinstance(outs, list | tuple) or len(outs) != len(arrays):
        raise ArgumentError(f"out must be a list of {len(arrays)} arrays, one for each input")
    pairs = [_buffer_pair(array, each) for array, each in zip(arrays, outs, strict=True)]
    _calls.refuse_overlaps(pairs)
    return pairs
