"""The alert rules and the metrics that they read, checked by Prometheus's own promtool."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import REPOSITORY, wait_until
from harness.daemons import fetch_metrics, hosted, parse_metrics, scrape
from harness.running import form

RULES = REPOSITORY / "config/prometheus/alerts.yml"
CASES = Path(__file__).with_name("alerts_test.yml")
HOSTILE = 'a"} 1\\'
KILL = f"raise signal={signal.SIGKILL.value}"


@pytest.fixture
def promtool():
    if "MUSTERTEST_PROMETHEUS" not in os.environ:
        pytest.skip("./dev test provides Prometheus on Debian 12")
    program = Path(os.environ["MUSTERTEST_PROMETHEUS"]) / "usr/bin/promtool"

    def check(*args, stdin=""):
        done = subprocess.run([program, *args], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


def label_names(text):
    """The names of the labels that each of Muster's series in the text has."""
    found = {}
    for metric, labels in re.findall(r"(muster_\w+)\{(.*)\}", text):
        found.setdefault(metric, set()).update(re.findall(r'(\w+)="(?:[^"\\]|\\.)*"', labels))
    return found


def test_the_rules_fire_when_they_should(promtool):
    promtool("check", "rules", RULES)
    promtool("test", "rules", CASES)


def test_a_daemon_exports_what_the_rules_read(promtool, musterd, muster, new_job, free_port):
    port = free_port()
    daemon = musterd("--metrics-listen", f"127.0.0.1:{port}")

    def start(name, hosts, steps):
        job = hosted(new_job, daemon, name, len(hosts))
        for rank, host in enumerate(hosts):
            job.start(rank, "init", *steps(rank), env={"MUSTER_HOST_ID": host})

    start("lost", ["n1", HOSTILE], lambda rank: ["barrier", f"{KILL} only=1", "barrier"])
    start(HOSTILE, ["n1", "n2"], lambda rank: ["stdin" if rank else "barrier"])
    start("slow", ["n1", "n3"], lambda rank: [f"sleep ms={50 + 50 * rank}", "barrier"] * 1500)
    form(hosted(new_job, daemon, "idle", 2))

    used = set(re.findall(r"muster_\w+", RULES.read_text()))
    assert len(used) == 5

    def complete():
        page = fetch_metrics(port)
        return used <= label_names(page).keys() and page

    page = wait_until(complete, f"samples of all of {used}")
    promtool("check", "metrics", stdin=page)
    exported = label_names(page)
    for metric, labels in label_names(CASES.read_text()).items():
        # Prometheus adds `instance`, and drops a label that is empty.
        assert labels - {"instance"} == exported[metric] - {"step"}, metric

    def series(metric):
        return {name: n for name, n in parse_metrics(page).items() if name.startswith(metric)}

    escaped = r'"a\"} 1\\"'
    ((stuck, seconds),) = series("muster_job_stuck_seconds").items()
    assert f"name={escaped}" in stuck and 'cause="straggler",ranks="1",hosts="n2"' in stuck
    assert seconds >= 2
    ((slow, ranks),) = series("muster_job_slow_ranks").items()
    assert 'name="slow"' in slow and 'ranks="1",hosts="n3"' in slow and ranks == 1
    assert series("muster_host_blamed_jobs") == {
        f'muster_host_blamed_jobs{{host={escaped},cause="exited"}}': 1,
        'muster_host_blamed_jobs{host="n3",cause="slow"}': 1,
    }

    env = {"MUSTER_DAEMON": daemon.socket}
    (row,) = muster("jobs", "--state", "stuck", env=env).stdout.splitlines()[1:]
    assert re.search(r" stuck [\d.ms]+s +2/2 .* straggler: rank 1 +n2$", row)
    # The list is bound for a command line, so it has only plain names.
    suspects = muster("hosts", "--suspect-hosts", env=env)
    assert suspects.stdout == "n3\n"
    assert "it is not a host name" in suspects.stderr


def test_only_a_hundred_hosts_are_exported(musterd, muster, new_job, free_port):
    port = free_port()
    daemon = musterd("--metrics-listen", f"127.0.0.1:{port}")
    # The last host fails two jobs, so it must be among the hundred.
    for number, host in enumerate([*range(103), 102]):
        job = hosted(new_job, daemon, f"job{number}", 1, MUSTER_HOST_ID=f"n{host}")
        job.start(0, "init", KILL).wait()

    def suspects():
        return muster("hosts", "--suspect-hosts", env={"MUSTER_DAEMON": daemon.socket}).stdout

    wait_until(lambda: suspects() == "n[0-102]\n", "every host to be blamed")
    wait_until(lambda: scrape(port).get('muster_host_jobs{host="n102"}') == 2, "the last job")
    assert sum(name.startswith("muster_host_blamed_jobs") for name in scrape(port)) == 100
