"""Loopback ports for jobs that run side by side."""

import contextlib
import random
import socket


def claim_port(claims):
    """A free port below the ephemeral range, which no other test takes until `claims` closes."""
    for port in random.sample(range(12000, 20000), 200):
        with contextlib.suppress(OSError), socket.socket() as probe:
            claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0test-port-{port}")
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no free port")
