"""`torchrun --rdzv-backend=muster`: each torchrun is a node of an elastic job."""

import contextlib
import functools
import logging
import os
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist
from torch.distributed.elastic import rendezvous
from torch.distributed.elastic.agent.server.api import RunResult, SimpleElasticAgent, WorkerState
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent

from muster._errors import ArgumentError, DeadlineError, Error
from muster._job import Job
from muster.torch._round_store import RoundOverError, RoundStore, run_until

_log = logging.getLogger(__name__)

# The keys of --rdzv-conf that c10d has too, and the settings that they become.
_SETTINGS = {"join_timeout": "MUSTER_CONNECT_TIMEOUT", "last_call_timeout": "MUSTER_LAST_CALL"}
_ADDED_BY_TORCHRUN = {"timeout"}
# The workers wait in this store for each other, with a timeout of their own.
_STORE_TIMEOUT = timedelta(minutes=5)
# In the round's store: how many nodes' workers have succeeded.
_SUCCEEDED = "muster/succeeded"


class Handler(rendezvous.RendezvousHandler):
    def __init__(self, parameters: Any) -> None:
        self._parameters = parameters
        self._job: Job | None = None
        self._closed = False
        self._store: RoundStore | None = None
        self._seats = 0
        self._success: RunResult | None = None  # That of this node's workers in its latest round.
        for key, value in parameters.config.items():
            if key in _SETTINGS:
                os.environ[_SETTINGS[key]] = str(value)
            elif key not in _ADDED_BY_TORCHRUN:
                _log.warning("--rdzv-backend=muster has no use for %s in --rdzv-conf", key)
        _survive_a_death_before_ranks_are_assigned()
        _succeed_only_with_all_nodes()

    def get_backend(self) -> str:
        return "muster"

    def get_run_id(self) -> str:
        return str(self._parameters.run_id)

    @property
    def use_agent_store(self) -> bool:
        return True

    def next_rendezvous(self) -> Any:
        self._store = None
        try:
            job = self._job = self._job or self._open()
            # On another thread, so that torchrun's handlers of signals can run on this one.
            round_ = run_until(job._next_round, lambda: None)
        except Error as error:
            raise _as_pytorchs(error) from None
        if round_.number == 0:
            _go_home(is_spare=round_.seat < 0, has_succeeded=self._success is not None)
        self._seats, self._success = round_.seats, None
        os.environ.setdefault("MUSTER_OBSERVE", "1")
        os.environ.update(MUSTER_JOB=round_.job.decode(), MUSTER_ATTEMPT=str(round_.number))
        # The list has the spares too, so it would put the workers on the wrong hosts.
        os.environ.pop("MUSTER_HOSTS", None)
        address, port = round_.address.decode(), round_.port
        serves = (
            {"is_master": True, "master_listen_fd": round_.listener} if round_.seat == 0 else {}
        )
        connect = functools.partial(
            dist.TCPStore, address, port, timeout=_STORE_TIMEOUT, wait_for_workers=False, **serves
        )
        self._store = RoundStore(connect, self._round_end)
        where = rendezvous.RendezvousStoreInfo(address, port)
        return rendezvous.RendezvousInfo(self._store, round_.seat, round_.seats, where)

    def num_nodes_waiting(self) -> int:
        """Any positive number restarts the workers, and spends none of `--max-restarts`."""
        try:
            newcomers = 0 if self._job is None else self._job.waiting()
            # The workers that still run may be writing the final checkpoint.
            return 0 if newcomers and self._count_successes() else newcomers
        except RuntimeError as error:  # The job's, or the store's.
            _log.warning("%s", error)
            return 1

    def monitor(self, look: Callable[[], RunResult]) -> RunResult:
        """The result of `look`, except that workers succeed only once all nodes' have."""
        is_news = self._success is None
        result = self._success or look()
        if result.state != WorkerState.SUCCEEDED:
            return result
        self._success = result
        with contextlib.suppress(RoundOverError):  # `num_nodes_waiting` tells of that.
            if self._count_successes(int(is_news)) == self._seats:
                return result
        return RunResult(state=WorkerState.HEALTHY)

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        self._close(finished=True)

    def shutdown(self) -> bool:
        # torchrun calls this from a `finally`, and only the exception tells how its workers ended.
        self._close(finished=sys.exc_info()[0] is None)
        return True

    def _open(self) -> Job:
        parameters = self._parameters
        named = parameters.run_id != "none" and not os.environ.get("MUSTER_JOB")
        endpoints = parameters.endpoint.strip() or "localhost"
        if endpoints.endswith(":0") and parameters.max_nodes == 1:
            endpoints = f"{endpoints.removesuffix(':0')}:{_free_port()}"
        name = parameters.run_id if named else None
        return Job(parameters.min_nodes, parameters.max_nodes, endpoints, job=name)

    def _count_successes(self, more: int = 0) -> int:
        return 0 if self._store is None else int(self._store.add(_SUCCEEDED, more))

    def _round_end(self) -> str | None:
        try:
            if self._job is not None:
                self._job.waiting()
        except Error as error:
            return str(error)
        return None

    def _close(self, *, finished: bool) -> None:
        self._closed = True
        if self._job is not None:
            self._job.close(finished=finished)


def _go_home(*, is_spare: bool, has_succeeded: bool) -> NoReturn:
    if has_succeeded:
        raise SystemExit(0)
    if not is_spare:
        raise rendezvous.RendezvousClosedError(
            "the job has finished on another node, so this one's workers cannot start again"
        )
    _log.warning("the job has finished, and did not need this spare")
    # torchrun's own exception for this case ends in an AttributeError.
    raise SystemExit(0)


def _as_pytorchs(error: Error) -> Exception:
    if isinstance(error, ArgumentError):
        return ValueError(str(error))
    if isinstance(error, DeadlineError):
        return rendezvous.RendezvousTimeoutError(str(error))
    return rendezvous.RendezvousError(str(error))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@functools.cache
def _survive_a_death_before_ranks_are_assigned() -> None:
    """torchrun would exit on any error of the store in which its nodes compare their sizes."""
    meet: Callable[..., None] = SimpleElasticAgent._rendezvous

    @functools.wraps(meet)
    def meet_until_assigned(*args: Any) -> None:
        while True:  # The job's rounds are limited.
            try:
                return meet(*args)
            except RoundOverError as error:
                _log.warning("%s", error)

    SimpleElasticAgent._rendezvous = meet_until_assigned


@functools.cache
def _succeed_only_with_all_nodes() -> None:
    """A torchrun whose workers have succeeded would end the job, whatever became of the others."""
    look: Callable[[Any, Any], RunResult] = LocalElasticAgent._monitor_workers

    @functools.wraps(look)
    def look_at_all(agent: Any, group: Any) -> RunResult:
        handler, own = group.spec.rdzv_handler, functools.partial(look, agent, group)
        return handler.monitor(own) if isinstance(handler, Handler) else own()

    LocalElasticAgent._monitor_workers = look_at_all
