"""Checks of what ctypes would silently wrap around or cut short."""

import contextlib
import math
import numbers
import operator
from collections.abc import Iterable

from muster._errors import ArgumentError


def integer(name: str, value: int, low: int = -(2**31), high: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise ArgumentError(f"{name} must be from {low} to {high}, not {number}")
    return number


def real(name: str, value: float) -> float:
    with contextlib.suppress(OverflowError):
        if isinstance(value, numbers.Real) and math.isfinite(value):
            return float(value)
    raise ArgumentError(f"{name} must be a finite real number, not {value!r}")


def counts(name: str, values: Iterable[int], size: int) -> list[int]:
    if not isinstance(values, Iterable):
        raise ArgumentError(f"{name} must be a list with a count for each rank, not {values!r}")
    checked = [integer(f"each of {name}", value, 0, 2**63 - 1) for value in values]
    if len(checked) != size:
        raise ArgumentError(
            f"{name} must have {size} counts, one for each rank, not {len(checked)}"
        )
    return checked


def text(name: str, value: str) -> bytes:
    if not isinstance(value, str) or "\0" in value:
        raise ArgumentError(f"{name} must be a string without NUL")
    return value.encode()


def data(name: str, value: bytes) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise ArgumentError(f"{name} must be bytes, not {type(value).__name__}")
    return bytes(value)


def milliseconds(name: str, seconds: float) -> int:
    if not isinstance(seconds, int | float) or not 0 <= seconds <= 1e9:
        raise ArgumentError(f"{name} must be a number of seconds from 0 to 1e9, not {seconds!r}")
    return math.ceil(seconds * 1000)


def timeout(name: str, seconds: float | None) -> int:
    """In milliseconds, for muster_options, where 0 means unset."""
    if seconds == 0:
        raise ArgumentError(f"{name} must be more than 0")
    return 0 if seconds is None else milliseconds(name, seconds)
