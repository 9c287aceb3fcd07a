"""Tokens, recorded handshakes, and the limits that docs/security.md states."""

import contextlib
import resource
import select
import socket
import struct
import time

import pytest

from harness import Status, assert_blames, wait_until
from harness.process import PATIENCE

TOKEN = "correct-horse-battery-staple"
PREAMBLE = b"MSTR" + struct.pack("<HHI", 1, 1, 0) + b"\r\n\r\n"


def dial(address):
    host, port = address.rsplit(":", 1)

    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection((host, int(port)), PATIENCE)

    return wait_until(attempt, f"{address} to listen")


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


@pytest.mark.parametrize("token", ["another", None])
def test_a_rank_without_the_token_is_refused_and_the_job_forms(new_job, token):
    job = new_job(2, MUSTER_TOKEN=TOKEN, MUSTER_DEBUG="trace")
    job.start(0, "init", "all_reduce")
    outsider = job.start(1, "init", env={"MUSTER_TOKEN": token})
    assert outsider.result("init").report["findings"][0]["cause"] == "unauthorized"
    job.start(1, "init", "all_reduce")
    job.assert_succeeds()
    assert all(TOKEN not in rank.stderr + rank.stdout for rank in job.ranks.values())


def test_a_rank_does_not_join_a_root_that_lacks_its_token(new_job):
    job = new_job(2)
    job.start(0, "init")
    result = job.start(1, "init", env={"MUSTER_TOKEN": TOKEN}).result("init")
    assert result.report["findings"][0]["cause"] == "unauthorized"


def record_handshake(listener, root):
    """Relays a rank's connection up to its hello, which it holds back. Returns what was sent."""
    sent = b""
    with listener.accept()[0] as rank, dial(root) as upstream:
        while ready := select.select([rank, upstream], [], [], PATIENCE)[0]:
            if upstream in ready:
                rank.sendall(upstream.recv(65536))
                continue
            chunk = rank.recv(65536)
            assert chunk
            sent += chunk
            if b"recorded-job" in sent:
                return sent
            upstream.sendall(chunk)
    raise AssertionError("no hello")


def test_a_recorded_handshake_holds_no_token_and_cannot_be_replayed(new_job):
    job = new_job(2, MUSTER_TOKEN=TOKEN, MUSTER_JOB="recorded-job")
    job.start(0, "init", "all_reduce")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        tapped = job.start(1, "init", env={"MUSTER_ROOT": f"127.0.0.1:{listener.getsockname()[1]}"})
        recording = record_handshake(listener, job.root)
        tapped.kill()
    assert TOKEN.encode() not in recording
    with dial(job.root) as connection:
        connection.sendall(recording)
        assert b"unauthorized" in read_to_end(connection)
    job.start(1, "init", "all_reduce")
    job.assert_succeeds()


def test_an_oversized_frame_is_refused_before_its_body(new_job):
    job = new_job(2)
    job.start(0, "init", "all_reduce")
    for length in (2**16 + 1, 2**32 - 1):
        with dial(job.root) as connection:
            start = time.monotonic()
            connection.sendall(PREAMBLE + struct.pack("<II", length, 1))
            assert read_to_end(connection).startswith(PREAMBLE)
            assert time.monotonic() - start < 8, "only the handshake's deadline closed it"
    job.start(1, "init", "all_reduce")
    job.assert_succeeds()


def test_pending_connections_of_one_source_are_bounded(new_job):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    job = new_job(2)
    job.start(0, "init", "all_reduce")
    with contextlib.ExitStack() as stack:
        oldest = stack.enter_context(dial(job.root))
        start = time.monotonic()
        for _ in range(1030):
            stack.enter_context(dial(job.root))
        read_to_end(oldest)
        assert time.monotonic() - start < 9, "only the handshake's deadline closed it"
        job.start(1, "init", "all_reduce")
        job.assert_succeeds()


def test_a_world_of_a_million_ranks_is_admitted(new_job):
    result = new_job(2**20).start(0, "init timeout_ms=300").result("init")
    assert result.report["findings"][0]["ranks"] == "1-1048575"
    assert result.status == Status.TIMEOUT


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("MUSTER_WORLD_SIZE", 2**21 + 1),
        ("MUSTER_JOB", "j" * 256),
        ("MUSTER_HOST_ID", "h" * 256),
    ],
    ids=["world", "job", "host"],
)
def test_a_setting_past_its_limit_is_refused(new_job, variable, value):
    result = new_job(1).start(0, "init", env={variable: value}).result("init")
    assert result.status == Status.INVALID_ARGUMENT
    assert variable in result.error


def test_a_host_list_past_its_limit_is_dropped_and_the_job_forms(new_job):
    rank = new_job(1, MUSTER_HOSTS="n[0-99999]r[0-99999]b[0-99999]:1").start(0, "init")
    rank.assert_succeeds()
    assert "MUSTER_HOSTS" in rank.stderr
    assert "past 262144 hosts" in rank.stderr


def test_a_peers_text_stays_text(new_job):
    job = new_job(2)
    survivor = job.start(0, "init", "barrier")
    job.start(1, "init", "abort", env={"MUSTER_HOST_ID": 'n1"\\<b>'})
    assert_blames(survivor.result("barrier"), "aborted", "1", hosts=['n1"\\<b>'])
