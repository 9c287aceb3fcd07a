"""Matches the calls of threads that act as ranks, under one lock.

Nothing is buffered: a call ends only when all its parties have made it. So code that merely gets
away with a deadlock on some transport fails here.
"""

import collections
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from muster import _errors
from muster._engine import Call
from muster._requests import ANY_SOURCE
from muster.testing import _collectives
from muster.testing._store import ReferenceStore

_TRANSFERS = ("send", "recv")
_GRACE_SECONDS = 1  # For the unfinished calls of a rank that leaves, as in muster_comm_destroy.


class Job:
    """What the communicators of one init share."""

    def __init__(self, size: int, timeout: float) -> None:
        self.size = size
        self.timeout = timeout
        self.changed = threading.Condition()
        self.store = ReferenceStore()
        self._ended: set[int] = set()
        self._teams: list[Team] = []
        self._callbacks: collections.deque[Callable[[], object]] = collections.deque()

    def add(self, team: "Team") -> None:
        with self.changed:
            self._teams.append(team)

    def has_ended(self, rank: int) -> bool:
        return rank in self._ended

    def end(self, rank: int) -> None:
        with self.changed:
            for team in self._teams:
                if rank in team.members:
                    team.give_up(team.members.index(rank))
            self._ended.add(rank)
            self.changed.notify_all()

    def call_soon(self, callback: Callable[[], object]) -> None:
        """On a thread that is no rank's, without the lock."""
        with self.changed:
            self._callbacks.append(callback)
            if len(self._callbacks) == 1:
                threading.Thread(target=self._call_all, name="muster-notify", daemon=True).start()

    def _call_all(self) -> None:
        while True:
            self._callbacks[0]()
            with self.changed:
                self._callbacks.popleft()
                if not self._callbacks:
                    return


@dataclass(eq=False)
class Post:
    """One call of one rank."""

    call: Call
    argument: tuple[int | None, int] = (None, 0)  # The color and key of a split.
    done: bool = False
    source: int = ANY_SOURCE  # Whose send a receive took.
    team: "Team | None" = None  # What a split made.


@dataclass(eq=False)
class Batch:
    """The calls that one rank made as a group."""

    rank: int
    posts: Sequence[Post]
    finished: bool = False
    failure: _errors.Error | None = None
    callbacks: list[Callable[[], object]] = field(default_factory=list)


class Team:
    """All ranks' ends of one communicator. Use it with the job's lock held."""

    def __init__(self, job: Job, members: list[int], timeout: float | None = None) -> None:
        self.job = job
        self.timeout = timeout or job.timeout
        self.own_timeouts: dict[int, float] = {}  # Of the ranks that have replaced `timeout`.
        self.members = members  # As ranks of the job.
        self.closed: set[int] = set()
        self.failure: _errors.Error | None = None
        # Subgroups and shrinks, by their arguments and by how often those have been given.
        self.children: dict[tuple[Hashable, int], Team] = {}
        self._open: list[Batch] = []
        self._collectives: list[collections.deque[Post]] = [collections.deque() for _ in members]
        # What has found no partner yet, by the rank that receives, earliest first.
        self._sends: list[list[tuple[int, Post]]] = [[] for _ in members]
        self._receives: list[list[Post]] = [[] for _ in members]
        job.add(self)

    def start(self, batch: Batch) -> None:
        rank = batch.rank
        own = [post for post in batch.posts if _is_own(rank, post.call)]
        for send, recv in _pair_own_transfers(rank, own):
            self._transfer(rank, send, rank, recv)
        self._open.append(batch)
        for post in batch.posts:
            if self.failure is None and not post.done:
                self._post(rank, post)
        self._settle()

    def awaited(self, batch: Batch) -> set[int]:
        """The ranks that have yet to make the first unfinished collective, or a transfer."""
        ranks: set[int] = set()
        for post in batch.posts:
            if post.done:
                continue
            if post.call.kind not in _TRANSFERS:
                ranks.update(other for other, queue in enumerate(self._collectives) if not queue)
            elif post.call.peer is not None and post.call.peer != ANY_SOURCE:
                ranks.add(post.call.peer)
            else:
                others = set(range(len(self.members))) - {batch.rank}
                ranks |= {other for other in others if not self.gone(other)} or others
        return ranks

    def gone(self, rank: int) -> bool:
        return rank in self.closed or self.job.has_ended(self.members[rank])

    def give_up(self, rank: int) -> None:
        """Ends the unfinished calls of a rank that is about to leave."""
        if not self.job.changed.wait_for(lambda: self._only_receives(rank), _GRACE_SECONDS):
            self.fail(_errors.AbortedError, "aborted", [rank], "left with unfinished calls")
        self._receives[rank].clear()
        for batch in self._open:
            if batch.rank == rank:
                batch.failure = _errors.AbortedError(
                    "the communicator was destroyed before the request had finished"
                )
        self._settle()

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
        self._settle()

    def _only_receives(self, rank: int) -> bool:
        batches = [batch for batch in self._open if batch.rank == rank]
        return all(post.call.kind == "recv" for batch in batches for post in batch.posts)

    def _settle(self) -> None:
        """Finishes the batches that wait for nothing more."""
        for batch in self._open:
            if not all(post.done for post in batch.posts):
                batch.failure = batch.failure or self.failure
                if batch.failure is None:
                    continue
            batch.finished = True
            while batch.callbacks:
                self.job.call_soon(batch.callbacks.pop(0))
        self._open = [batch for batch in self._open if not batch.finished]
        self.job.changed.notify_all()

    def _post(self, rank: int, post: Post) -> None:
        if post.call.kind == "recv":
            self._post_receive(rank, post)
        elif post.call.kind == "send":
            self._post_send(rank, post)
        else:
            self._collectives[rank].append(post)
            if all(self._collectives):
                self._run_collective([queue.popleft() for queue in self._collectives])

    def _post_send(self, source: int, send: Post) -> None:
        target = send.call.peer
        assert target is not None
        for recv in self._receives[target]:
            if _takes(recv.call, source, send.call):
                self._receives[target].remove(recv)
                self._transfer(source, send, target, recv)
                return
        self._sends[target].append((source, send))

    def _post_receive(self, target: int, recv: Post) -> None:
        for source, send in self._sends[target]:
            if _takes(recv.call, source, send.call):
                self._sends[target].remove((source, send))
                self._transfer(source, send, target, recv)
                return
        self._receives[target].append(recv)

    def _transfer(self, source: int, send: Post, target: int, recv: Post) -> None:
        if not _agree(send.call, recv.call):
            self._mismatch({source, target}, f"{_describe(send.call)} met {_describe(recv.call)}")
            return
        _collectives.transfer(send.call, recv.call)
        recv.source = source
        send.done = recv.done = True

    def _run_collective(self, posts: list[Post]) -> None:
        calls = [post.call for post in posts]
        described = [_describe(call) for call in calls]
        tally = collections.Counter(described).most_common()
        if len(tally) > 1:
            usual = tally[0][0] if tally[0][1] > tally[1][1] else None
            odd = [rank for rank, text in enumerate(described) if text != usual]
            self._mismatch(odd, "; ".join(f"{count} called {text}" for text, count in tally))
            return
        if miscounted := _collectives.miscounted(calls):
            source, target, sent, expected = miscounted
            detail = f"rank {source} sends {sent} elements, but rank {target} expects {expected}"
            self._mismatch({source, target}, f"{described[0]}: {detail}")
            return
        if calls[0].kind == "split":
            self._split(posts)
        _collectives.execute(calls)
        for post in posts:
            post.done = True

    def _split(self, posts: list[Post]) -> None:
        for color in {post.argument[0] for post in posts} - {None}:
            ranks = [rank for rank, post in enumerate(posts) if post.argument[0] == color]
            ranks.sort(key=lambda rank: posts[rank].argument[1])
            team = Team(self.job, [self.members[rank] for rank in ranks], self.timeout)
            for rank in ranks:
                posts[rank].team = team

    def _mismatch(self, ranks: Iterable[int], detail: str) -> None:
        self.fail(_errors.MismatchError, "collective_mismatch", ranks, detail)


def _takes(recv: Call, source: int, send: Call) -> bool:
    return recv.peer in (source, ANY_SOURCE) and recv.tag == send.tag


def _agree(send: Call, recv: Call) -> bool:
    return (send.elements, send.dtype) == (recv.elements, recv.dtype)


def _is_own(rank: int, call: Call) -> bool:
    return call.kind in _TRANSFERS and call.peer == rank


def _pair_own_transfers(rank: int, posts: list[Post]) -> list[tuple[Post, Post]]:
    by_tag = sorted(posts, key=lambda post: post.call.tag)
    sends = [post for post in by_tag if post.call.kind == "send"]
    receives = [post for post in by_tag if post.call.kind == "recv"]
    if [post.call.tag for post in sends] != [post.call.tag for post in receives]:
        raise _errors.UsageError(
            f"a send to oneself needs its receive in the same group, but rank {rank} has "
            f"{len(sends)} sends to itself and {len(receives)} receives, or their tags differ"
        )
    pairs = list(zip(sends, receives, strict=True))
    for send, recv in pairs:
        if not _agree(send.call, recv.call):
            raise _errors.UsageError(
                f"a send to oneself, {_describe(send.call)}, "
                f"does not match its {_describe(recv.call)}"
            )
    return pairs


def _describe(call: Call) -> str:
    """What all ranks must have in common, if it is a collective."""
    count = call.elements
    if call.kind in ("all_gather_v", "reduce_scatter_v"):
        count = sum(call.send_counts or call.recv_counts or ())
    elif call.kind.endswith("_v"):
        count = None
    fields = {
        "count": count,
        "dtype": call.dtype,
        "op": call.op,
        "rank": call.peer,
        "tag": call.tag or None,
    }
    arguments = (f"{name}={value}" for name, value in fields.items() if value is not None)
    return f"{call.kind}({', '.join(arguments)})"


def _ranges(ranks: list[int]) -> str:
    grouped = itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    runs = [[rank for _, rank in run] for _, run in grouped]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
