"""Faults while a job forms, on loopback."""

import contextlib
import http.server
import os
import re
import select
import signal
import socket
import threading
import time

import pytest

from harness import Status, assert_blames
from harness.running import await_finding

ROOT_TIMEOUT = "topo exchange server get socket timeout"
AGENT_TIMEOUT = "topo exchange agent get socket timeout"


def port_of(job):
    return int(job.root.rpartition(":")[2])


def lines_with(process, *words):
    return [line for line in process.stderr.splitlines() if all(word in line for word in words)]


def assert_all_blame(ranks, status, cause, suspects):
    """Returns the text of each rank's finding."""
    results = [rank.result("init") for rank in ranks]
    findings = [assert_blames(result, cause, suspects) for result in results]
    assert {result.status for result in results} == {status}
    assert all(cause in result.error for result in results)
    return [str(finding) for finding in findings]


def start_root(job, file, **options):
    """A root in a process that is no rank, and stays."""
    root = job.start("", f"root file={file}", "stdin", **options)
    assert root.result("root").ok
    return job.ranks.pop("")


def test_ranks_that_never_start_are_named_at_the_deadline(new_job):
    job = new_job(8, MUSTER_CONNECT_TIMEOUT="4s")
    ranks = job.start_all("init", ranks=[0, 1, 2, 4, 5])
    assert_all_blame(ranks, Status.TIMEOUT, "never_connected", "3,6-7")
    for rank in ranks:
        result = rank.result("init")
        assert "3,6-7" in result.error
        assert [result.report[key] for key in ("state", "world_size", "joined")] == ["failed", 8, 5]
        assert lines_with(rank, "never_connected", "3,6-7")
    assert len(lines_with(ranks[0], ROOT_TIMEOUT, "EI0015", "0-2,4-5", "3,6-7")) == 1


def test_duplicate_ranks_show_each_claimant(new_job):
    job = new_job(4)
    first = job.start(0, "init", env={"MUSTER_HOST_ID": "a"})
    job.await_joined(1)
    claimants = [first] + [
        job.start(rank, "sleep ms=0", "stdin", env={"MUSTER_HOST_ID": host})
        for rank, host in [(1, "a"), (0, "b"), (1, "b")]
    ]
    for rank in claimants[1:]:
        rank.result("sleep")
    for rank in claimants[1:]:
        rank.do("init")
    for text in assert_all_blame(claimants, Status.MISMATCH, "duplicate_rank", "0-1"):
        assert all(str(rank.pid) in text for rank in claimants)
        assert re.search("local.rank", text, re.IGNORECASE)
    assert first.result("init").report["findings"][0]["hosts"] == ["a", "b"]


def test_the_first_size_to_arrive_is_not_taken_for_the_truth(new_job):
    job = new_job(4)
    odd = job.start(0, "init", env={"MUSTER_WORLD_SIZE": 5})
    rest = job.start_all("sleep ms=0", "stdin", ranks=[1, 2, 3])
    job.await_joined(1)
    for rank in rest:
        rank.result("sleep")
    for rank in rest:
        rank.do("init")
    for text in assert_all_blame([odd, *rest], Status.MISMATCH, "size_mismatch", "0"):
        assert all(word in text for word in ("5", "4", "1-3"))


def test_a_port_in_use_names_its_owner(new_job):
    job = new_job(2)
    with socket.create_server(("127.0.0.1", port_of(job))):
        rank = job.start(0, "init")
        [text] = assert_all_blame([rank], Status.SYSTEM_ERROR, "port_in_use", "0")
    assert job.root in text and f"pid {os.getpid()}" in text
    assert len(lines_with(rank, "port_in_use", "EI0019")) == 1


def test_sixteen_jobs_form_together_on_default_ports(new_job, tmp_path):
    jobs = [new_job(2, MUSTER_ROOT=None) for _ in range(16)]
    for index, job in enumerate(jobs):
        info = tmp_path / f"info{index}"
        job.start_all(f"root file={info} only=0", f"init info={info}", "all_reduce", "stdin")
    assert all(rank.result("all_reduce").ok for job in jobs for rank in job.ranks.values())
    for job in jobs:
        job.assert_succeeds()


@pytest.mark.unsanitized
def test_no_port_is_probed_and_bound_again(new_job, tmp_path):
    job = new_job(2, MUSTER_ROOT=None)
    steps = [f"root file={tmp_path}/info only=0", f"init info={tmp_path}/info", "all_reduce"]
    job.start(0, *steps, under=["strace", "-fz", "-e", "trace=bind", "-o", tmp_path / "trace"])
    job.start(1, *steps)
    job.assert_succeeds()
    ports = re.findall(r"port=htons\(([1-9]\d*)\)", (tmp_path / "trace").read_text())
    assert len(ports) == len(set(ports)) >= 2
    assert max(map(int, ports)) < 32768


def test_ranks_wait_for_a_late_root_and_say_for_what(new_job):
    job = new_job(3, MUSTER_DEBUG="info")
    early = job.start(1, "init", "all_reduce")
    early.wait_for_log("refused")
    time.sleep(3)
    job.start(0, "init", "all_reduce")
    early.wait_for_log("waiting for peers")
    job.start(2, "init", "all_reduce")
    job.assert_succeeds()


def assert_root_unreachable(job, phrase):
    rank = job.start(1, "init timeout_ms=2000")
    [text] = assert_all_blame([rank], Status.TIMEOUT, "root_unreachable", "1")
    assert phrase in text and job.root in text
    assert len(lines_with(rank, AGENT_TIMEOUT, "EI0015", "root_unreachable")) == 1


def test_no_root_and_a_closed_port(new_job):
    assert_root_unreachable(new_job(2), "refused")


def test_no_root_and_a_web_server(new_job):
    job = new_job(2)
    address = ("127.0.0.1", port_of(job))
    with http.server.ThreadingHTTPServer(address, http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            assert_root_unreachable(job, "not Muster")
        finally:
            server.shutdown()


def test_strangers_delay_and_displace_nobody(new_job, free_port):
    ports = [free_port() for _ in range(3)]
    job = new_job(3, MUSTER_DEBUG="info", MUSTER_TRANSPORT="tcp")
    steps = ["init", "stdin"]
    for rank in (0, 1):
        job.start(rank, *steps, env={"MUSTER_PORT_RANGE": ports[rank]})
    job.await_joined(2)

    with contextlib.ExitStack() as strangers:

        def visit(port):
            socket.create_connection(("127.0.0.1", port)).close()
            for words in (b"abc", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", b""):
                stranger = strangers.enter_context(socket.create_connection(("127.0.0.1", port)))
                stranger.sendall(words)

        for port in (port_of(job), *ports[:2]):
            visit(port)
        last = job.start(2, *steps, env={"MUSTER_PORT_RANGE": ports[2]})
        assert last.result("init").ok
        visit(ports[2])
        for rank in job.ranks.values():
            rank.do("all_reduce", "all_to_all")
        job.assert_succeeds()
    assert lines_with(job.ranks[0], "stranger")


@pytest.mark.unsanitized  # UBSan needs descriptors of its own.
def test_a_root_short_of_descriptors_says_so_and_does_not_spin(new_job, tmp_path):
    job = new_job(200)
    root = start_root(job, tmp_path / "info", under=["prlimit", "--nofile=64:64"])
    ranks = job.start_all(f"init info={tmp_path}/info")
    for rank in ranks:
        [finding] = rank.result("init").report["findings"]
        assert (finding["cause"], finding["ranks"]) == ("resource_limit", "")
        assert re.search(r"needs 2\d\d .* allowed 64", finding["detail"])
    before = root.cpu_seconds()
    time.sleep(1)
    assert root.cpu_seconds() - before < 0.3


@pytest.mark.parametrize("hosted", [False, True])
def test_a_thawed_rank_of_an_old_attempt_is_turned_away(new_job, muster, musterd, hosted):
    root = musterd().root if hosted else None
    old = new_job(3, root=root, MUSTER_JOB="train", MUSTER_ATTEMPT=1)
    leader, frozen = old.start_all("init", ranks=[0, 1])
    old.await_joined(2)
    frozen.signal(signal.SIGSTOP)
    not_yet_joined = old.start(2, "stdin")
    leader.kill()
    if hosted:
        await_finding(muster, old, "exited")

    new = new_job(3, root=old.root, MUSTER_JOB="train", MUSTER_ATTEMPT=2)
    new.start(0, "init", "all_reduce")
    new.await_joined(1)
    frozen.signal(signal.SIGCONT)
    not_yet_joined.do("init")
    assert_blames(not_yet_joined.result("init"), "stale_attempt", "2")
    # A daemon outlives the old attempt, whose verdict waits in the frozen rank's socket.
    assert_blames(frozen.result("init"), *(("exited", "0") if hosted else ("stale_attempt", "1")))
    new.start_all("init", "all_reduce", ranks=[1, 2])
    new.assert_succeeds()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("moment", ["after hello", "after the table", "while links come up"])
def test_a_rank_killed_during_init_is_named_by_all(new_job, moment, transport):
    job = new_job(5, MUSTER_TRANSPORT=transport)
    job.start_all("init", ranks=range(4))
    job.await_joined(4)
    victim = job.ranks.pop(2)
    # A frozen rank holds init at the links: the victim itself, or the neighbour that it waits for.
    frozen = {"after the table": victim, "while links come up": job.ranks[3]}.get(moment)
    if frozen:
        frozen.signal(signal.SIGSTOP)
        job.start(4, "init")
        job.await_joined(5)
    victim.kill()
    if frozen:
        frozen.signal(signal.SIGCONT)
    assert_all_blame(job.ranks.values(), Status.PEER_FAILED, "exited", "2")


@pytest.mark.parametrize(
    ("name", "usual", "odd"), [("MUSTER_TRANSPORT", "shm", "tcp"), ("MUSTER_ALGO", "ring", "rdh")]
)
def test_a_differing_setting_is_grouped_by_value(new_job, name, usual, odd):
    job = new_job(4, **{name: usual})
    ranks = job.start_all("init", ranks=[0, 2, 3])
    job.await_joined(3)
    ranks.append(job.start(1, "init", env={name: odd}))
    for text in assert_all_blame(ranks, Status.MISMATCH, "setting_mismatch", "1"):
        assert all(word in text for word in (name, usual, odd, "0,2-3"))


def relay_as_protocol_99(listener, port):
    """Passes one rank's connection on to the root, with another number in its hello's profile."""
    profile = re.compile(rb"\x08.(?=\x12.\d+\.\d+\.\d+)", re.DOTALL)
    with listener.accept()[0] as rank, socket.create_connection(("127.0.0.1", port)) as root:
        while ready := select.select([rank, root], [], [], 40)[0]:
            if not (data := ready[0].recv(1 << 16)):
                return
            if ready[0] is rank:
                root.sendall(profile.sub(b"\x08\x63", data))
            else:
                rank.sendall(data)


def test_another_protocol_version(new_job, free_port):
    job = new_job(3, MUSTER_JOB="train")
    ranks = job.start_all("init", ranks=[0, 1])
    job.await_joined(2)
    port = free_port()
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(40)
        ranks.append(job.start(2, "init", env={"MUSTER_ROOT": f"127.0.0.1:{port}"}))
        with contextlib.suppress(ConnectionError):
            relay_as_protocol_99(listener, port_of(job))
    for text in assert_all_blame(ranks, Status.MISMATCH, "version_mismatch", "2"):
        assert "99" in text and "0-1" in text


def test_a_rank_after_the_deadline_is_told_how_late_it_is(new_job, tmp_path):
    job = new_job(2)
    start_root(job, tmp_path / "info")
    punctual = job.start(0, f"init info={tmp_path}/info timeout_ms=1000")
    assert_blames(punctual.result("init"), "never_connected", "1")
    time.sleep(1)
    late = job.start(1, f"init info={tmp_path}/info")
    [text] = assert_all_blame([late], Status.TIMEOUT, "late", "1")
    assert 1 <= float(re.search(r"([\d.]+)s after", text)[1]) < 40


@pytest.mark.parametrize("victim", [0, 1])
def test_ctrl_c_ends_a_waiting_rank_and_the_others_learn_of_it(new_job, victim):
    job = new_job(4)
    job.start_all("init", ranks=range(3), under=["env", "--default-signal"])
    job.await_joined(3)
    interrupted = job.ranks.pop(victim)
    interrupted.signal(signal.SIGINT)
    assert interrupted.wait() == -signal.SIGINT
    assert_all_blame(job.ranks.values(), Status.PEER_FAILED, "exited", [victim])


def test_a_handler_can_cancel_init(new_job):
    job = new_job(3)
    ranks = job.start_all("init cancel=1", ranks=range(2))
    job.await_joined(2)
    ranks[1].signal(signal.SIGINT)
    assert_all_blame(ranks, Status.ABORTED, "aborted", "1")


def test_info_logs_each_creating_call_and_the_phases_of_init(new_job, tmp_path):
    job = new_job(2, MUSTER_DEBUG="info", MUSTER_TOKEN="very-secret")
    info = tmp_path / "info"
    steps = [f"root file={info} only=0", f"init info={info} as=a", "init name=second"]
    first, second = job.start_all(*steps, "split color=7 key=9 as=b")
    job.assert_succeeds()
    assert lines_with(first, "muster_get_root_info")
    assert lines_with(second, "muster_comm_init_root_info", "size=2", "rank=1")
    assert lines_with(second, "muster_comm_init_env", "second")
    assert lines_with(second, "muster_comm_split", "color=7", "key=9")
    assert len(lines_with(second, "init completed in", "setup", "join", "ring", "ready")) == 2
    assert "very-secret" not in first.stderr + second.stderr


def test_a_healthy_job_is_silent(new_job):
    job = new_job(3, MUSTER_TOKEN="secret")
    ranks = job.start_all("init", "all_reduce", "fork", "all_reduce")
    job.assert_succeeds()
    assert [rank.stderr for rank in ranks] == [""] * 3


def test_the_wrong_secret_is_refused_and_the_job_goes_on(new_job):
    job = new_job(2, MUSTER_TOKEN="right")
    job.start(0, "init", "all_reduce")
    wrong = job.start(1, "init timeout_ms=3000", env={"MUSTER_TOKEN": "wrong"})
    assert_blames(wrong.result("init"), "unauthorized", "1")
    job.start(1, "init", "all_reduce")
    job.assert_succeeds()
