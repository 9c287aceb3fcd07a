"""Runs a process group's calls in order, in the background."""

import collections
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

import muster


class Work(dist.Work):
    """The outcome of one call."""

    def __init__(self, tensors: list[torch.Tensor], lane: "Lane", source: int = -1) -> None:
        super().__init__()
        self._tensors = tensors
        self._lane = lane
        self._source = source
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._lock = threading.Lock()
        self._trigger: torch.futures.Future | None = None

    def finish(self, error: BaseException | None) -> None:
        with self._lock:
            self._error = error
            self._done.set()
            trigger, self._trigger = self._trigger, None
        if trigger is not None:
            trigger.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        start_transfers()
        try:
            # Without a timeout the call's own, the exec timeout, ends the wait.
            done = self._done.wait(timeout.total_seconds() if timeout else None)
        except KeyboardInterrupt:
            self._lane.communicator.abort()
            raise
        if not done:
            raise muster.DeadlineError(f"the call is still running after {timeout}")
        self.result()
        return True

    def get_future(self) -> torch.futures.Future:
        start_transfers()
        # Only an exception in a callback becomes an error that C++ code, such as DDP's, can see.
        with self._lock:
            trigger = self._trigger or torch.futures.Future()
            pending = not self._done.is_set()
            if pending:
                self._trigger = trigger
        if not pending:
            trigger.set_result(None)
        return trigger.then(lambda _: self.result())

    def result(self) -> list[torch.Tensor]:
        if self._error is not None:
            raise self._error
        return self._tensors

    def is_completed(self) -> bool:
        start_transfers()
        return self._done.is_set()

    def is_success(self) -> bool:
        return self._done.is_set() and self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def _source_rank(self) -> int:
        return self._source

    source_rank = _source_rank


class Lane:
    """A communicator, and a thread that makes the calls which nobody waits for yet."""

    def __init__(self, communicator: muster.Communicator, note: str) -> None:
        self.communicator = communicator
        self._note = note
        self._changed = threading.Condition()
        self._queue: collections.deque[tuple[Callable[[], object], list[Work]]]
        self._queue = collections.deque()
        self._running: threading.Thread | None = None
        self._closed = False
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._running or self._queue)

    def submit(self, task: Callable[[], object], works: list[Work], *, blocking: bool) -> None:
        """Runs `task` after those before it; on this thread if the caller would only wait."""
        with self._changed:
            if self._closed:
                raise muster.UsageError("the process group has been destroyed")
            if self.busy or not blocking:
                self._queue.append((task, works))
                if self._thread is None:
                    self._thread = threading.Thread(target=self._serve, name="muster", daemon=True)
                    self._thread.start()
                self._changed.notify()
                return
            self._running = threading.current_thread()
        self._run(task, works)

    def finish(self) -> None:
        """Runs what is queued, and takes no more."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        # A signal's handler may be here in the middle of its thread's task.
        if self._thread is not None and self._running is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self._running and (self._queue or self._closed))
                if not self._queue:
                    return
                self._running = self._thread
                task, works = self._queue.popleft()
            self._run(task, works)
            del task, works  # They hold tensors.

    def _run(self, task: Callable[[], object], works: list[Work]) -> None:
        failure: Exception | None = None
        try:
            with torch.inference_mode():
                task()
        except Exception as error:
            if isinstance(error, muster.Error) and error.report is not None:
                error.args = (f"{error}{self._note}",)
            failure = error
            if self._running is self._thread:
                # Its caller has moved on, and the peers would take the next call for this one.
                self.communicator.abort()
        finally:
            with self._changed:
                self._running = None
                if self._queue or self._closed:
                    self._changed.notify()
        for work in works:
            work.finish(failure)


class Transfers:
    """Collects isend and irecv until the next wait or collective, and runs them as one group.

    One by one, two ranks that both send first would wait for each other.
    """

    def __init__(self, lane: Lane, global_ranks: Sequence[int]) -> None:
        self.lane = lane
        self._global_ranks = global_ranks
        self._held: list[tuple[bool, torch.Tensor, int, int, Work]] = []

    def add(self, sending: bool, tensor: torch.Tensor, peer: int, tag: int) -> Work:
        work = Work([tensor], self.lane, source=-1 if sending else peer)
        with _waiting_lock:
            self._held.append((sending, tensor, peer, tag, work))
            _waiting.add(self)
        return work

    def start(self) -> None:
        held, self._held = self._held, []
        self.lane.submit(lambda: self._exchange(held), [each[-1] for each in held], blocking=False)

    def _exchange(self, held: list[tuple[bool, torch.Tensor, int, int, Work]]) -> None:
        communicator = self.lane.communicator
        tags = torch.tensor([[tag] for _, _, _, tag, _ in held], device="cpu")
        with communicator.group():
            for (sending, tensor, peer, _, _), tag in zip(held, tags, strict=True):
                transfer = communicator.send if sending else communicator.recv
                transfer(tag, peer)
                transfer(tensor, peer)
        for (_, _, peer, expected, _), seen in zip(held, tags.flatten().tolist(), strict=True):
            if seen != expected:
                raise muster.MismatchError(
                    f"rank {self._global_ranks[peer]} sent tag {seen} where tag {expected} was "
                    "expected; the muster backend matches transfers in order"
                )


_waiting: set[Transfers] = set()
_waiting_lock = threading.Lock()


def start_transfers() -> None:
    """Starts those of every group, since the caller may be about to wait for their effects."""
    if _waiting:
        with _waiting_lock:
            while _waiting:
                _waiting.pop().start()
