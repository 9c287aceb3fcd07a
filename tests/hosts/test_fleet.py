"""A bad host among simulated hosts that each have a musterd, as a login node sees it."""

import re
import sys
import time

import pytest

from harness import assert_blames, wait_until
from harness.daemons import parse_metrics
from harness.running import form

METRICS = "127.0.0.1:29702"


class Fleet:
    """n1 to n3 run jobs. The daemon on n4 sees none of them, and has the others as its peers."""

    def __init__(self, network, musterd, new_job, folder):
        self.n1, self.n2, self.n3, self.login = hosts = network.add_hosts(4)
        self._new_job = new_job
        key = folder / "cluster.key"
        key.write_text("k" * 32)
        key.chmod(0o600)
        self.daemons = {}
        for host in hosts:
            config = folder / f"{host.name}.toml"
            peers = ["10.77.0.[1-3]"] if host is self.login else []
            config.write_text(
                f'[admin]\nlisten = "*:29701"\ncluster_key_file = "{key}"\npeers = {peers}\n'
            )
            self.daemons[host] = musterd("--config", config, "--metrics-listen", METRICS, host=host)
            self.daemons[host].wait_for_log("is listening")

    def run(self, name, hosts, lose_on=None):
        """Runs a job with one rank on each host. The rank on `lose_on` is killed."""
        job = self._new_job(len(hosts), root=f"{hosts[0].name}:15000", MUSTER_JOB=name)
        ranks = form(job, hosts=hosts)
        if lose_on is None:
            job.assert_succeeds()
            return
        lost = hosts.index(lose_on)
        ranks.pop(lost).kill()
        for rank in ranks:
            rank.do("barrier")
            assert_blames(rank.result("barrier"), "exited", [lost], [lose_on.name])
        for rank in ranks:
            rank.stdin.close()
            rank.wait()


@pytest.fixture
def fleet(network, musterd, new_job, tmp_path, monkeypatch):
    # gRPC's client hands work between threads in ways that ThreadSanitizer cannot see.
    monkeypatch.setenv("TSAN_OPTIONS", "report_bugs=0")
    return Fleet(network, musterd, new_job, tmp_path)


@pytest.mark.parametrize("names", ["abc", "aaa"], ids=["three jobs", "three runs of one job"])
def test_the_host_that_three_jobs_lose_is_named_and_no_other(fleet, muster, run, tmp_path, names):
    n1, n2, n3 = fleet.n1, fleet.n2, fleet.n3
    began = time.time()
    for name, hosts in zip(names, ([n1, n2], [n3, n2], [n1, n2, n3]), strict=True):
        fleet.run(name, hosts, lose_on=n2)
    fleet.run("healthy", [n1, n3])

    def ask(*args, **env):
        # The simulated hosts share a file system, so keep the jobs' own records out of sight.
        return muster(*args, host=fleet.login, env={"XDG_STATE_HOME": tmp_path / "login"} | env)

    def jobs(*args):
        return sorted(job["job"] for job in ask("jobs", "--json", *args).json["jobs"])

    def counts(**env):
        hosts = ask("hosts", "--json", **env).json["hosts"]
        return [(host["host"], host["blamed"], host["jobs"]) for host in hosts]

    expected = [("n2", 3, 3), ("n1", 0, 3), ("n3", 0, 3)]
    wait_until(lambda: counts() == expected, "the daemons to store the reports")
    # As in a batch script, whose environment names the root of one job.
    assert counts(MUSTER_ROOT="n1:15000", MUSTER_JOB="healthy") == expected
    worst = ask("hosts", "--json", "--since", "1h").json["hosts"][0]
    assert (worst["causes"], worst["suspect"]) == ({"exited": 3}, True)
    assert began < worst["last_blamed_unix_seconds"] < time.time()
    (row,) = ask("hosts").stdout.splitlines()[1:]
    assert re.fullmatch(r"n2 +3 +3 +0\.44 +yes +\d{4}-\d\d-\d\d .* exited 3", row)
    assert ask("hosts", "--suspect-hosts").stdout == "n2\n"

    table = [line.split() for line in ask("jobs").stdout.splitlines()]
    assert [(row[0], row[-1]) for row in table] == [
        ("JOB", "BLAMED"),
        ("healthy", "-"),
        *[(name, "n2") for name in reversed(names)],
    ]
    wait_until(lambda: jobs("--state", "finished") == ["healthy"], "the healthy job's end")
    assert jobs("--host", "n2") == jobs("--state", "FAILED") == list(names)
    assert jobs("--host", "n[3-9]", "--user", "root", "--since", "2h") == [*names[1:], "healthy"]
    assert jobs("--user", "nobody") == jobs("--since", "1ms") == []

    fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
    for host, times in (n2, 3), (n1, 2):
        page = run([sys.executable, "-c", fetch, f"http://{METRICS}/metrics"], host=host).stdout
        blamed = {name: n for name, n in parse_metrics(page).items() if "host_blamed" in name}
        assert blamed == {'muster_host_blamed_jobs{host="n2",cause="exited"}': times}

    assert ask("hosts").stderr == ""
    fleet.daemons[n3].kill()
    for command in "hosts", "jobs":
        partial = ask(command, "--json")
        assert "no answer from 1 peer: 10.77.0.3" in partial.stderr
        assert ["10.77.0.3" in note for note in partial.json["not_checked"]] == [True]
    assert counts()[0] == ("n2", 3, 3)
