"""Who is blamed, and who is not, when calls are started without waiting for them."""

import pytest

from harness import Status, assert_blames
from harness.running import TRANSPORTS, await_finding, form, tell, without

TAGS = pytest.mark.parametrize("tag", [0, 7])


def start(rank, call, name="r"):
    rank.do(f"{call} request={name}")


@TAGS
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_receives_that_are_posted_early_neither_stall_nor_time_out(new_job, muster, transport, tag):
    job = new_job(2, MUSTER_EXEC_TIMEOUT="2s", **TRANSPORTS[transport])
    ranks = form(job)
    for number, rank in enumerate(ranks):
        start(rank, f"recv count=300000 peer={1 - number} tag={tag}", "in")
    tell(ranks, "barrier", "sleep ms=3000")
    for rank in ranks:
        rank.result("sleep", 1)
    report = muster("why", "--root", job.root, "--json").json
    assert (report["state"], report["findings"]) == ("running", [])
    for number, rank in enumerate(ranks):
        start(rank, f"send count=300000 peer={1 - number} tag={tag}", "out")
    tell(ranks, "wait request=in", "wait request=out")
    job.assert_succeeds()


@TAGS
def test_the_peer_of_an_early_receive_is_not_named_for_another_wait(new_job, muster, tag):
    job = new_job(3)
    ranks = form(job)
    start(ranks[0], f"recv peer=1 tag={tag}", "early")
    start(ranks[0], f"recv peer=2 tag={tag}")
    ranks[0].do("wait request=r")
    assert_blames(await_finding(muster, job, "straggler"), "straggler", "2")
    for rank in ranks[1:]:
        start(rank, f"send peer=0 tag={tag}")
        rank.do("wait request=r")
    ranks[0].do("wait request=early")
    job.assert_succeeds()


def test_a_rank_with_an_early_receive_can_be_the_straggler(new_job, muster):
    job = new_job(3)
    ranks = form(job)
    start(ranks[1], "recv peer=0")
    tell(without(ranks, 1), "all_reduce")
    assert_blames(await_finding(muster, job, "straggler"), "straggler", "1")
    ranks[1].do("all_reduce")
    job.assert_succeeds()


def test_a_rank_whose_started_collectives_are_held_up_is_no_straggler(new_job, muster):
    """The root of the small broadcast runs ahead, while rank 1 is still in the large one."""
    job = new_job(3, MUSTER_ALGO="ring", MUSTER_RING_ORDER="0,1,2")
    ranks = form(job)
    tell(ranks[:2], "broadcast count=100000 request=first", "all_reduce request=second")
    ranks[0].do("wait request=second")
    assert_blames(await_finding(muster, job, "straggler"), "straggler", "2")
    ranks[2].do("broadcast count=100000", "all_reduce")
    tell(ranks[:2], "wait request=first", "wait request=second")
    job.assert_succeeds()


def test_waiting_for_each_others_tags_is_a_deadlock(new_job):
    ranks = form(new_job(3))
    start(ranks[0], "send peer=1 tag=4")
    start(ranks[1], "recv peer=0 tag=5")
    tell(ranks[:2], "wait request=r")
    for rank in ranks[:2]:
        result = rank.result("wait")
        assert result.status == Status.MISMATCH
        finding = str(assert_blames(result, "collective_mismatch", "0,1"))
        assert "tag=4" in finding and "tag=5" in finding


def test_waits_with_a_timeout_are_no_deadlock(new_job):
    job = new_job(2)
    ranks = form(job)
    for number, rank in enumerate(ranks):
        start(rank, f"recv peer={1 - number}")
    tell(ranks, "wait request=r timeout_ms=3000")
    assert [rank.result("wait").done for rank in ranks] == [0, 0]
    for number, rank in enumerate(ranks):
        rank.do(f"send peer={1 - number}", "wait request=r")
    job.assert_succeeds()


def test_communicators_may_be_waited_for_in_either_order(new_job):
    job = new_job(3)
    ranks = form(job, "split color=0 as=twin")
    tell(ranks[:2], "all_reduce", "all_reduce comm=twin")
    ranks[2].do("all_reduce comm=twin request=b", "sleep ms=1500", "all_reduce request=a")
    ranks[2].do("wait request=b", "wait request=a")
    job.assert_succeeds()


@TAGS
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_any_source_outlasts_a_member_that_has_exited(new_job, transport, tag):
    job = new_job(3, **TRANSPORTS[transport])
    ranks = form(job)
    ranks[1].assert_succeeds()
    start(ranks[0], f"recv peer=-1 tag={tag}")
    ranks[0].do("wait request=r")
    ranks[2].do("sleep ms=6000", f"send peer=0 tag={tag} request=r", "wait request=r")
    job.assert_succeeds()


def test_any_source_fails_once_every_sender_has_left(new_job):
    ranks = form(new_job(3))
    tell(ranks[1:], "destroy")
    start(ranks[0], "recv peer=-1")
    ranks[0].do("wait request=r")
    finding = assert_blames(ranks[0].result("wait"), "collective_mismatch", "1,2")
    assert "peer=any" in finding["detail"]


def test_a_death_fails_requests_that_nobody_waits_for_yet(new_job):
    ranks = form(new_job(3))
    tell(ranks[:2], "all_reduce request=a", "recv peer=2 tag=3 request=b")
    for rank in ranks[:2]:
        rank.result("recv")
    ranks[2].kill()
    tell(ranks[:2], "wait request=b", "wait request=a")
    for rank in ranks[:2]:
        for index in (0, 1):
            assert_blames(rank.result("wait", index), "exited", "2")


def test_destroying_with_a_collective_open_names_the_destroyer(new_job):
    ranks = form(new_job(3))
    ranks[1].do("all_reduce request=r", "destroy")
    result = ranks[1].result("destroy")
    assert result.status == Status.ABORTED
    assert "before its requests had finished" in assert_blames(result, "aborted", "1")["detail"]
    ranks[0].do("barrier")
    assert_blames(ranks[0].result("barrier"), "aborted", "1")


def test_a_process_may_exit_with_a_receive_open(new_job):
    job = new_job(2)
    ranks = form(job)
    start(ranks[0], "recv peer=1")
    tell(ranks, "barrier", "exit")
    job.assert_succeeds()


def test_a_longer_exec_timeout_spares_a_late_rank(new_job):
    job = new_job(2, MUSTER_EXEC_TIMEOUT="1s")
    job.start_all("init", "set_exec_timeout ms=600000", "sleep ms=4000 only=1", "all_reduce")
    job.assert_succeeds()


def test_a_shorter_exec_timeout_is_not_inherited(new_job):
    job = new_job(2)
    steps = ["set_exec_timeout ms=500", "sleep ms=3000 only=1", "subgroup ranks=0,1 as=child"]
    job.start_all("init", *steps, "sleep ms=3000 only=1", "all_reduce comm=child")
    job.assert_succeeds()
