"""The commands `muster` and `musterd`, which the wheel carries."""

import os
import signal
import sys

from muster._library import BUNDLE


def main() -> None:
    _become("muster")


def daemon() -> None:
    _become("musterd")


def _become(name: str) -> None:
    program = BUNDLE / "bin" / name
    if not program.exists():
        sys.exit(f"{name}: {program} is missing; only an installed wheel carries the command")
    # Python ignores these, and exec would hand that down to every rank.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
