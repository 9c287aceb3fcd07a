"""The engine and the requests of the reference implementation."""

import collections
import math
import time
from collections.abc import Callable, Hashable, Sequence

from muster import _errors
from muster._engine import Call, RankInfo
from muster.testing._matching import Batch, Post, Team


class ReferenceRequest:
    def __init__(self, team: Team, batch: Batch) -> None:
        self._team = team
        self._batch = batch

    def wait(self, timeout_ms: int | None = None) -> bool:
        deadline = math.inf if timeout_ms is None else time.monotonic() + timeout_ms / 1000
        with self._team.job.changed:
            while not self._batch.finished:
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                self._wait_for_change(left)
        _raise(self._batch.failure)
        return True

    def source(self, index: int) -> int:
        return self._batch.posts[index].source

    def notify(self, callback: Callable[[], object]) -> None:
        with self._team.job.changed:
            if self._batch.finished:
                self._team.job.call_soon(callback)
            else:
                self._batch.callbacks.append(callback)

    def _wait_for_change(self, seconds: float) -> None:
        team = self._team
        awaited = team.awaited(self._batch)
        timeout = team.own_timeouts.get(self._batch.rank, team.timeout)
        if gone := [rank for rank in awaited if team.gone(rank)]:
            detail = "left without making this call"
            team.fail(_errors.MismatchError, "collective_mismatch", gone, detail)
        elif not team.job.changed.wait(min(seconds, timeout)) and seconds >= timeout:
            detail = f"no matching call within {timeout} s"
            team.fail(_errors.DeadlineError, "straggler", awaited, detail)


class ReferenceEngine:
    def __init__(self, team: Team, rank: int) -> None:
        self._team = team
        self._changed = team.job.changed
        self._children: collections.Counter[Hashable] = collections.Counter()
        self.rank = rank
        self.size = len(team.members)
        self.store = team.job.store

    def run(self, calls: Sequence[Call]) -> None:
        self.start(calls).wait()

    def start(self, calls: Sequence[Call]) -> ReferenceRequest:
        if any(call.gpu is not None for call in calls):
            raise _errors.ArgumentError("muster.testing has no GPU; pass CPU tensors")
        return self._start([Post(call) for call in calls])

    def split(self, color: int | None, key: int) -> "ReferenceEngine | None":
        post = Post(Call("split"), (color, key))
        self._start([post]).wait()
        return None if post.team is None else self._join(post.team)

    def subgroup(self, ranks: Sequence[int], name: bytes, timeout_ms: int) -> "ReferenceEngine":
        return self._form(("subgroup", name, *ranks), ranks, timeout_ms / 1000)

    def shrink(self, excluded: Sequence[int]) -> "ReferenceEngine":
        survivors = [rank for rank in range(self.size) if rank not in excluded]
        return self._form(("shrink", *excluded), survivors)

    def allocate(self, size: int) -> bytearray:
        self.check()
        return bytearray(size)

    def rank_info(self, rank: int) -> RankInfo:
        self._require_open()
        transport = "self" if rank == self.rank else "shm"
        return RankInfo("localhost", "127.0.0.1", transport, 0, 0, rank, self.size)

    def rings(self) -> list[list[int]]:
        self._require_open()
        return [list(range(self.size))]

    def check(self) -> None:
        self._require_open()
        _raise(self._team.failure)

    def set_exec_timeout(self, timeout_ms: int) -> None:
        with self._changed:
            self._require_open()
            self._team.own_timeouts[self.rank] = timeout_ms / 1000 or self._team.timeout
            self._changed.notify_all()

    def abort(self) -> None:
        with self._changed:
            if self.rank not in self._team.closed:
                self._team.fail(_errors.AbortedError, "aborted", [self.rank], "abort was called")

    def close(self) -> None:
        with self._changed:
            self._team.give_up(self.rank)
            self._team.closed.add(self.rank)
            self._changed.notify_all()

    def _form(self, key: Hashable, ranks: Sequence[int], timeout: float = 0) -> "ReferenceEngine":
        """Meets the other `ranks`, which give the same key, without a call on this communicator."""
        team = self._team
        with self._changed:
            self._require_open()
            self._children[key] += 1
            child = Team(team.job, [team.members[rank] for rank in ranks], timeout or team.timeout)
            child = team.children.setdefault((key, self._children[key]), child)
        engine = self._join(child)
        engine.run([Call("barrier")])
        return engine

    def _join(self, team: Team) -> "ReferenceEngine":
        return ReferenceEngine(team, team.members.index(self._team.members[self.rank]))

    def _require_open(self) -> None:
        if self.rank in self._team.closed:
            raise _errors.UsageError("the communicator is closed")

    def _start(self, posts: list[Post]) -> ReferenceRequest:
        batch = Batch(self.rank, posts)
        with self._changed:
            self.check()
            self._team.start(batch)
        return ReferenceRequest(self._team, batch)


def _raise(failure: _errors.Error | None) -> None:
    """A copy, since threads must not share a traceback."""
    if failure is not None:
        raise type(failure)(str(failure), failure.report)
