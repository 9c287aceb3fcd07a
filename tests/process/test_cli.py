"""The commands that ask about a job or steer it, on loopback."""

import json
import os
import re
import signal

import pytest

from harness import REPOSITORY, Status, assert_blames, wait_until

COMMANDS = ["why", "jobs", "hosts", "ranks", "topo", "watch", "extend", "abort", "doctor"]


@pytest.fixture
def until(muster):
    """until(*args, joined=2) asks `why` until the report has those fields, and returns it."""

    def ask(*args, env=None, **fields):
        def matching():
            report = muster("why", "--json", *args, env=env).json
            return report if fields.items() <= report.items() else None

        return wait_until(matching, f"a report with {fields}")

    return ask


@pytest.fixture
def joining(new_job, until):
    """Ranks 0 and 1 of a job of 4, waiting for two that are expected at another address."""
    job = new_job(4, MUSTER_JOB="train", MUSTER_HOSTS="localhost:2,127.0.0.2:2")
    job.start_all("init", "stdin", ranks=[0, 1])
    until("--root", job.root, joined=2)
    return job


@pytest.mark.parametrize("name", ["a\tb", os.fsdecode(b"caf\xe9")], ids=["tab", "latin-1"])
def test_why_finds_a_job_whose_name_is_not_printable(muster, new_job, name):
    job = new_job(2, MUSTER_JOB=name)
    job.start(0, "init")
    job.await_joined(1)
    assert_blames(muster("why", name, "--root", job.root, "--json").json, "never_connected", "1")


def test_why_names_the_missing_while_the_job_waits(muster, joining):
    why = muster("why", "--root", joining.root, "--json")
    assert (why.returncode, why.json["state"], why.json["job"]) == (1, "joining", "train")
    assert_blames(why.json, "never_connected", "2-3", ["127.0.0.2"])

    text = muster("why", env={"MUSTER_ROOT": joining.root}).stdout
    assert text.startswith("JOINING  train (attempt 1)  2 of 4 ranks")
    assert "Ranks 2-3 on 127.0.0.2 have not connected (observed)" in text
    assert "\x1b" not in text
    assert muster("why", "--root", joining.root, "--suspect-hosts").stdout == "127.0.0.2\n"

    other = muster("why", "other", "--root", joining.root)
    assert (other.returncode, other.stdout) == (3, "")


def test_colour_only_on_a_terminal(run, joining):
    command = ["script", "-qec", f"muster why --root {joining.root}", "/dev/null"]
    assert "\x1b[1;33mJOINING" in run(command, env={"TERM": "xterm"}).stdout
    plain = run(command, env={"TERM": "xterm", "NO_COLOR": "1"}).stdout
    assert plain.startswith("JOINING")


def test_jobs_and_ranks(muster, joining):
    (job,) = muster("jobs", "--root", joining.root, "--json").json["jobs"]
    assert (job["job"], job["joined"], job["world_size"]) == ("train", 2, 4)
    assert re.search(r"\ntrain .* joining +2/4 ", muster("jobs", "--root", joining.root).stdout)

    rows = muster("ranks", "--root", joining.root, "--json").json["ranks"]
    assert [row["state"] for row in rows] == ["joined", "joined", "missing", "missing"]
    assert [row["pid"] for row in rows[:2]] == [rank.pid for rank in joining.ranks.values()]
    assert re.search(r"\n3 +missing +127.0.0.2", muster("ranks", "--root", joining.root).stdout)

    early = muster("topo", "--root", joining.root)
    assert (early.returncode, early.stdout) == (3, "")


def test_ranks_reads_every_page(muster, new_job, until):
    job = new_job(50_000)
    job.start(0, "init")
    until("--root", job.root, joined=1)
    rows = muster("ranks", "--root", job.root, "--json").json["ranks"]
    assert [row["rank"] for row in rows] == list(range(50_000))


@pytest.mark.parametrize("order", [None, "3,0,4,1,2"])
def test_topo_shows_the_rings_that_the_ranks_use(muster, new_job, order):
    job = new_job(5, MUSTER_RING_ORDER=order)
    for rank, host in enumerate("ababa"):
        job.start(rank, "init", "topo", "stdin", env={"MUSTER_HOST_ID": host})
    rings = job.ranks[0].result("topo").rings
    topo = muster("topo", "--root", job.root, "--json").json
    assert topo["rings"] == rings
    assert {host["host"]: host["ranks"] for host in topo["hosts"]} == {"a": "0,2,4", "b": "1,3"}
    assert re.search(r"\nb +127.0.0.1 +1,3\n", muster("topo", "--root", job.root).stdout)
    dot = muster("topo", "--root", job.root, "--dot").stdout
    assert " -> ".join(map(str, [*rings[0], rings[0][0]])) in dot

    healthy = muster("why", "--root", job.root, "--suspect-hosts")
    assert (healthy.returncode, healthy.stdout) == (0, "")
    job.assert_succeeds()


def test_watch_prints_each_change(spawn, joining):
    flags = ["--root", joining.root, "--interval", "20ms", "--until-running"]
    text, lines = spawn(["muster", "watch", *flags]), spawn(["muster", "watch", "--json", *flags])
    for rank, percent in (2, 50), (3, 75):
        wait_until(lambda p=percent: f"] {p}%" in text.stdout)
        wait_until(lambda n=rank: f'"joined":{n}' in lines.stdout)
        joining.start(rank, "init", "stdin")
    assert (text.wait(), lines.wait()) == (0, 0)
    assert text.stdout.count("] 50%") == 1
    assert "Rank 3 on 127.0.0.2 has not connected" in text.stdout
    assert json.loads(lines.stdout.splitlines()[-1])["state"] == "running"


def test_extend_moves_the_deadline(muster, joining, until):
    before = until("--root", joining.root)["timeout_seconds"]
    done = muster("extend", "--root", joining.root, "--by", "5m")
    assert (done.returncode, done.stdout) == (0, "extended train by 5m\n")
    assert until("--root", joining.root)["timeout_seconds"] == pytest.approx(before + 300, abs=1)


def test_abort_reaches_every_rank(muster, joining):
    done = muster("abort", "--root", joining.root, "--reason", "draining n3", "--json")
    assert (done.returncode, done.json["state"]) == (0, "failed")
    for rank in joining.ranks.values():
        result = rank.result("init")
        assert result.status == Status.ABORTED
        assert_blames(result, "aborted", "")
        assert "draining n3" in result.error


def test_root_info_carries_the_secret(muster, new_job, until, tmp_path):
    info = tmp_path / "info"
    rank = new_job(2, MUSTER_ROOT=None).start(0, f"root file={info}", f"init info={info}")
    rank.result("root")
    report = until("--root-info", info, joined=1)
    assert_blames(report, "never_connected", "1")

    denied = muster("abort", "--root", report["root"])
    assert denied.returncode == 3
    assert "MUSTER_TOKEN" in denied.stderr
    assert muster("abort", "--root-info", info).returncode == 0
    assert rank.result("init").status == Status.ABORTED


def test_abort_does_not_guess_among_jobs(muster, musterd, new_job, until):
    daemon = musterd()
    env = {"MUSTER_DAEMON": daemon.socket}
    ranks = {}
    for name in "one", "two":
        ranks[name] = new_job(2, root=daemon.root, MUSTER_JOB=name, **env).start(0, "init")
        until(name, "--root", daemon.root, joined=1)
    unnamed = muster("abort", env=env)
    assert unnamed.returncode == 2
    assert "name one" in unnamed.stderr
    assert muster("abort", "one", env=env).returncode == 0
    assert ranks["one"].result("init").status == Status.ABORTED
    assert muster("why", "two", "--json", env=env).json["state"] == "joining"


def test_local_daemon_leads_to_the_root_and_then_stands_in(muster, musterd, new_job, until):
    env = {"MUSTER_DAEMON": musterd().socket}
    job = new_job(3, MUSTER_JOB="train", **env)
    first, second, _ = job.start_all("init", "stdin")
    until(env=env, state="running", joined=3)
    assert len(muster("ranks", "--json", env=env).json["ranks"]) == 3
    assert muster("why", env=env).stderr == ""

    first.signal(signal.SIGSTOP)
    frozen = muster("why", "--json", "--timeout", "500ms", env=env)
    assert_blames(frozen.json, "stopped", "0")
    assert "what the local musterd has" in frozen.stderr

    first.kill()
    second.do("barrier")
    assert_blames(second.result("barrier"), "exited", "0")
    for args in [], ["train"], ["--root", job.root]:
        assert_blames(until(*args, env=env, state="failed"), "exited", "0")
    # The daemon's job is not taken for that of another root.
    assert muster("why", "--root", new_job(1).root, env=env).returncode == 3


@pytest.mark.parametrize("command", ["why", "jobs", "ranks", "topo", "abort"])
def test_cannot_tell(muster, free_port, command):
    nowhere = muster(command)
    assert nowhere.returncode == 3
    assert "--root" in nowhere.stderr
    closed = muster(command, "--root", f"127.0.0.1:{free_port()}", "--json")
    assert closed.returncode == 3
    assert "refused" in closed.json["error"]


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["wye"], "wye"),
        (["why", "--jsno"], "--jsno"),
        (["why", "--root", "127.0.0.1"], "--root"),
        (["why", "--root-info", "/nonexistent"], "No such file"),
        (["why", "--root-info", "/dev/zero"], "--root-info"),
        (["why", "--root", "127.0.0.1:1", "--root-info", "x"], "only one"),
        (["why", "--x\x1b[2J"], r"\x1b[2J"),
        (["jobs", "--host", "n[1-"], "--host"),
        (["jobs", "--state", "hung"], "joining, running, stuck, failed, finished"),
        (["hosts", "--since", "01/02/2026"], "year first"),
        (["extend"], "--by"),
        (["extend", "--by", "soon"], "duration"),
        (["bench"], "all_reduce"),
    ],
)
def test_usage_errors(muster, args, named):
    done = muster(*args)
    assert done.returncode == 2
    assert named in done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help(muster, command):
    assert f"\n  {command} " in muster("--help").stdout
    done = muster(command, "--help")
    assert done.returncode == 0
    assert "--json" in done.stdout
    assert "-- COMMAND" not in done.stdout


def test_the_usage_of_run_shows_its_command(muster):
    assert "muster run [OPTIONS] -- COMMAND [ARG...]\n" in muster("run", "--help").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("w", "watch why"),
        ("why --su", "--suspect-hosts"),
        ("why --root-info ''", ""),
        ("hosts --s", "--since --state-dir --suspect-hosts"),
        ("bench red", "reduce reduce_scatter"),
        ("bench reduce -n 5 -o m", "max min"),
    ],
)
def test_completion(run, typed, offered):
    script = f"""source <(muster completion bash)
        COMP_WORDS=(muster {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _muster; echo "${{COMPREPLY[*]}}" """
    assert run(["bash", "-c", script]).stdout == offered + "\n"


def checks(doctor):
    return {check["name"]: check for check in doctor.json["checks"]}


def test_doctor_on_a_sound_host(muster, musterd):
    daemon = musterd()
    env = {"MUSTER_DAEMON": daemon.socket, "MUSTER_ROOT": daemon.root, "MUSTER_TOKN": "x"}
    doctor = muster("doctor", "--json", env=env)
    assert (doctor.returncode, doctor.json["ok"]) == (0, True)
    found = checks(doctor)
    assert [found[name]["level"] for name in ("daemon", "root", "shm")] == ["ok"] * 3
    assert "127.0.0.1 on lo" in found["address"]["text"]
    assert "MUSTER_TOKEN" in found["variable"]["text"]
    assert re.search(r"\n  ok +root +musterd://", muster("doctor", env=env).stdout)


def test_doctor_finds_faults(muster, run, free_port):
    for env, name, text in [
        ({"MUSTER_ROOT": f"musterd://127.0.0.1:{free_port()}"}, "root", "refused"),
        ({"MUSTER_SOCKET_IFNAME": "=none0"}, "address", "MUSTER_SOCKET_IFNAME"),
        ({"MUSTER_CONNECT_TIMEOUT": "soon"}, "variable", "MUSTER_CONNECT_TIMEOUT"),
    ]:
        doctor = muster("doctor", "--json", env=env)
        assert doctor.returncode == 1
        assert [c["name"] for c in doctor.json["checks"] if c["level"] == "fail"] == [name]
        assert text in checks(doctor)[name]["text"]
    limited = ["prlimit", "--nofile=64", "muster", "doctor", "--json"]
    assert checks(run(limited, env={"MUSTER_WORLD_SIZE": 200}))["open files"]["level"] == "warn"


def test_hosts_counts_the_first_releases_reports(muster):
    state = ["--state-dir", REPOSITORY / "tests/compatibility/0.1.0/state"]
    (host,) = muster("hosts", "--json", *state).json["hosts"]
    assert (host["host"], host["blamed"], host["jobs"]) == ("n1", 3, 3)
    assert host["causes"] == {"exited": 2, "not_started": 1}
    nobodys = muster("jobs", "--json", "--user", "alice", *state).json
    assert nobodys["jobs"] == []
    assert "left out 4 reports" in nobodys["not_checked"][0]
