"""What Muster tells without being asked in time: stalls, first causes, reruns, and who may read."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import PREFIX, assert_blames, expand, wait_until
from harness.daemons import scrape
from harness.running import form, tell, without
from harness.users import as_user, needs_root

WRAPPER = [PREFIX / "bin/muster", "run", "--"]
SYSTEM_PYTHON = Path("/usr/bin/python3")


@pytest.fixture
def ask(muster):
    """ask("why", ..., until=, env=) repeats a command until its JSON meets the condition."""

    def repeat(*args, until=lambda answer: True, **options):
        def answer():
            said = muster(*args, "--json", **options).json
            return "error" not in said and until(said) and said

        return wait_until(answer, f"muster {args}")

    return repeat


def causes(report):
    return [(each["cause"], each["ranks"], each["consequence"]) for each in report["findings"]]


def stuck_job(jobs):
    return any(job["state"] == "stuck" for job in jobs["jobs"])


def all_ended(report):
    return report["state"] == "failed" and sum(bool(each["how"]) for each in report["endings"]) == 3


def end_all(ranks, number):
    for rank in ranks:
        os.kill(rank.pid, number)
    for rank in ranks:
        rank.wait()


@pytest.mark.parametrize("root", ["embedded", "beside a daemon", "hosted"])
def test_a_cancel_is_the_consequence_of_the_stall_before_it(new_job, musterd, ask, muster, root):
    daemon = musterd() if root != "embedded" else None
    env = {"MUSTER_DAEMON": daemon.socket} if daemon else {}
    job = new_job(3, root=daemon.root if root == "hosted" else None, MUSTER_JOB="train", **env)
    ranks = form(job, under=WRAPPER)
    tell(without(ranks, 1), "barrier")
    ask("jobs", until=stuck_job, env=env)
    end_all(ranks, signal.SIGTERM)

    places = [env] + ([env | {"XDG_STATE_HOME": "/nowhere"}] if daemon else [])
    for place in places:
        report = ask("why", until=all_ended, env=place)
        assert causes(report) == [("straggler", "1", False), ("cancelled", "0-2", True)]
        cancel = report["findings"][1]
        assert cancel["detail"].startswith("ended by SIGTERM after waiting ")
        assert cancel["detail"].endswith(" for rank 1")
        assert f"pid {os.getpid()} " in cancel["evidence"][0]["text"]
        assert (report["state"], report["joined"]) == ("failed", 3)
        kinds = [event["kind"] for event in report["timeline"]]
        assert kinds[:6] == ["arrival", "arrival", "formed", "stall", "finding", "signal"]
        [listed] = ask("jobs", env=place)["jobs"]
        assert causes(listed) == causes(report)
    assert "after waiting" in muster("why", env=env).stdout
    if daemon:
        daemon.wait_for_log('"train" failed: ')
        assert daemon.stderr.count('"train" failed: ') == 1


@pytest.mark.parametrize("under", [WRAPPER, ()], ids=["wrapped", "bare"])
@pytest.mark.parametrize("root", ["embedded", "hosted"])
def test_the_cancel_of_a_healthy_job_blames_nobody(new_job, musterd, ask, muster, root, under):
    daemon = musterd() if root == "hosted" else None
    env = {"MUSTER_DAEMON": daemon.socket} if daemon else {}
    job = new_job(3, root=daemon.root if daemon else None, MUSTER_JOB="train", **env)
    ranks = form(job, under=under)
    ask("why", until=lambda report: report["elapsed_seconds"] > 1.5, env=env)
    # A scheduler signals all ranks within a moment, however busy this machine is.
    if not under:
        for rank in ranks:
            rank.signal(signal.SIGSTOP)
    end_all(ranks, signal.SIGTERM if under else signal.SIGKILL)
    seen = 3 if under or daemon else 0
    report = ask(
        "why", env=env, until=lambda r: r["state"] == "failed" and len(r["endings"]) >= seen
    )
    assert causes(report) == [("cancelled", "", False)]
    assert muster("why", "--suspect-hosts", env=env).stdout == ""


def test_a_death_during_a_stall_is_the_first_cause(new_job, ask):
    ranks = form(new_job(3, MUSTER_JOB="train"), under=WRAPPER)
    tell(without(ranks, 0), "barrier")
    ask("jobs", until=stuck_job)
    os.kill(ask("ranks")["ranks"][2]["pid"], signal.SIGKILL)
    ranks[2].wait()
    ranks[1].result("barrier")
    end_all(ranks[:2], signal.SIGTERM)
    report = ask("why", until=all_ended)
    finding = assert_blames(report, "exited", "2")
    assert "was killed by SIGKILL" in json.dumps(finding)
    assert not finding["follows_job"]
    assert causes(report)[-1] == ("cancelled", "0-1", True)


def test_a_stall_is_seen_logged_once_and_stored_without_a_question(
    network, new_job, musterd, ask, run
):
    hosts = network.add_hosts(2)
    daemons = [musterd("--metrics-listen", "127.0.0.1:9700", host=host) for host in hosts]
    job = new_job(3, root=f"{hosts[0].ip}:15000", MUSTER_JOB="train", MUSTER_TOKEN="secret")
    ranks = form(job, hosts=[hosts[0], hosts[1], hosts[1]])
    tell(without(ranks, 1), "barrier")
    ranks[0].wait_for_log("stuck for ")
    daemons[0].wait_for_log("is stuck for ")
    wait_until(lambda: list(daemons[0].state_dir.glob("*.report")), "the stored stall")

    for host in hosts:
        nowhere = {"XDG_STATE_HOME": "/nowhere"}
        [listed] = ask("jobs", host=host, env=nowhere)["jobs"]
        assert (listed["state"], listed["stuck_seconds"] >= 10) == ("stuck", True)
        assert_blames(listed, "straggler", "1", hosts=["n2"])
        script = (
            "from urllib.request import *; print(urlopen('http://127.0.0.1:9700/metrics').read())"
        )
        metrics = run([sys.executable, "-c", script], host=host).stdout
        assert 'init="1",state="stuck"} 3' in metrics
        assert 'init="1",state="running"' not in metrics

    tell([ranks[1]], "barrier")
    for host in hosts:
        ask("jobs", host=host, env=nowhere, until=lambda jobs: not stuck_job(jobs))
    job.assert_succeeds()
    assert ranks[0].stderr.count("stuck for ") == daemons[0].stderr.count("stuck for ") == 1
    report = ask("why", host=hosts[0], until=lambda report: report["state"] == "finished")
    assert report["findings"] == []
    assert "resumed" in [event["kind"] for event in report["timeline"]]
    assert [job["state"] for job in ask("jobs", host=hosts[0])["jobs"]] == ["finished"]


def test_a_stall_outlives_its_daemon_but_not_its_own_end(new_job, musterd, ask, muster):
    daemon = musterd()
    env = {"MUSTER_DAEMON": daemon.socket}
    job = new_job(2, root=daemon.root, MUSTER_JOB="train", **env)
    ranks = form(job)
    ranks[0].do("barrier")
    daemon.wait_for_log("stuck for ")
    wait_until(lambda: list(daemon.state_dir.glob("*.report")), "the stored stall")
    daemon.kill()
    stored = muster("why", "--json", "--state-dir", daemon.state_dir).json
    assert causes(stored) == [("straggler", "1", False), ("cancelled", "", True)]
    assert stored["findings"][1]["confidence"] == "unknown"

    musterd(like=daemon)
    ask("jobs", env=env, until=stuck_job)
    ranks[1].do("barrier")
    job.assert_succeeds()
    ask("why", env=env, until=lambda report: report["state"] == "finished")
    assert [job["state"] for job in ask("jobs", env=env)["jobs"]] == ["finished"]


def test_a_stopped_rank_outside_any_call_gives_one_answer(new_job, musterd, ask, muster, free_port):
    port = free_port()
    daemon = musterd("--metrics-listen", f"127.0.0.1:{port}")
    env = {"MUSTER_DAEMON": daemon.socket}
    ranks = form(new_job(3, MUSTER_JOB="train", **env), "store_set key=a value=b")
    ranks[1].signal(signal.SIGSTOP)
    wait_until(lambda: any('state="stuck"' in name for name in scrape(port) if "name=" in name))
    report = ask("why", env=env, until=lambda report: report["findings"])
    assert_blames(report, "stopped", "1")
    assert (report["state"], muster("why", env=env).returncode) == ("stuck", 1)
    [listed] = ask("jobs", env=env)["jobs"]
    assert (listed["state"], causes(listed)) == ("stuck", causes(report))
    assert [row["state"] for row in ask("ranks", env=env)["ranks"]] == [
        "running",
        "stopped",
        "running",
    ]


def test_without_a_daemon_why_finds_the_users_jobs_live_and_ended(new_job, ask, muster):
    first = new_job(2, MUSTER_JOB="first", MUSTER_TOKEN="secret")
    form(first)
    second = new_job(2, MUSTER_TOKEN="secret")
    form(second)
    shown = muster("why")
    title = shown.stdout.splitlines()[0]
    assert title.startswith(f"RUNNING  {second.root} (attempt 1)") and title.endswith("  rank")
    assert "other live jobs: first (rank, running)" in shown.stderr
    assert muster("why", "first").stderr == ""
    assert len(ask("ranks", "first")["ranks"]) == 2
    first.assert_succeeds()
    second.assert_succeeds()
    jobs = ask("jobs")["jobs"]
    assert [(job["job"], job["state"]) for job in jobs] == [
        (second.root, "finished"),
        ("first", "finished"),
    ]
    assert ask("why", "first")["state"] == "finished"
    assert muster("why", "third").returncode == 3


def test_a_report_has_times_the_user_the_command_and_who_aborted(new_job, ask, muster):
    before = time.time()
    ranks = form(new_job(2, MUSTER_JOB="train", USER="ada"))
    ranks[0].do("barrier")
    report = ask("why", until=lambda report: report["state"] == "stuck")
    [listed] = ask("jobs")["jobs"]
    assert before <= report["started_unix_seconds"] == listed["started_unix_seconds"] <= time.time()
    since = time.time() - report["started_unix_seconds"]
    assert report["elapsed_seconds"] <= listed["elapsed_seconds"] <= since
    version = muster("--version").stdout.split()[-1]
    assert (report["user"], report["program"], report["version"]) == ("ada", "rank", version)
    assert report["command"].endswith("rank init 'sleep ms=0' stdin")
    assert f"pid {ranks[1].pid}" in json.dumps(assert_blames(report, "straggler", "1"))
    text = muster("why", env={"TZ": "UTC"}).stdout
    assert time.strftime("%F %T UTC by ada", time.gmtime(report["started_unix_seconds"])) in text

    assert (
        muster(
            "abort", "--reason", "drain", env={"USER": "bo", "MUSTER_HOST_ID": "login"}
        ).returncode
        == 0
    )
    assert ranks[0].result("barrier").report["findings"][0]["cause"] == "aborted"
    report = ask("why")
    assert causes(report)[:2] == [("straggler", "1", False), ("aborted", "", True)]
    assert ("abort", "aborted by bo on login") in [
        (e["kind"], e["text"]) for e in report["timeline"]
    ]


@pytest.mark.parametrize("root", ["embedded", "hosted"])
def test_a_rerun_does_not_replace_the_last_report(new_job, musterd, ask, free_port, root):
    daemon = musterd() if root == "hosted" else None
    env = {"MUSTER_DAEMON": daemon.socket} if daemon else {}
    address = daemon.root if daemon else f"127.0.0.1:{free_port()}"
    for dead in (1, 2, None):
        job = new_job(3, root=address, MUSTER_JOB="train", MUSTER_ATTEMPT=1, **env)
        ranks = form(job)
        if dead:
            ranks[dead].kill()
            tell(without(ranks, dead), "barrier")
        for rank in ranks:
            rank.stdin.close()
            rank.wait()
    if daemon:
        daemon.signal(signal.SIGTERM)
        daemon.wait()
        musterd(like=daemon)
    jobs = ask("jobs", env=env)["jobs"]
    assert [causes(job)[:1] for job in jobs] == [
        [],
        [("exited", "2", False)],
        [("exited", "1", False)],
    ]
    assert ask("why", "train", env=env)["state"] == "finished"
    assert_blames(ask("why", "train", "--run", jobs[2]["run"], env=env), "exited", "1")


def test_a_wrapper_keeps_the_last_lines_and_passes_all_of_them_on(spawn, ask, free_port):
    script = r"seq 30000 >&2; printf '10%%\r99%%\n\033[2Jlast words\n' >&2; exit 9"
    env = {"MUSTER_RANK": 0, "MUSTER_WORLD_SIZE": 1, "MUSTER_ROOT": f"127.0.0.1:{free_port()}"}
    rank = spawn([*WRAPPER, "sh", "-c", script], env=env)
    assert rank.wait() == 9
    assert rank.stderr.split()[:30000] == [str(number) for number in range(1, 30001)]
    report = ask("why")
    finding = assert_blames(report, "exited", "0")
    assert "exited with status 9" in finding["detail"]
    quoted = [each["text"] for each in finding["evidence"] if each["label"] == "stderr"]
    assert (
        quoted
        == report["endings"][0]["stderr_lines"][-3:]
        == ["30000", "99%", r"\x1b[2Jlast words"]
    )


def test_what_a_rank_has_started_may_write_after_the_wrapper_has_ended(spawn, free_port, tmp_path):
    go = tmp_path / "go"
    script = f"(while [ ! -e {go} ]; do sleep 0.05; done; echo later >&2) &"
    env = {"MUSTER_RANK": 0, "MUSTER_WORLD_SIZE": 1, "MUSTER_ROOT": f"127.0.0.1:{free_port()}"}
    rank = spawn([*WRAPPER, "sh", "-c", script], env=env)
    assert rank.wait() == 0
    go.touch()
    rank.wait_for_log("later")


@pytest.fixture
def small_cgroup():
    """The file of tasks of a new cgroup with 64 MiB."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        limit = {"memory": "memory.limit_in_bytes", "": "memory.max"}.get(controller)
        parent = Path("/sys/fs/cgroup", controller, path.lstrip("/"))
        if not limit or not (parent / "cgroup.procs").exists():
            continue
        group = parent / f"muster-test-{os.getpid()}"
        with contextlib.ExitStack() as stack:
            try:
                group.mkdir()
                stack.callback(wait_until, lambda group=group: remove(group), "the cgroup to empty")
                (group / limit).write_text("64M")
            except OSError:
                continue
            yield group / "cgroup.procs"
            return
    pytest.skip("needs the right to make a memory cgroup")


def remove(group):
    with contextlib.suppress(OSError):
        group.rmdir()
    return not group.exists()


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("code", "recorded"),
    [("b'x' * 2**30", "an"), ("__import__('os').kill(__import__('os').getpid(), 9)", "no")],
)
def test_an_out_of_memory_kill_is_told_from_another(small_cgroup, run, ask, code, recorded):
    enter = ["sh", "-c", f'echo $$ > {small_cgroup} && exec "$@"', "sh"]
    done = run([*enter, "muster", "run", "-n", "1", "--", sys.executable, "-c", code])
    assert done.returncode == 137
    finding = assert_blames(ask("why"), "exited", "0")
    assert f"its cgroup recorded {recorded} out-of-memory kill" in json.dumps(finding)
    assert finding["follows_job"] == (recorded == "an")


@needs_root
@pytest.mark.skipif(not SYSTEM_PYTHON.exists(), reason="needs a Python that any user can run")
def test_only_the_jobs_user_and_administrators_see_its_secrets(
    musterd, spawn, run, install, free_port
):
    daemon = musterd()
    for folder in Path(daemon.socket).parents[:2]:
        folder.chmod(0o755)
    env = {"MUSTER_DAEMON": daemon.socket, "MUSTER_JOB": "train", "MUSTER_ROOT": daemon.root}
    wrapper = [*as_user(60001), install / "bin/muster", "run", "--"]
    ranks = [
        spawn(
            [*wrapper, *command],
            env=env | {"MUSTER_RANK": rank, "MUSTER_WORLD_SIZE": 2},
            cwd="/",
        )
        for rank, command in enumerate(
            [
                [install / "libexec/rank", "init name=1", "touch file=hunter2"],
                [SYSTEM_PYTHON, "-c", "input(); raise KeyError('hunter2')"],
            ]
        )
    ]

    def said(uid, *args):
        cli = [*as_user(uid), install / "bin/muster", *args]
        return run(cli, env={"MUSTER_DAEMON": daemon.socket}, cwd="/").stdout

    wait_until(lambda: "1 of 2 ranks" in said(60001, "why"), "the job")
    assert "hunter2" in said(60001, "why", "--json")
    assert "hunter2" not in said(60002, "why", "--json") + said(60002, "jobs", "--json")
    ranks[1].stdin.write(b"\n")
    assert [rank.wait() != 0 for rank in ranks] == [True, True]
    for uid in (60001, 0):
        assert "KeyError: 'hunter2', at <string>:1 in <module>" in said(uid, "why")
    report = json.loads(said(60002, "why", "--json"))
    assert expand(assert_blames(report, "exited", "1")["ranks"]) == {1}
    assert report["findings"][0]["follows_job"]
    remote = run(["muster", "why", "--json", "--root", daemon.root]).stdout
    assert '"exited"' in remote
    assert (
        "hunter2" not in json.dumps(report) + said(60002, "jobs", "--json") + remote + daemon.stderr
    )
