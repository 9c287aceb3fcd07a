"""A job that has lost its root keeps its diagnosis, through a deputy in one of its ranks."""

import resource
import signal

import pytest

from harness import Status, assert_blames, wait_until


@pytest.fixture
def why(muster):
    """why(job, state, text=, host=) waits for a deputy's report with that state and text."""

    def ask(job, state, text="", host=None, lost=True):
        def answer():
            asked = muster("why", "--json", env={"MUSTER_ROOT": job.root}, host=host)
            report = asked.json if asked.returncode in (0, 1) else {}
            fits = report.get("state") == state and bool(report["lost_root"]) == lost
            return fits and text in asked.stdout and report

        return wait_until(answer, f"the state {state}")

    return ask


def formed(job, *steps, **options):
    ranks = job.start_all("init", *steps, "stdin", **options)
    for rank in ranks:
        assert rank.result("init").ok
    return ranks


def do(ranks, *steps):
    for rank in ranks:
        rank.do(*steps)


@pytest.fixture
def hosted_job(network, musterd, new_job):
    """Gives a daemon on n1, and a job that it hosts, with two ranks on each of n2, n3 and n4."""
    first, *hosts = network.add_hosts(4)
    daemon = musterd(host=first)
    job = new_job(6, root=daemon.root, MUSTER_JOB="train")
    return daemon, job, hosts, formed(job, hosts=[host for host in hosts for _ in range(2)])


def test_a_straggler_is_named_on_every_host_after_the_daemon_has_died(hosted_job, why, muster):
    daemon, job, hosts, ranks = hosted_job
    before = why(job, "running", host=hosts[0], lost=False)
    daemon.kill()
    report = why(job, "running", '"joined":6', host=hosts[2])
    assert (report["run"], report["findings"]) == (before["run"], [])
    assert report["root"].startswith(hosts[0].ip)
    assert "rank 0 on n2 took over" in report["timeline"][0]["text"]

    do(ranks[:3] + ranks[4:], "all_reduce")
    for host in hosts:
        assert_blames(why(job, "stuck", "observed", host=host), "straggler", [3], hosts=["n3"])
        assert_blames(muster("why", "--json", host=host).json, "straggler", [3])
    ranks[3].do("all_reduce")
    job.assert_succeeds()


@pytest.mark.parametrize("fault", ["straggler", "silent", "collective_mismatch"])
@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_every_rank_is_told_the_culprit_without_the_daemon(hosted_job, why, loss, fault):
    daemon, job, hosts, ranks = hosted_job
    daemon.signal(loss)
    # A stall is what shows that a root is frozen.
    do(ranks[1:], "barrier")
    why(job, "stuck", "straggler", host=hosts[1])
    ranks[0].do("barrier")
    assert all(rank.result("barrier").ok for rank in ranks)

    others = ranks[:4] + ranks[5:]
    if fault == "silent":
        ranks[4].signal(signal.SIGSTOP)
    elif fault == "collective_mismatch":
        ranks[4].do("all_reduce op=max")
    do(others, "set_exec_timeout ms=6000", "all_reduce")
    for rank in others:
        assert_blames(rank.result("all_reduce"), fault, [4], hosts=["n4"])


def test_a_deputy_gives_way_to_a_root_that_thaws_and_the_store_is_kept(hosted_job, why, muster):
    daemon, job, hosts, ranks = hosted_job
    ranks[0].do("store_set key=k value=kept")
    assert ranks[0].result("store_set").ok
    daemon.signal(signal.SIGSTOP)
    do(ranks[1:], "barrier")
    why(job, "stuck", "straggler", host=hosts[1])
    daemon.signal(signal.SIGCONT)
    assert_blames(why(job, "stuck", "straggler", host=hosts[1], lost=False), "straggler", [0])
    ranks[0].do("barrier")
    ranks[5].do("store_get key=k timeout_ms=30000")
    assert ranks[5].result("store_get").value == "kept"
    job.assert_succeeds()
    # Nothing of the deputy is left, to be taken for a job that was lost.
    assert "failed" not in muster("jobs", "--json", host=hosts[0]).stdout


def test_the_next_rank_takes_over_from_a_deputy_that_freezes(hosted_job, why):
    daemon, job, hosts, ranks = hosted_job
    daemon.kill()
    why(job, "running", '"joined":6', host=hosts[2])
    ranks[0].signal(signal.SIGSTOP)
    do(ranks[1:], "all_reduce")
    report = why(job, "stuck", '"confidence":"likely"', host=hosts[2])
    assert_blames(report, "silent", [0], hosts=["n2"])
    ranks[0].signal(signal.SIGCONT)
    ranks[0].do("all_reduce")
    assert why(job, "running", report["root"], host=hosts[0])["findings"] == []
    job.assert_succeeds()


def test_only_the_larger_side_of_a_partition_names_the_other(hosted_job, why):
    daemon, job, hosts, ranks = hosted_job
    daemon.kill()
    why(job, "running", '"joined":6', host=hosts[2])
    # A link that is yet to be made would fail the job before the partition ends.
    do(ranks, "all_reduce")
    assert all(rank.result("all_reduce").ok for rank in ranks)
    hosts[0].drop("iifname eth0")
    do(ranks, "all_reduce")
    report = why(job, "stuck", '"confidence":"likely"', host=hosts[1])
    assert_blames(report, "silent", [0, 1], hosts=["n2"])
    report = why(job, "stuck", '"cause":"silent"', host=hosts[0])
    assert {finding["confidence"] for finding in report["findings"]} == {"unknown"}
    hosts[0].stop_dropping()
    job.assert_succeeds()


def test_why_names_a_frozen_rank_that_holds_the_root(network, new_job, why):
    hosts = network.add_hosts(3)
    job = new_job(3, root="n1:29400")
    ranks = formed(job, hosts=hosts)
    ranks[0].signal(signal.SIGSTOP)
    do(ranks[1:], "all_reduce")
    for host in hosts[1:]:
        report = why(job, "stuck", '"cause":"silent"', host=host)
        assert_blames(report, "silent", [0], hosts=["n1"], confidence="likely")
    ranks[0].signal(signal.SIGCONT)
    ranks[0].do("all_reduce")
    job.assert_succeeds()


@pytest.mark.parametrize("end", ["raise signal=9", "exit"])
def test_a_child_that_outlives_the_rank_with_the_root_is_still_explained(new_job, end):
    job = new_job(4)
    ranks = formed(job)
    do(ranks[1:], "subgroup ranks=1,2,3 as=rest", "set_exec_timeout comm=rest ms=8000")
    assert all(rank.result("set_exec_timeout").ok for rank in ranks[1:])
    ranks[0].do(end)
    ranks[0].wait()
    do(ranks[1:3], "all_reduce comm=rest")
    for rank in ranks[1:3]:
        assert_blames(rank.result("all_reduce"), "straggler", [3], confidence="observed")


def test_ranks_with_few_descriptors_start_no_deputy_and_go_on(new_job, musterd):
    daemon = musterd()
    job = new_job(12, root=daemon.root, MUSTER_JOB="train", MUSTER_DEBUG="info")
    ranks = formed(job, "barrier")
    for rank in ranks:
        assert rank.result("barrier").ok
        resource.prlimit(rank.pid, resource.RLIMIT_NOFILE, (47, 47))
    daemon.kill()
    do(ranks[1:], "set_exec_timeout ms=3000", "barrier")
    for rank in ranks[1:]:
        result = rank.result("barrier", 1)
        assert result.status == Status.TIMEOUT
        assert result.report["findings"][0]["confidence"] == "unknown"
    assert not any("standing in" in rank.stderr for rank in ranks)


@pytest.fixture
def stored(muster):
    """stored(**env) is what `muster why` says from the user's folder, or from a daemon too."""
    return lambda host=None, **env: muster("why", "--json", "train", env=env, host=host).json


@pytest.mark.parametrize("fault", [None, "raise signal=9"], ids=["healthy", "kill"])
def test_a_daemon_that_thaws_after_the_job_does_not_change_its_outcome(
    new_job, musterd, stored, fault
):
    daemon = musterd()
    env = {"MUSTER_JOB": "train", "MUSTER_DAEMON": daemon.socket, "MUSTER_DEBUG": "info"}
    job = new_job(3, root=daemon.root, **env)
    ranks = formed(job, "barrier")
    daemon.signal(signal.SIGSTOP)
    for rank in ranks:
        rank.wait_for_log("musterd has stopped answering")
    if fault:
        ranks[2].do(fault)
        do(ranks[:2], "barrier")
    for rank in ranks:
        rank.stdin.close()
        rank.wait()
    daemon.signal(signal.SIGCONT)
    state = "failed" if fault else "finished"

    def settled():
        report = stored(MUSTER_DAEMON=daemon.socket)
        return report["source"] == "root" and report["state"] in ("failed", "finished") and report

    report = wait_until(settled, "the daemon's own report")
    assert report["state"] == state
    if fault:
        assert_blames(report, "exited", [2])


def test_a_root_that_is_cut_off_names_nobody_and_the_majoritys_report_stays(
    network, new_job, stored
):
    hosts = network.add_hosts(4)
    job = new_job(4, root="n1:29400", MUSTER_JOB="train")
    ranks = formed(job, "all_reduce", "set_exec_timeout ms=12000", hosts=hosts)
    assert all(rank.result("set_exec_timeout").ok for rank in ranks)
    network.switch.sh("ip link set port1 nomaster")
    do(ranks, "all_reduce")
    assert ranks[0].result("all_reduce", 1).report["findings"][0]["confidence"] == "unknown"
    for rank in ranks[1:]:
        assert_blames(rank.result("all_reduce", 1), "silent", [0], hosts=["n1"])
    for rank in ranks[::-1]:
        rank.stdin.close()
        rank.wait()
    assert_blames(stored(hosts[2]), "silent", [0], hosts=["n1"])


def test_a_rank_whose_port_the_deputy_has_taken_is_not_blamed(network, new_job, musterd):
    host = network.add_host()
    daemon = musterd(host=host)
    host.daemon_socket = "none"
    job = new_job(4, root=daemon.root, MUSTER_JOB="train", MUSTER_PORT_RANGE="41000-41003")
    ranks = formed(job, "subgroup ranks=1,2,3 as=rest only=1,2,3", hosts=[host] * 4)
    ranks[0].do("exit")
    ranks[0].wait()
    daemon.kill()
    do([ranks[1], ranks[3]], "set_exec_timeout comm=rest ms=8000", "all_reduce comm=rest")
    assert_blames(ranks[1].result("all_reduce"), "straggler", [2])


def test_the_ranks_store_the_outcome_that_no_root_can(new_job, stored):
    job = new_job(3, MUSTER_JOB="train")
    ranks = formed(job, "barrier")
    assert all(rank.result("barrier").ok for rank in ranks)
    ranks[0].kill()
    do(ranks[1:], "barrier")
    for rank in ranks[1:]:
        rank.stdin.close()
        rank.wait()
    assert_blames(stored(), "exited", [0], confidence="observed")


def test_a_job_that_ends_just_after_its_root_was_killed_has_finished(new_job, musterd, stored):
    daemon = musterd()
    job = new_job(3, root=daemon.root, MUSTER_JOB="train")
    formed(job, "barrier")
    daemon.kill()
    job.assert_succeeds()
    assert stored()["state"] == "finished"
