"""What a communicator needs of libmuster, or of the reference that stands in for it in tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from muster._buffers import Buffer

Op = Literal["sum", "prod", "max", "min", "avg", "band", "bor", "bxor"]

# The values of muster_op and muster_dtype.
OPS = {
    "sum": 0,
    "prod": 1,
    "max": 2,
    "min": 3,
    "avg": 4,
    "band": 5,
    "bor": 6,
    "bxor": 7,
    "premul_sum": 8,
}
DTYPES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
    "int16": 10,
    "uint16": 11,
}


class Call(NamedTuple):
    """A muster_call, which keeps its buffers alive. What its kind or this rank lacks is None."""

    kind: str
    send: Buffer | None = None
    recv: Buffer | None = None
    elements: int | None = None
    dtype: str | None = None
    op: str | None = None
    peer: int | None = None  # Or the root.
    factor: float | None = None
    tag: int = 0
    send_counts: tuple[int, ...] | None = None
    recv_counts: tuple[int, ...] | None = None

    @property
    def gpu(self) -> Any:
        """The torch.device of the buffers, unless they are in host memory."""
        buffer = self.send or self.recv
        return buffer and buffer.gpu


@dataclass(frozen=True)
class RankInfo:
    """One row of the cluster table."""

    host: str
    address: str
    transport: str  # Between the caller and that rank.
    port: int
    host_index: int
    local_rank: int
    local_size: int


class Store(Protocol):
    """A bounded key-value store, private to the ranks of one init. Any thread may use it."""

    def set(self, key: str, value: bytes) -> None: ...

    def append(self, key: str, value: bytes) -> None: ...

    def get(self, key: str, timeout: float) -> bytes:
        """Waits for the key. A DeadlineError leaves the communicator usable."""

    def add(self, key: str, amount: int) -> int:
        """Adds to a number kept as decimal text, 0 if unset, and returns the sum."""

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes | None:
        """Sets the key if it holds `expected`, unset counting as empty; returns what it holds."""

    def delete(self, key: str) -> bool:
        """Returns whether the key was set."""

    def count(self) -> int: ...

    def list(self) -> list[str]:
        """Every key, sorted."""


class EngineRequest(Protocol):
    """Calls that an engine has started. They go on if this is dropped."""

    def wait(self, timeout_ms: int | None = None) -> bool:
        """Returns whether they have finished, or raises their failure."""

    def source(self, index: int) -> int:
        """The sender for call number `index`, a receive that has succeeded."""

    def notify(self, callback: Callable[[], object]) -> None:
        """Has `callback` called when they have finished, on a thread that moves no data."""


class Engine(Protocol):
    """One rank's end of a communicator. Its arguments have been checked."""

    rank: int
    size: int

    @property
    def store(self) -> Store: ...

    def run(self, calls: Sequence[Call]) -> None:
        """Runs the calls as one group."""

    def start(self, calls: Sequence[Call]) -> EngineRequest:
        """As `run`, without waiting. There is at least one call."""

    def split(self, color: int | None, key: int) -> "Engine | None": ...

    def subgroup(self, ranks: Sequence[int], name: bytes, timeout_ms: int) -> "Engine":
        """A timeout of 0 stands for the parent's."""

    def shrink(self, excluded: Sequence[int]) -> "Engine": ...

    def allocate(self, size: int) -> Any:
        """Zeroed, registered memory of that many bytes, with the buffer protocol."""

    def rank_info(self, rank: int) -> RankInfo: ...

    def rings(self) -> list[list[int]]: ...

    def check(self) -> None: ...

    def set_exec_timeout(self, timeout_ms: int) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...
