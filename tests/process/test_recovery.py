"""Abort, cancel, the async error, and shrink."""

import signal

import pytest

from harness import PREFIX, Status, assert_blames, wait_until
from harness.running import TRANSPORTS, form, tell, without


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_abort_from_another_thread_ends_every_ranks_call(new_job, transport):
    ranks = form(new_job(4, **TRANSPORTS[transport]))
    ranks[1].do("abort after_ms=200")
    tell(ranks[:3], "all_reduce")
    for rank in ranks[:3]:
        result = rank.result("all_reduce")
        assert result.status == Status.ABORTED
        assert_blames(result, "aborted", "1")


def test_abort_and_destroy_need_nobody_else(new_job):
    ranks = form(new_job(3))
    for rank in ranks[:2]:
        rank.signal(signal.SIGSTOP)
    ranks[2].do("abort after_ms=200", "all_reduce", "destroy")
    assert_blames(ranks[2].result("all_reduce"), "aborted", "2")
    assert ranks[2].result("destroy").seconds < 5


def test_the_async_error_shows_a_death_between_calls(new_job):
    ranks = form(new_job(3), "async_error")
    ranks[2].kill()

    def poll():
        count = sum(result.step == "async_error" for result in ranks[1].results)
        ranks[1].do("async_error")
        result = ranks[1].result("async_error", count)
        return not result.ok and result

    assert_blames(wait_until(poll), "exited", "2")


@pytest.mark.parametrize("cancelled", [0, 1])
def test_a_cancelled_init_tells_those_that_joined(new_job, cancelled):
    job = new_job(3)
    ranks = job.start_all("init cancel=1", ranks=[0, 1])
    job.await_joined(2)
    ranks[cancelled].signal(signal.SIGINT)
    assert ranks[cancelled].result("init").status == Status.ABORTED
    assert_blames(ranks[1 - cancelled].result("init"), "aborted", [cancelled])


@pytest.mark.parametrize("dead", [0, 2])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_survivors_shrink_and_carry_on(new_job, transport, dead):
    ranks = form(new_job(4, **TRANSPORTS[transport]))
    ranks[dead].kill()
    rest = without(ranks, dead)
    tell(rest, "barrier", f"shrink exclude={dead} as=rest", "destroy", "all_gather comm=rest")
    for number, rank in enumerate(rest):
        assert_blames(rank.result("barrier"), "exited", [dead])
        shrunk = rank.result("shrink")
        assert (shrunk.status, shrunk.rank, shrunk.size) == (Status.OK, number, 3)
        assert rank.result("all_gather").ok


def test_a_shrunk_communicator_shrinks_again(new_job):
    ranks = form(new_job(4))
    ranks[0].kill()
    tell(ranks[1:], "shrink exclude=0 as=three")
    assert all(rank.result("shrink").ok for rank in ranks[1:])
    ranks[1].kill()
    tell(ranks[2:], "barrier comm=three", "shrink comm=three exclude=0 as=two", "gather comm=two")
    for rank in ranks[2:]:
        assert rank.result("barrier").report["findings"][0]["cause"] == "exited"
        assert rank.result("gather").ok


def test_shrink_leaves_out_a_frozen_root(new_job):
    ranks = form(new_job(3))
    ranks[0].signal(signal.SIGSTOP)
    tell(ranks[1:], "shrink exclude=0 as=rest", "all_reduce comm=rest")
    assert all(rank.result("all_reduce").ok for rank in ranks[1:])


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize(("excluded", "dead"), [(4, 2), (0, 1), (0, 3), (2, 0)])
def test_a_shrink_names_a_dead_survivor_at_once(new_job, musterd, hosted, excluded, dead):
    root = musterd().root if hosted else None
    ranks = form(new_job(5, root=root, MUSTER_JOB="train", MUSTER_CONNECT_TIMEOUT="10min"))
    ranks[excluded].kill()
    ranks[dead].kill()
    rest = without(ranks, excluded, dead)
    tell(rest, f"shrink exclude={excluded} as=rest")
    for rank in rest:
        result = rank.result("shrink")
        assert result.status == Status.PEER_FAILED
        finding = assert_blames(result, "exited", [dead - (dead > excluded)])
        assert f"rank {dead} of the init before" in finding["detail"]


@pytest.mark.parametrize("dead", [0, 2])
def test_a_rank_that_dies_between_two_inits_is_named_at_once(new_job, dead):
    ranks = form(new_job(4, MUSTER_CONNECT_TIMEOUT="10min"))
    ranks[3].do("init as=second")
    ranks[dead].kill()
    tell(without(ranks, dead, 3), "init as=second")
    for rank in without(ranks, dead):
        assert_blames(rank.result("init", 1), "exited", [dead])


@pytest.mark.parametrize("hosted", [False, True])
@pytest.mark.parametrize("dead", [0, 2])
def test_a_rank_that_dies_after_destroy_is_named_at_once_by_its_hosts_ranks(
    new_job, musterd, hosted, dead
):
    root = musterd().root if hosted else None
    ranks = form(new_job(5, root=root, MUSTER_CONNECT_TIMEOUT="10min"), "destroy")
    ranks[dead].signal(signal.SIGKILL)
    tell(without(ranks, dead), "init")
    for rank in without(ranks, dead):
        assert_blames(rank.result("init", 1), "exited", [dead])


def test_a_rank_that_is_only_late_after_destroy_is_waited_for(new_job, musterd):
    job = new_job(3, MUSTER_DAEMON=musterd().socket)
    ranks = form(job, "destroy")
    tell(ranks, "sleep ms=3500 only=1", "init", "all_reduce")
    job.assert_succeeds()


@pytest.mark.parametrize(("dead", "daemons"), [(0, False), (2, False), (2, True)])
def test_a_rank_that_dies_after_destroy_alone_on_its_host(network, new_job, musterd, dead, daemons):
    hosts = network.add_hosts(3)
    for host in hosts if daemons else []:
        musterd(host=host)
    ranks = form(new_job(3, root="n1:29400"), "compute ms=300", "destroy", hosts=hosts)
    ranks[dead].kill()
    tell(without(ranks, dead), f"init timeout_ms={600_000 if daemons else 2000}")
    for rank in without(ranks, dead):
        cause = "exited" if daemons else "never_connected"
        assert_blames(rank.result("init", 1), cause, [dead], hosts=["n3"] if dead else None)


@pytest.mark.parametrize("place", [0, 1, 2], ids=["roots-host", "joined-host", "own-host"])
def test_a_rank_that_comes_after_the_roots_death_names_the_root(network, new_job, musterd, place):
    hosts = network.add_hosts(3)
    for host in hosts:
        musterd(host=host)
    job = new_job(4, root="n1:29400")
    root, *joined = job.start_all("init", ranks=[0, 1, 2], hosts=[hosts[0], *hosts])
    job.await_joined(3, hosts[0])
    root.kill()
    for rank in joined:
        assert_blames(rank.result("init"), "exited", "0")
    late = job.start(3, "init timeout_ms=6000", host=hosts[place])
    assert_blames(late.result("init"), "exited", "0", hosts=["n1"], confidence="likely")


def test_a_report_after_two_shrinks_gives_the_launchers_number_too(new_job):
    ranks = form(new_job(5))
    tell(without(ranks, 1), "shrink exclude=1 as=four")
    tell(without(ranks, 1, 2), "shrink comm=four exclude=1 as=three")
    assert all(rank.result("shrink", 1).ok for rank in without(ranks, 1, 2))
    ranks[3].kill()
    for rank in without(ranks, 1, 2, 3):
        rank.do("barrier comm=three")
        result = rank.result("barrier")
        assert_blames(result, "exited", "1")
        assert "survivors of a shrink; rank 1 began as rank 3" in result.error


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_late_survivor_is_not_taken_for_the_rank_that_had_its_number(new_job, musterd, fault):
    ranks = form(new_job(4, MUSTER_DAEMON=musterd().socket, MUSTER_CONNECT_TIMEOUT="8s"))
    ranks[1].signal(fault)
    tell(without(ranks, 1, 2), "shrink exclude=1 as=rest")
    for rank in without(ranks, 1, 2):
        result = rank.result("shrink")
        assert_blames(result, "never_connected", "1")
        assert "began as rank 2" in result.error


def test_the_end_of_an_excluded_rank_spares_the_survivor_with_its_number(new_job, musterd):
    daemon = musterd()
    job = new_job(3, root=daemon.root, MUSTER_JOB="train", MUSTER_DAEMON=daemon.socket)
    ranks = form(job, under=[PREFIX / "bin/muster", "run", "--"])
    tell(without(ranks, 1), "shrink exclude=1 as=rest")
    assert all(rank.result("shrink").ok for rank in without(ranks, 1))
    ranks[1].do("raise signal=9")
    ranks[1].wait()
    tell(without(ranks, 1), "sleep ms=500", "all_reduce comm=rest")
    assert all(rank.result("all_reduce").ok for rank in without(ranks, 1))


def test_a_rank_that_comes_after_a_death_has_failed_the_join_is_told(new_job):
    job = new_job(3, MUSTER_DEBUG="info")
    first, victim = job.start(0, "init"), job.start(1, "init")
    late = job.start(2, "stdin")
    victim.wait_for_log("joined the root")
    first.wait_for_log("joined the root")
    victim.kill()
    assert_blames(first.result("init"), "exited", "1")
    late.do("init")
    assert_blames(late.result("init"), "exited", "1")
    assert first.wait() != 0


def test_a_dead_rank_may_be_replaced_in_an_init_with_a_name(new_job):
    job = new_job(3)
    ranks = form(job)
    ranks[2].kill()
    tell(ranks[:2], "barrier", "init name=again as=again", "all_reduce comm=again")
    job.start(2, "init name=again", "all_reduce").assert_succeeds()
    assert all(rank.result("all_reduce").ok for rank in ranks[:2])


@pytest.mark.parametrize("excluded", ["2", "-1", "0"])
def test_shrink_refuses_a_bad_list(new_job, excluded):
    rank, _ = form(new_job(2))
    rank.do(f"shrink exclude={excluded} as=rest")
    assert rank.result("shrink").status == Status.INVALID_ARGUMENT
