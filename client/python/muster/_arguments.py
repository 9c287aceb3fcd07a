"""Checks of what ctypes would silently wrap around or cut short."""

import math
import operator

from muster._errors import ArgumentError


def integer(name: str, value: int, low: int = -(2**31), high: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise ArgumentError(f"{name} must be from {low} to {high}, not {number}")
    return number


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
