"""The store of the reference implementation."""

import threading

from muster import _arguments
from muster._errors import ArgumentError, DeadlineError


class ReferenceStore:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: bytes) -> None:
        _arguments.text("key", key)
        with self._changed:
            self._values[key] = _arguments.data("value", value)
            self._changed.notify_all()

    def append(self, key: str, value: bytes) -> None:
        with self._changed:
            self.set(key, self._values.get(key, b"") + _arguments.data("value", value))

    def get(self, key: str, timeout: float) -> bytes:
        with self._changed:
            if not self._changed.wait_for(lambda: key in self._values, timeout):
                raise DeadlineError(f"nobody set {key!r} within {timeout} s")
            return self._values[key]

    def add(self, key: str, amount: int) -> int:
        with self._changed:
            try:
                total = int(self._values.get(key, b"0")) + amount
            except ValueError:
                raise ArgumentError(f"{key!r} does not hold a number") from None
            self.set(key, b"%d" % total)
            return total

    def compare_set(self, key: str, expected: bytes, desired: bytes) -> bytes | None:
        with self._changed:
            if self._values.get(key, b"") == expected:
                self.set(key, desired)
            return self._values.get(key)

    def delete(self, key: str) -> bool:
        with self._changed:
            return self._values.pop(key, None) is not None

    def count(self) -> int:
        return len(self._values)

    def list(self) -> list[str]:
        with self._changed:
            return sorted(self._values)
