"""Muster's errors, made instances of PyTorch's exception classes as well."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from muster._errors import DeadlineError, Error


def of_backend(error: Error, note: str = "") -> Error:
    """`note` is added to the message of a failure of the job."""
    if isinstance(error, dist.DistError):
        return error
    message = str(error)
    if error.report:
        # Programs tell Gloo's timeouts from its other errors by this word.
        message += (
            f"\nThe group's timeout has passed.{note}" if isinstance(error, DeadlineError) else note
        )
    return _mixed(type(error), (dist.DistBackendError,), message, error.report)


@contextlib.contextmanager
def raised_by_backend() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise of_backend(error) from None


@contextlib.contextmanager
def raised_by_store() -> Iterator[None]:
    """A TCPStore raises DistStoreError for a timeout, and DistNetworkError for a lost server."""
    try:
        yield
    except Error as error:
        theirs = (dist.DistStoreError, *([dist.DistNetworkError] if error.report else []))
        raise _mixed(type(error), theirs, str(error), error.report) from None


def _mixed(ours: type, theirs: tuple[type, ...], message: str, report: Any) -> Error:
    return _mixed_class(ours, theirs)(message, report)


@functools.cache
def _mixed_class(ours: type, theirs: tuple[type, ...]) -> type[Error]:
    def reduce(self: Error) -> tuple[Any, ...]:
        # Checkpoints pickle the errors of their ranks, and this class has no name to be found by.
        return _mixed, (ours, theirs, str(self), self.report)

    return type(ours.__name__, (ours, *theirs), {"__module__": "muster", "__reduce__": reduce})
