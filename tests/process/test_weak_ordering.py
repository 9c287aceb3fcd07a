"""The shared-memory protocol under a model of weak ordering, which no x86 or emulator shows."""

from pathlib import Path

import pytest

from harness import REPOSITORY

ACCESSES = ["Fill", "NumberOf", "Free", "Freed", "Withdraw", "WasWithdrawn"]


@pytest.mark.skipif(not Path("/usr/include/relacy").exists(), reason="needs Debian's relacy-dev")
def test_the_protocol_holds_and_needs_each_of_its_orders(run, tmp_path):
    model = tmp_path / "model"
    source = Path(__file__).with_name("weak_ordering.cc")
    # Relacy switches stacks with longjmp, which a fortified build forbids.
    flags = ["-std=c++20", "-O1", "-w", "-U_FORTIFY_SOURCE", f"-I{REPOSITORY}"]
    # The system's compiler, since the pinned one does not look in /usr/include.
    assert run(["/usr/bin/c++", *flags, source, "-o", model], timeout=200).returncode == 0
    assert run([model, 0]).returncode == 0
    for number, access in enumerate(ACCESSES, 1):
        weakened = run([model, number])
        assert weakened.returncode == 1, access
        assert "DATA RACE" in weakened.stdout or "ASSERT FAILED" in weakened.stdout, access
