"""The `muster` command, which the wheel carries."""

import os
import signal
import sys

from muster._library import BUNDLE


def main() -> None:
    program = BUNDLE / "bin" / "muster"
    if not program.exists():
        sys.exit(f"muster: {program} is missing; only an installed wheel carries the command")
    # Python ignores these, and exec would hand that down to every rank.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
