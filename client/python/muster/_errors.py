"""One exception for each `muster_status`."""

from typing import Any


class Error(RuntimeError):
    """A failed call. `report` is what `muster why --json` prints, or None for a caller's error."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report


class ArgumentError(Error, ValueError):
    """An argument or a setting is wrong."""


class UsageError(Error):
    """The call is not allowed here."""


class LocalError(Error):
    """This process or its host failed."""


class DeadlineError(Error):
    """A wait ran out."""


class PeerFailedError(Error):
    """Another rank failed."""


class MismatchError(Error):
    """Ranks disagree, in who they are, their settings or their calls."""


class AbortedError(Error):
    """A rank or an operator aborted the communicator."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: UsageError,
    3: LocalError,
    4: DeadlineError,
    5: PeerFailedError,
    6: MismatchError,
    7: AbortedError,
}
