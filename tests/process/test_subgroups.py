"""Communicators within one init: how members form them, and whose business their failures are."""

import os
import signal
from pathlib import Path

import pytest

from harness import Status, assert_blames, wait_until
from harness.daemons import why
from harness.running import TRANSPORTS, await_finding, form, tell

HALVES = ["split color=0 as=half only=0,1", "split color=1 as=half only=2,3"]


def listening_ports(rank):
    sockets = {os.readlink(path) for path in Path(f"/proc/{rank.pid}/fd").iterdir()}
    tables = [Path(f"/proc/{rank.pid}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [
        row.split() for table in tables if table.exists() for row in table.read_text().splitlines()
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_members_form_a_subgroup_while_the_others_do_nothing(new_job, transport):
    job = new_job(4, **TRANSPORTS[transport])
    ranks = form(job)
    members = [ranks[3], ranks[1]]
    tell(members, "subgroup ranks=3,1 as=pair", "all_gather comm=pair")
    for number, rank in enumerate(members):
        formed = rank.result("subgroup")
        assert (formed.status, formed.rank, formed.size) == (Status.OK, number, 2)
        assert rank.result("all_gather").ok
    tell(ranks, "barrier")
    job.assert_succeeds()


@pytest.mark.parametrize("members", ["1", "0,0", "0,2", "0,-1"])
def test_a_subgroup_refuses_a_bad_list(new_job, members):
    rank, _ = form(new_job(2))
    rank.do(f"subgroup ranks={members} as=bad")
    assert rank.result("subgroup").status == Status.INVALID_ARGUMENT


def test_every_member_that_has_not_come_is_named_and_no_other_rank(new_job, muster):
    job = new_job(7)
    ranks = form(job)
    ranks[1].do("subgroup ranks=1,2,3,4,5 as=five")
    assert_blames(await_finding(muster, job, "straggler"), "straggler", "2-5")
    tell(ranks[2:6], "subgroup ranks=1,2,3,4,5 as=five")
    job.assert_succeeds()


@pytest.mark.parametrize("how", ["raise signal=9", "exit"])
def test_a_member_that_ends_before_it_comes_is_named(new_job, how):
    ranks = form(new_job(3))
    ranks[1].do("subgroup ranks=2,1 as=pair")
    ranks[2].do(how)
    assert_blames(ranks[1].result("subgroup"), "exited", "2")


def test_survivors_form_a_subgroup_of_a_failed_communicator(new_job):
    ranks = form(new_job(3))
    ranks[2].kill()
    tell(ranks[:2], "barrier", "subgroup ranks=0,1 as=rest", "all_reduce comm=rest")
    for rank in ranks[:2]:
        assert_blames(rank.result("barrier"), "exited", "2")
        assert rank.result("all_reduce").ok


@pytest.mark.parametrize("through", ["root", "daemon"])
def test_after_a_child_is_aborted_why_names_a_straggler_of_the_parent(
    new_job, muster, musterd, through
):
    daemon = musterd()
    job = new_job(2, MUSTER_JOB="train", MUSTER_DAEMON=daemon.socket)
    ranks = form(job, "split color=0 as=child")
    tell(ranks, "abort comm=child only=0", "barrier comm=child", "destroy comm=child", "barrier")
    for rank in ranks:
        assert_blames(rank.result("barrier"), "aborted", "0")
        assert rank.result("barrier", 1).ok
    ranks[0].do("barrier")
    report = await_finding(muster, job, "straggler")
    if through == "daemon":
        report = why(muster, daemon, "train")
    assert_blames(report, "straggler", "1")
    assert (report["state"], report["waiting"]) == ("stuck", "0")


@pytest.mark.parametrize("cause", ["straggler", "silent"])
def test_a_timeout_in_one_split_names_nobody_from_another(new_job, cause):
    ranks = form(new_job(4, MUSTER_EXEC_TIMEOUT="3s"), *HALVES)
    if cause == "silent":
        ranks[3].signal(signal.SIGSTOP)
    tell([ranks[0], ranks[2]], "all_reduce comm=half")
    for waiting, expected in ((0, "straggler"), (2, cause)):
        result = ranks[waiting].result("all_reduce")
        assert result.status == Status.TIMEOUT
        assert_blames(result, expected, [waiting + 1])
        assert result.report["waiting"] == str(waiting)


def test_a_straggler_of_a_subgroup_is_shown_once_with_global_ranks(new_job, muster):
    job = new_job(4)
    ranks = form(job)
    tell(ranks[2:], "subgroup ranks=3,2 as=pair timeout_ms=2000")
    assert ranks[2].result("subgroup").ok
    ranks[2].do("broadcast comm=pair root=0", "barrier")
    finding = assert_blames(ranks[2].result("broadcast"), "straggler", "3")
    assert "root=3" in finding["detail"]
    assert [(each["label"], each["text"]) for each in finding["evidence"]] == [
        ("group", "ranks 2-3"),
        ("process", f"pid {ranks[3].pid}"),
    ]
    tell(ranks[:2], "barrier")

    def stuck():
        report = muster("why", "--root", job.root, "--json").json
        return report["state"] == "stuck" and report

    assert [(f["cause"], f["ranks"]) for f in wait_until(stuck)["findings"]] == [("straggler", "3")]


def test_a_mismatch_in_a_subgroup_gives_roots_as_global_ranks(new_job):
    members = form(new_job(5, MUSTER_TRANSPORT="tcp"))[2:]
    tell(members, "subgroup ranks=2,3,4 as=three")
    tell(members, "reduce comm=three root=1 only=2,3", "reduce comm=three root=2 only=4")
    tell(members, "barrier comm=three")
    finding = assert_blames(members[0].result("barrier"), "collective_mismatch", "4")
    assert "root=3) on ranks 2-3" in finding["detail"]
    assert "root=4) on rank 4" in finding["detail"]


def test_a_mismatch_of_a_send_in_a_subgroup_gives_global_ranks(new_job):
    members = form(new_job(4))[2:]
    tell(members, "subgroup ranks=2,3 as=pair", "send comm=pair peer=1 count=5 only=2")
    members[1].do("recv comm=pair peer=0 count=7")
    finding = assert_blames(members[1].result("recv"), "collective_mismatch", "2-3")
    assert "rank 2 called send(count=5, float32" in finding["detail"]
    assert "recv(count=7, float32, peer=2)" in finding["detail"]


def test_members_that_give_a_subgroup_different_lists_are_told_so(new_job):
    ranks = form(new_job(4, MUSTER_EXEC_TIMEOUT="4s"))
    tell(ranks[1:], "subgroup ranks=1,2,3 as=some only=1,2", "subgroup ranks=2,3 as=some only=3")
    finding = assert_blames(ranks[3].result("subgroup"), "collective_mismatch", "3")
    assert "members 1-3 on ranks 1-2" in finding["detail"]
    assert "members 2-3 on rank 3" in finding["detail"]


def test_a_timeout_follows_the_waiting_into_another_communicator(new_job):
    ranks = form(new_job(3), "subgroup ranks=1,2 as=far only=1,2")
    tell(ranks[:2], "subgroup ranks=0,1 as=near timeout_ms=3000")
    ranks[1].do("barrier comm=far")
    ranks[0].do("barrier comm=near")
    assert_blames(ranks[0].result("barrier"), "straggler", "2")


@pytest.mark.parametrize("ending", ["exit status=1", "destroy"])
def test_a_childs_failure_that_ends_the_job_is_its_root_cause(new_job, muster, musterd, ending):
    job = new_job(3, root=musterd().root, MUSTER_JOB="train", MUSTER_TOKEN="secret")
    ranks = form(job, "split color=0 as=child")
    tell(ranks, "all_reduce comm=child only=0,1", "all_reduce comm=child op=max only=2", ending)
    for rank in ranks:
        rank.stdin.close()
    for rank in ranks:
        rank.wait()
    report = muster("why", "--json", env=job.env).json
    assert report["state"] == "failed"
    assert_blames(report, "collective_mismatch", "2")


def test_inits_with_different_secrets_share_one_thread_and_one_port(new_job, tmp_path):
    job = new_job(2, MUSTER_TRANSPORT="tcp")
    steps = []
    for name in "ab":
        steps += [f"root file={tmp_path}/{name} only=0", f"init info={tmp_path}/{name} as={name}"]
    ranks = form(job, *steps, "split color=0 as=c", *(f"all_reduce comm={name}" for name in "abc"))
    names = [path.read_text() for path in Path(f"/proc/{ranks[1].pid}/task").glob("*/comm")]
    assert names.count("muster\n") == 1
    assert len(listening_ports(ranks[1])) == 1
    # The others go on when the init that opened the port has ended.
    tell(ranks, "destroy", "destroy comm=c", "destroy comm=a", "send comm=b peer=1 only=0")
    ranks[1].do("recv comm=b peer=0")
    job.assert_succeeds()
