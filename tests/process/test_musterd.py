"""musterd by itself: its config, its store, its users, and the jobs that it hosts."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from harness.daemons import await_report, hosted, scrape, why
from harness.fixtures import staged
from harness.process import REPOSITORY, wait_until
from harness.reports import assert_blames
from harness.running import form, tell
from harness.users import as_user, needs_root


def fail_job(new_job, daemon, name):
    """Rank 1 of 2 never starts."""
    rank = hosted(new_job, daemon, name, 2, MUSTER_CONNECT_TIMEOUT="300ms").start(0, "init")
    assert not rank.result("init").ok
    rank.wait()


def records(daemon):
    return sorted(daemon.state_dir.glob("*.report"))


def stop(daemon):
    daemon.signal(signal.SIGTERM)
    assert daemon.wait() == 0


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('\nlisten = "n1:99999"', ":2: listen: "),
        ("listen = 29700", ':1: listen: "29700" is only a number'),
        ('listen = "off"', ':1: listen: "off" is no address'),
        ("[metrics]\nlisten = 0", ':2: metrics.listen: "0" is only a number'),
        ("[pages]\nlisten = true", ':2: pages.listen: "true" is no address'),
        ('[reports]\nmax_age = "soon"', ":2: reports.max_age: "),
        (
            "[reports]\n\nmax_cuont = 3",
            ":3: reports.max_cuont: no such key; did you mean reports.max_c",
        ),
        ("max_jobs = [1, 2]", ":1: max_jobs: "),
        ('\n\nhost_id = "n1', ":3: "),
        ('[admin]\nlisten = "127.0.0.1:1"', ":2: admin.listen: needs admin.cluster_key_file"),
        (
            '[admin]\ncluster_key_file = "/dev/null"',
            ":2: admin.cluster_key_file: /dev/null is open",
        ),
    ],
)
def test_config_error_gives_file_line_and_key(run, tmp_path, text, error):
    config = tmp_path / "musterd.toml"
    config.write_text(text)
    done = run([staged("bin/musterd"), "--config", config, "--check-config"])
    assert done.returncode == 2
    assert f"{config}{error}" in done.stderr


@pytest.mark.parametrize(("age", "warns"), [("14", True), ('"6M"', True), ('"14d"', False)])
def test_a_short_life_for_reports_gets_a_warning(run, tmp_path, age, warns):
    config = tmp_path / "musterd.toml"
    config.write_text(f"[reports]\nmax_age = {age}\n")
    done = run([staged("bin/musterd"), "--config", config, "--check-config"])
    assert done.returncode == 0
    assert ("reports.max_age: reports are deleted after only" in done.stderr) == warns


@pytest.mark.parametrize(
    ("key", "path", "warns"),
    [
        ("state_dir", "~/state", True),
        ("state_dir", "$HOME/state", True),
        ("socket", "unix:///run/m.sock", True),
        ("state_dir", "/srv/state~", False),
    ],
)
def test_a_path_that_is_not_expanded_gets_a_warning(run, tmp_path, key, path, warns):
    config = tmp_path / "musterd.toml"
    config.write_text(f'{key} = "{path}"\n')
    done = run([staged("bin/musterd"), "--config", config, "--check-config"])
    assert done.returncode == 0
    assert (f'{key}: "{path}" is taken letter by letter' in done.stderr) == warns


@pytest.mark.parametrize("off", ['"off"', '"None"', "false"])
def test_listeners_are_turned_off_by_name(network, spawn, tmp_path, off):
    host = network.add_host()
    keys = ("metrics.listen", "pages.listen", "admin.listen", "admin.socket")
    (tmp_path / "musterd.toml").write_text("".join(f"{key} = {off}\n" for key in keys))
    flags = ["--config", "musterd.toml", "--socket", "m.sock", "--state-dir", "state"]
    spawn([staged("bin/musterd"), *flags], host=host, cwd=tmp_path).wait_for_log("is listening")
    assert [line.split()[3] for line in host.sh("ss -Hltn").splitlines()] == ["*:29700"]
    assert {path.name for path in tmp_path.iterdir() if path.is_socket()} == {"m.sock"}


def test_sample_config_is_valid_and_version_is_the_clis(run, muster):
    program = staged("bin/musterd")
    sample = REPOSITORY / "config/musterd.toml"
    assert run([program, "--config", sample, "--check-config"]).returncode == 0
    assert run([program, "--version"]).stdout.split()[1] in muster("--version").stdout


def test_second_daemon_is_told_what_is_taken(musterd, run, free_port, tmp_path):
    first = musterd()
    spare = {
        "--listen": f"127.0.0.1:{free_port()}",
        "--socket": f"{first.socket}2",
        "--state-dir": tmp_path,
    }
    for flag, value, error in [
        ("--listen", first.address, f"pid {first.pid}"),
        ("--socket", first.socket, "another daemon listens"),
        ("--state-dir", first.state_dir, "another musterd uses"),
    ]:
        flags = [word for pair in (spare | {flag: value}).items() for word in pair]
        first.wait_for_log("is listening")
        second = run([staged("bin/musterd"), *flags])
        assert second.returncode == 1
        assert error in second.stderr
    assert Path(first.socket).exists()


def test_reload_applies_limits_and_survives_a_bad_file(musterd, muster, new_job, tmp_path):
    config = tmp_path / "musterd.toml"
    config.write_text("")
    daemon = musterd("--config", config)
    for name in "ab":
        fail_job(new_job, daemon, name)
    wait_until(lambda: len(records(daemon)) == 2)
    config.write_text("nonsense = 1")
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("keeping the old config")
    config.write_text("max_jobs = 7\n[reports]\nmax_count = 1")
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("without a restart")
    wait_until(lambda: len(records(daemon)) == 1)
    assert why(muster, daemon, "b")["state"] == "failed"


def test_reports_outlive_the_daemon_and_a_torn_one_costs_only_itself(musterd, muster, new_job):
    daemon = musterd()
    fail_job(new_job, daemon, "torn")
    [torn] = wait_until(lambda: records(daemon))
    fail_job(new_job, daemon, "../kept")
    before = why(muster, daemon, "../kept")
    stop(daemon)
    assert muster("why", "../kept", "--json", "--state-dir", daemon.state_dir).json == before
    torn.write_bytes(torn.read_bytes()[:-3])

    daemon = musterd(like=daemon)
    assert why(muster, daemon, "../kept") == before
    assert why(muster, daemon, "torn") is None
    assert "torn or corrupt" in daemon.stderr
    assert Path(f"{torn}.unreadable").exists()


def test_witness_keeps_the_report_of_an_embedded_root(musterd, muster, new_job):
    daemon = musterd()
    job = new_job(3, MUSTER_JOB="train", MUSTER_DAEMON=daemon.socket)
    ranks = job.start_all("init", "barrier", "stdin")
    for rank in ranks:
        assert rank.result("barrier").ok
    assert why(muster, daemon, "train")["state"] == "running"
    ranks[1].kill()
    for rank in ranks[0], ranks[2]:
        rank.do("barrier")
        rank.stdin.close()
        rank.wait()
    stop(daemon)
    assert_blames(why(muster, musterd(like=daemon), "train"), "exited", "1")


def test_clean_end_is_stored_as_finished(musterd, muster, new_job):
    daemon = musterd()
    job = new_job(2, MUSTER_JOB="train", MUSTER_DAEMON=daemon.socket)
    job.start_all("init", "barrier")
    job.assert_succeeds()
    assert await_report(muster, daemon, "train", state="finished")["findings"] == []


def test_with_the_root_down_the_node_says_what_it_saw(musterd, muster, new_job):
    daemon = musterd()
    job = new_job(2, MUSTER_JOB="train", MUSTER_DAEMON=daemon.socket)
    job.start(1, "init")
    [finding] = wait_until(lambda: (why(muster, daemon, "train") or {}).get("findings"))
    assert finding["cause"] == "root_unreachable"
    assert job.root in finding["detail"]


def test_rerun_is_not_failed_by_the_last_runs_dead(musterd, muster, new_job):
    daemon = musterd()
    job = new_job(2, MUSTER_JOB="train", MUSTER_DAEMON=daemon.socket)
    doomed = job.start(1, "init")
    await_report(muster, daemon, "train", state="joining")
    doomed.kill()
    assert_blames(await_report(muster, daemon, "train", state="failed"), "exited", "1")
    job.start(0, "init", "barrier")
    await_report(muster, daemon, "train", state="joining", joined=1)
    job.start(1, "init", "barrier")
    job.assert_succeeds()


def test_full_disk_stops_no_rendezvous_and_loses_no_report(network, musterd, muster, new_job):
    host = network.add_host()
    daemon = musterd(host=host)
    stop(daemon)
    host.sh(f"""
        mount -t tmpfs -o size=16k tmpfs {daemon.state_dir}
        head -c 16384 /dev/zero > {daemon.state_dir}/ballast""")
    daemon = musterd(like=daemon)
    for name in "ab":
        job = hosted(new_job, daemon, name, 2)
        job.start_all("init", "all_reduce", hosts=[host, host])
        job.assert_succeeds()
        await_report(muster, daemon, name, state="finished")
    daemon.wait_for_log("No space left")
    host.sh(f"rm {daemon.state_dir}/ballast")
    daemon.wait_for_log("again")
    assert daemon.stderr.count("No space left") == 1
    daemon.kill()
    daemon = musterd(like=daemon)
    assert [why(muster, daemon, name)["state"] for name in "ab"] == ["finished"] * 2


def test_jobs_are_isolated_by_name_and_token(musterd, muster, new_job):
    daemon = musterd()
    jobs = [
        hosted(new_job, daemon, name, 2, MUSTER_TOKEN=token)
        for name, token in [("a", None), ("a", "one"), ("a", "two"), ("b", "one")]
    ]
    for job in jobs:
        job.start(0, "init", "all_reduce")
    host, port = daemon.address.split(":")
    strangers = [socket.create_connection((host, int(port))) for _ in range(100)]
    clash = hosted(new_job, daemon, "a", 2, MUSTER_TOKEN="three")
    for rank in [clash.start(0, "init"), clash.start(0, "init")]:
        assert_blames(rank.result("init"), "duplicate_rank", "0")
    for job in jobs:
        job.start(1, "init", "all_reduce")
    for job in jobs:
        job.assert_succeeds()
    for stranger in strangers:
        stranger.close()
    assert why(muster, daemon, "a", MUSTER_TOKEN="one")["state"] == "finished"
    assert why(muster, daemon, "a", MUSTER_TOKEN="three")["state"] == "failed"


def test_restart_during_a_join_and_during_a_run(musterd, muster, new_job):
    """The daemon that hosts the root is killed while ranks join, and again while they run."""
    daemon = musterd()
    job = hosted(new_job, daemon, "train", 3)
    job.start_all("init", "stdin", ranks=[0, 1])
    await_report(muster, daemon, "train", joined=2)
    daemon.kill()
    daemon = musterd(like=daemon)
    job.start(2, "init", "stdin")
    for rank in job.ranks.values():
        assert rank.result("init").ok

    daemon.kill()
    for rank in job.ranks.values():
        rank.do("all_reduce repeat=50")
    for rank in job.ranks.values():
        assert rank.result("all_reduce").ok
    daemon = musterd(like=daemon)
    await_report(muster, daemon, "train", state="running", joined=3)
    for rank in job.ranks.values():
        rank.do("all_reduce repeat=50")
    job.assert_succeeds()


def test_frozen_daemon_delays_no_rank(musterd, new_job):
    daemon = musterd()
    daemon.signal(signal.SIGSTOP)
    job = new_job(2, MUSTER_DAEMON=daemon.socket)
    job.start_all("init", "all_reduce")
    job.assert_succeeds()


def test_metrics(musterd, muster, new_job, free_port):
    port = free_port()
    daemon = musterd("--metrics-listen", f"127.0.0.1:{port}")
    fail_job(new_job, daemon, "failed")
    hosted(new_job, daemon, 'a"} 1', 3).start(0, "init")
    await_report(muster, daemon, 'a"} 1', joined=1)
    wait_until(lambda: scrape(port)["musterd_processes"] == 1)
    metrics = scrape(port)
    assert metrics['musterd_jobs{state="joining"}'] == 1
    assert metrics['musterd_jobs_ended_total{state="failed"}'] == 1
    assert metrics["musterd_stored_reports"] == 1
    [size] = [
        v for name, v in metrics.items() if name.startswith(r'muster_job_ranks{name="a\"} 1"')
    ]
    assert size == 3
    [suspects] = [v for name, v in metrics.items() if 'suspects{name="failed"' in name]
    assert suspects == 1


def test_metrics_on_every_address_are_served_on_both_families(network, musterd, run):
    host = network.add_host(ipv6=True)
    musterd("--metrics-listen", "*:9700", host=host)

    def fetch(address, path):
        code = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
        return run([sys.executable, "-c", code, f"http://{address}:9700{path}"], host=host)

    for address in host.ip, f"[{host.ip6}]":
        assert "\nmusterd_connections 0\n" in fetch(address, "/metrics").stdout
    assert "404" in fetch(host.ip, "/other").stderr


@needs_root
@pytest.mark.parametrize("token", [None, "secret"])
def test_users_read_but_do_not_abort_each_others_jobs(
    musterd, muster, new_job, run, install, token
):
    daemon = musterd()
    for folder in Path(daemon.socket).parents[:2]:
        folder.chmod(0o755)
    job = hosted(new_job, daemon, "train", 2, MUSTER_TOKEN=token)
    job.program = install / "libexec/rank"
    rank = job.start(0, "init", under=as_user(60001))
    await_report(muster, daemon, "train", joined=1)

    def cli(uid, *args):
        return run(
            [*as_user(uid), install / "bin/muster", *args], env={"MUSTER_DAEMON": daemon.socket}
        )

    assert cli(60002, "why", "train", "--json").json["state"] == "joining"
    assert cli(60002, "abort", "train").returncode != 0
    assert cli(60002, "extend", "train", "--by", "1m").returncode != 0
    assert why(muster, daemon, "train")["state"] == "joining"
    assert cli(60001, "abort", "train").returncode == 0
    assert rank.result("init").report["findings"][0]["cause"] == "aborted"


@needs_root
def test_runs_for_an_ordinary_user_with_no_config(network, spawn, new_job, run, install):
    host = network.add_host()
    home = install / "home"
    home.mkdir()
    os.chown(home, 60001, 60001)
    host.sh("mount -t tmpfs tmpfs /run")
    env = {"HOME": home, "XDG_RUNTIME_DIR": home, "XDG_STATE_HOME": None, "MUSTER_DAEMON": None}
    daemon = spawn([*as_user(60001), install / "bin/musterd"], env=env, host=host)
    daemon.wait_for_log("is listening")
    job = new_job(2, root=f"musterd://{host.name}", MUSTER_JOB="train", **env)
    job.program = install / "libexec/rank"
    job.start_all("init", "barrier", hosts=[host, host], under=as_user(60001))
    job.assert_succeeds()
    command = [*as_user(60001), install / "bin/muster", "why", "train"]
    assert run(command, env=env, host=host).returncode == 0
    wait_until(lambda: list(home.glob(".local/state/muster/*/*.report")))


@pytest.mark.parametrize("embedded", [False, True])
def test_why_shows_the_init_that_failed_and_not_the_newest(new_job, muster, musterd, embedded):
    daemon = musterd()
    root = None if embedded else daemon.root
    job = new_job(3, root=root, MUSTER_JOB="two", MUSTER_DAEMON=daemon.socket)
    ranks = form(job, "init as=second")
    ranks[2].do("all_reduce dtype=int32")
    tell(ranks[:2], "all_reduce")
    for rank in ranks:
        rank.result("all_reduce")
    assert_blames(why(muster, daemon), "collective_mismatch", "2")
    for rank in ranks:
        rank.stdin.close()
    for rank in ranks:
        rank.wait()
    assert_blames(why(muster, daemon), "collective_mismatch", "2")
    wait_until(lambda: why(muster, daemon, "--init", 2)["state"] == "finished")


def test_a_latecomer_that_finds_no_root_leaves_the_verdict_alone(new_job, muster, musterd):
    daemon = musterd()
    job = new_job(2, MUSTER_JOB="late", MUSTER_DAEMON=daemon.socket, MUSTER_CONNECT_TIMEOUT="1s")
    job.start(0, "init").wait()
    verdict = await_report(muster, daemon, "late", state="failed")
    assert_blames(job.start(1, "init").result("init"), "root_unreachable", "1")
    job.ranks[1].wait()
    assert why(muster, daemon, "late") == verdict


def test_an_unrelated_job_on_the_node_is_not_blamed(new_job, muster, musterd):
    daemon = musterd()
    jobs = [new_job(2, MUSTER_JOB=name, MUSTER_DAEMON=daemon.socket) for name in ("a", "b")]
    jobs[1].start(1, "init")
    await_report(muster, daemon, "b", state="joining")
    jobs[0].start(0, "init", env={"MUSTER_HOSTS": f"{socket.gethostname()}:2"})
    jobs[0].await_joined(1)
    assert_blames(why(muster, daemon, "a"), "not_started", "1")
