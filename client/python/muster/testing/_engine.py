"""Matches the calls of threads that act as ranks, under one lock.

Nothing is buffered: a call ends only when all its parties have made it. So code that merely gets
away with a deadlock on some transport fails here.
"""

import collections
import itertools
import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from muster import _errors
from muster._engine import Call, RankInfo
from muster.testing import _collectives
from muster.testing._store import ReferenceStore


class Job:
    """What the communicators of one init share."""

    def __init__(self, size: int, timeout: float) -> None:
        self.size = size
        self.timeout = timeout
        self.changed = threading.Condition()
        self.ended: set[int] = set()
        self.store = ReferenceStore()

    def end(self, rank: int) -> None:
        with self.changed:
            self.ended.add(rank)
            self.changed.notify_all()


@dataclass
class _Post:
    call: Call
    argument: tuple[int | None, int] = (None, 0)  # The color and key of a split.
    done: bool = False
    team: "Team | None" = None  # What a split or a shrink made.


class Team:
    """All ranks' ends of one communicator. Use it with the job's lock held."""

    def __init__(self, job: Job, members: list[int], timeout: float | None = None) -> None:
        self.job = job
        self.timeout = timeout or job.timeout
        self.members = members  # As ranks of the job.
        self.closed: set[int] = set()
        self.failure: _errors.Error | None = None
        # Subgroups and shrinks, by their arguments and by how often those have been given.
        self.children: dict[tuple[Hashable, int], Team] = {}
        self._collectives: list[collections.deque[_Post]] = [collections.deque() for _ in members]
        self._transfers: dict[tuple[str, int, int], collections.deque[_Post]]
        self._transfers = collections.defaultdict(collections.deque)

    def post(self, rank: int, post: _Post) -> None:
        kind, peer = post.call.kind, post.call.peer
        if peer is not None and kind in ("send", "recv"):
            ends = (rank, peer) if kind == "send" else (peer, rank)
            self._transfers[(kind, *ends)].append(post)
            self._match_transfer(*ends)
        else:
            self._collectives[rank].append(post)
            self._match_collective()
        self.job.changed.notify_all()

    def awaited(self, rank: int, posts: Iterable[_Post]) -> set[int]:
        """The ranks that have yet to make the first unfinished call, or a transfer."""
        ranks: set[int] = set()
        for post in posts:
            if not post.done and post.call.kind in ("send", "recv"):
                ranks.add(rank if post.call.peer is None else post.call.peer)
            elif not post.done:
                ranks.update(other for other, queue in enumerate(self._collectives) if not queue)
        return ranks

    def gone(self, rank: int) -> bool:
        return rank in self.closed or self.members[rank] in self.job.ended

    def fail(
        self, kind: type[_errors.Error], cause: str, ranks: Iterable[int], detail: str
    ) -> None:
        if self.failure is not None:
            return
        suspects = _ranges(sorted(self.members[rank] for rank in ranks))
        finding = {"cause": cause, "ranks": suspects, "hosts": [], "confidence": "observed"}
        report = {
            "job": "muster.testing",
            "attempt": 1,
            "state": "failed",
            "world_size": self.job.size,
            "joined": self.job.size,
            "findings": [finding | {"detail": detail, "next": ""}],
        }
        self.failure = kind(f"{cause}: ranks {suspects}: {detail}", report)
        self.job.changed.notify_all()

    def _match_transfer(self, source: int, target: int) -> None:
        sends = self._transfers["send", source, target]
        receives = self._transfers["recv", source, target]
        if self.failure or not (sends and receives):
            return
        send, recv = sends.popleft(), receives.popleft()
        if (send.call.elements, send.call.dtype) != (recv.call.elements, recv.call.dtype):
            detail = f"{_describe(send.call)} met {_describe(recv.call)}"
            self.fail(_errors.MismatchError, "collective_mismatch", {source, target}, detail)
            return
        _collectives.transfer(send.call, recv.call)
        send.done = recv.done = True

    def _match_collective(self) -> None:
        if self.failure or not all(self._collectives):
            return
        posts = [queue.popleft() for queue in self._collectives]
        described = [_describe(post.call) for post in posts]
        tally = collections.Counter(described).most_common()
        if len(tally) > 1:
            usual = tally[0][0] if tally[0][1] > tally[1][1] else None
            odd = [rank for rank, text in enumerate(described) if text != usual]
            detail = "; ".join(f"{count} called {text}" for text, count in tally)
            self.fail(_errors.MismatchError, "collective_mismatch", odd, detail)
            return
        if posts[0].call.kind == "split":
            self._split(posts)
        _collectives.execute([post.call for post in posts])
        for post in posts:
            post.done = True

    def _split(self, posts: list[_Post]) -> None:
        for color in {post.argument[0] for post in posts} - {None}:
            ranks = [rank for rank, post in enumerate(posts) if post.argument[0] == color]
            ranks.sort(key=lambda rank: posts[rank].argument[1])
            team = Team(self.job, [self.members[rank] for rank in ranks], self.timeout)
            for rank in ranks:
                posts[rank].team = team


class ReferenceEngine:
    def __init__(self, team: Team, rank: int) -> None:
        self._team = team
        self._changed = team.job.changed
        self._children: collections.Counter[Hashable] = collections.Counter()
        self.rank = rank
        self.size = len(team.members)
        self.store = team.job.store

    def run(self, calls: Sequence[Call]) -> None:
        self._complete([_Post(call) for call in calls])

    def split(self, color: int | None, key: int) -> "ReferenceEngine | None":
        post = _Post(Call("split"), (color, key))
        self._complete([post])
        return None if post.team is None else self._join(post.team)

    def subgroup(self, ranks: Sequence[int], name: bytes, timeout_ms: int) -> "ReferenceEngine":
        return self._form(("subgroup", name, *ranks), ranks, timeout_ms / 1000)

    def shrink(self, excluded: Sequence[int]) -> "ReferenceEngine":
        survivors = [rank for rank in range(self.size) if rank not in excluded]
        return self._form(("shrink", *excluded), survivors)

    def rank_info(self, rank: int) -> RankInfo:
        self._require_open()
        transport = "self" if rank == self.rank else "shm"
        return RankInfo("localhost", "127.0.0.1", transport, 0, 0, rank, self.size)

    def rings(self) -> list[list[int]]:
        self._require_open()
        return [list(range(self.size))]

    def check(self) -> None:
        self._require_open()
        if (failure := self._team.failure) is not None:
            raise type(failure)(str(failure), failure.report)

    def abort(self) -> None:
        with self._changed:
            if self.rank not in self._team.closed:
                self._team.fail(_errors.AbortedError, "aborted", [self.rank], "abort was called")

    def close(self) -> None:
        with self._changed:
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

    def _complete(self, posts: list[_Post]) -> None:
        team = self._team
        with self._changed:
            self.check()
            for post in posts:
                team.post(self.rank, post)
            while awaited := team.awaited(self.rank, posts):
                if gone := [rank for rank in awaited if team.gone(rank)]:
                    detail = "left without making this call"
                    team.fail(_errors.MismatchError, "collective_mismatch", gone, detail)
                self.check()
                if not self._changed.wait(team.timeout):
                    detail = f"no matching call within {team.timeout} s"
                    team.fail(_errors.DeadlineError, "straggler", awaited, detail)
            if not all(post.done for post in posts):
                self.check()


def _describe(call: Call) -> str:
    fields = {"count": call.elements, "dtype": call.dtype, "op": call.op, "rank": call.peer}
    arguments = (f"{name}={value}" for name, value in fields.items() if value is not None)
    return f"{call.kind}({', '.join(arguments)})"


def _ranges(ranks: list[int]) -> str:
    grouped = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in run] for _, run in grouped]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
