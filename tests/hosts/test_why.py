"""Every cause of a failed join, on simulated hosts that each have a musterd.

Six ranks are expected, two on each of n1, n2 and n3. The root is on n1, and `why` is asked on n2.
"""

import signal

import pytest

from harness import Status, assert_blames, wait_until

WRAPPER = ["muster", "run", "--"]
PORT = 15000

# Passes one rank's connection on to the root, with another protocol in its hello.
AS_PROTOCOL_99 = rf"""
import re, select, socket, sys
listener = socket.create_server(("127.0.0.1", {PORT}))
print("listening", flush=True)
rank, root = listener.accept()[0], socket.create_connection(tuple(sys.argv[1:]))
while data := (ready := select.select([rank, root], [], [])[0][0]).recv(1 << 16):
    if ready is rank:
        root.sendall(re.sub(rb"(?s)\x08.(?=\x12.\d+\.\d+\.\d+)", b"\x08\x63", data))
    else:
        rank.sendall(data)
"""


class Cluster:
    def __init__(self, network, musterd, new_job, muster, hosted):
        self.n1, self.n2, self.n3 = self.hosts = network.add_hosts(3)
        self.daemons = [musterd(host=host) for host in self.hosts]
        self.hosted = hosted
        self.root = "musterd://n1" if hosted else f"n1:{PORT}"
        self.job = new_job(6, root=self.root, MUSTER_JOB="train", MUSTER_HOSTS="n[1-3]:2")
        self._muster = muster

    def start(self, *ranks, steps=("init", "stdin"), host=None, **options):
        return [
            self.job.start(rank, *steps, host=host or self.hosts[rank // 2], **options)
            for rank in ranks
        ]

    def why(self, *args, host=None):
        return self._muster("why", *args, host=host or self.n2)

    def report(self, cause=None, ranks=None, host=None, **fields):
        """The first report with that root cause and those fields. Processes take time to start."""
        seen = {}

        def matching():
            seen.clear()
            seen.update(self.why("--json", host=host).json)
            first = (seen.get("findings") or [{}])[0]
            blames = cause is None or (first.get("cause"), first.get("ranks")) == (cause, ranks)
            return blames and fields.items() <= seen.items()

        try:
            wait_until(matching, f"{cause} of {ranks} with {fields}")
        except AssertionError as error:
            raise AssertionError(f"{error}, and last saw {seen}") from None
        return seen

    def suspect_hosts(self):
        return self.why("--suspect-hosts").stdout.strip()


@pytest.fixture(params=["embedded", "hosted"])
def cluster(request, network, musterd, new_job, muster):
    return Cluster(network, musterd, new_job, muster, hosted=request.param == "hosted")


def test_not_started_and_then_all_is_well(cluster):
    cluster.start(0, 1, 2)
    report = cluster.report(state="joining", joined=3)
    assert_blames(report, "not_started", "3-5", ["n2", "n3"], "likely")
    assert (report["waiting"], report["waiting_hosts"]) == ("0-2", ["n1", "n2"])
    assert cluster.suspect_hosts() == "n[2-3]"
    # n3 has no rank of the job, so its daemon cannot lead to the root.
    elsewhere = cluster.why("--root", cluster.root, "--json", host=cluster.n3)
    assert_blames(elsewhere.json, "not_started", "3-5", ["n2", "n3"])

    cluster.start(3, 4, 5)
    assert cluster.report(state="running", joined=6)["findings"] == []
    assert cluster.suspect_hosts() == ""
    cluster.job.assert_succeeds()
    cluster.report(state="finished")
    assert cluster.why().returncode == 0


def test_never_connected_where_there_is_no_daemon(cluster):
    cluster.daemons[2].kill()
    cluster.start(0, 1, 2, 3)
    report = cluster.report(state="joining", joined=4)
    assert_blames(report, "never_connected", "4-5", ["n3"])
    assert any("n3" in item for item in report["not_checked"])


def test_not_joining(cluster):
    cluster.start(0, 1, 2, 3, 5)
    cluster.start(4, steps=["stdin"], under=WRAPPER)
    report = cluster.report("not_joining", "4", state="joining", joined=5)
    assert_blames(report, "not_joining", "4", ["n3"], "observed")


def test_cannot_reach_root(cluster):
    cluster.n1.drop(f"ip saddr {cluster.n3.ip} tcp dport {{ {PORT}, 29700 }}")
    cluster.start(0, 1, 2, 3)
    cluster.start(4, 5, env={"MUSTER_SOCKET_IFNAME": "eth0"})
    report = cluster.report("cannot_reach_root", "4-5", state="joining", joined=4)
    finding = assert_blames(report, "cannot_reach_root", "4-5", ["n3"], "observed")
    assert "MUSTER_SOCKET_IFNAME" in str(finding["evidence"])
    assert cluster.suspect_hosts() == "n3"


def test_wrong_job(cluster):
    cluster.start(0, 1, 2, 3)
    cluster.start(4, 5, env={"MUSTER_JOB": "trian"})
    report = cluster.report("wrong_job", "4-5", state="joining", joined=4)
    assert "trian" in str(assert_blames(report, "wrong_job", "4-5", ["n3"]))
    assert cluster.suspect_hosts() == ""


def test_host_silent(cluster):
    cluster.n3.drop('iifname "eth0"')
    cluster.start(0, 1, 2, 3)
    assert_blames(cluster.report(state="joining", joined=4), "host_silent", "4-5", ["n3"])


def test_stopped_before_init(cluster):
    cluster.start(0, 1, 2, 3, 4)
    cluster.start(5, steps=[f"raise signal={signal.SIGSTOP.value}"], under=WRAPPER)
    report = cluster.report("stopped", "5", state="joining", joined=5)
    assert_blames(report, "stopped", "5", ["n3"], "observed")


def test_exit_before_init_fails_the_others_at_once(cluster):
    others = cluster.start(0, 1, 2, 3, 4, steps=["init"])
    cluster.report(joined=5)
    cluster.start(5, steps=["exit status=7"], under=WRAPPER)
    # The deadline is ten minutes away.
    for rank in others:
        result = rank.result("init")
        assert result.status == Status.PEER_FAILED
        assert_blames(result, "exited", "5", ["n3"])
        assert "status 7" in result.error
    assert_blames(cluster.report(state="failed"), "exited", "5", ["n3"], "observed")


def test_the_verdict_at_the_deadline_outlives_job_and_daemon(cluster, musterd):
    ranks = cluster.start(0, 1, 2, 3, 4, steps=["init"], env={"MUSTER_CONNECT_TIMEOUT": "4s"})
    for rank in ranks:
        assert rank.result("init").status == Status.TIMEOUT
        finding = assert_blames(rank.result("init"), "not_started", "5", ["n3"])
        rank.wait()
    assert cluster.report(state="failed")["findings"][0] == finding
    cluster.daemons[0].kill()
    cluster.daemons[1].signal(signal.SIGTERM)
    cluster.daemons[1].wait()
    left = cluster.why("--state-dir", cluster.daemons[1].state_dir, "--json")
    assert (left.returncode, left.json["findings"][0]) == (1, finding)
    musterd(like=cluster.daemons[1])
    assert cluster.why("train", "--json").json["findings"][0] == finding


def test_daemons_that_answer_after_every_hello_are_asked(network, musterd, new_job, muster):
    cluster = Cluster(network, musterd, new_job, muster, hosted=False)
    for daemon in cluster.daemons:
        daemon.signal(signal.SIGSTOP)
    cluster.start(0, 1, 2, 3, 4)

    def report():
        return cluster.why("--root", cluster.root, "--json").json

    wait_until(lambda: "5 of 6" in cluster.why("--root", cluster.root).stdout, "five hellos")
    for daemon in cluster.daemons:
        daemon.signal(signal.SIGCONT)
    wait_until(lambda: report()["findings"][0]["cause"] == "not_started", "the daemon's word")
    assert_blames(report(), "not_started", "5", ["n3"])


def test_duplicate_rank(cluster):
    cluster.start(0, 1, 2, 3)
    cluster.report(joined=4)
    cluster.start(3, host=cluster.n3)
    assert_blames(cluster.report(state="failed"), "duplicate_rank", "3", ["n2", "n3"])
    assert cluster.suspect_hosts() == ""


@pytest.mark.parametrize(
    ("env", "cause"),
    [({"MUSTER_WORLD_SIZE": 7}, "size_mismatch"), ({"MUSTER_ALGO": "ring"}, "setting_mismatch")],
)
def test_mismatch(cluster, env, cause):
    cluster.start(0, 1, 2, 3, 4)
    cluster.report(joined=5)
    cluster.start(5, env=env)
    assert_blames(cluster.report(state="failed"), cause, "5", ["n3"], "observed")


def test_root_unreachable(cluster):
    cluster.daemons[0].kill()
    (rank,) = cluster.start(2, steps=["init"], env={"MUSTER_CONNECT_TIMEOUT": "2s"})
    cluster.report("root_unreachable", "2")
    finding = assert_blames(rank.result("init"), "root_unreachable", "2", ["n2"])
    assert cluster.report(state="failed")["findings"][0] == finding


def test_version_mismatch(cluster, spawn):
    cluster.start(0, 1, 2, 3, 4)
    cluster.report(joined=5)
    port = cluster.daemons[0].address.rpartition(":")[2] if cluster.hosted else PORT
    proxy = spawn(["python3", "-c", AS_PROTOCOL_99, cluster.n1.ip, port], host=cluster.n3)
    wait_until(lambda: proxy.stdout, "the proxy")
    root = f"{'musterd://' if cluster.hosted else ''}127.0.0.1:{PORT}"
    cluster.start(5, env={"MUSTER_ROOT": root, "MUSTER_DAEMON": "none"})
    assert_blames(cluster.report(state="failed"), "version_mismatch", "5", ["n3"], "observed")


# An embedded root would end with rank 0, before the latecomer starts.
@pytest.mark.parametrize("cluster", ["hosted"], indirect=True)
def test_late(cluster):
    hurried = cluster.start(0, 1, 2, 3, 4, steps=["sleep ms=0", "stdin"])
    for rank in hurried:
        rank.result("sleep")
    for rank in hurried:
        rank.do("init timeout_ms=2000")
    assert all(rank.result("init").status == Status.TIMEOUT for rank in hurried)
    (rank,) = cluster.start(5, steps=["init"])
    assert_blames(rank.result("init"), "late", "5", ["n3"], "observed")
    # For the job as a whole, the cause is still that the rank was missing.
    assert_blames(cluster.report(state="failed"), "not_started", "5", ["n3"])


def test_stale_attempt(cluster):
    cluster.job.env["MUSTER_ATTEMPT"] = 2
    cluster.start(0, 1, 2, 3)
    cluster.report(joined=4)
    (rank,) = cluster.start(5, steps=["init"], env={"MUSTER_ATTEMPT": 1})
    assert_blames(rank.result("init"), "stale_attempt", "5", confidence="observed")
    assert_blames(cluster.report(state="failed", host=cluster.n3), "stale_attempt", "5")
    cluster.start(4, 5)
    assert cluster.report(state="running", attempt=2, joined=6)["findings"] == []


# A daemon takes another token for another job, and so turns nobody away.
@pytest.mark.parametrize("cluster", ["embedded"], indirect=True)
def test_unauthorized(cluster, muster):
    token = {"MUSTER_TOKEN": "right"}
    cluster.start(0, 1, 2, 3, 4, env=token)
    (rank,) = cluster.start(5, env={"MUSTER_TOKEN": "wrong"})
    assert_blames(rank.result("init"), "unauthorized", "5", ["n3"], "observed")

    def why(env):
        return muster("why", "--root", cluster.root, "--json", host=cluster.n2, env=env)

    wait_until(lambda: why(token).json.get("joined") == 5, "the others to join")
    finding = assert_blames(why(token).json, "wrong_job", "5", ["n3"])
    assert [item["label"] for item in finding["evidence"]] == ["joins"]
    # Without the token, another host learns nothing from the root.
    stranger = why({"MUSTER_DAEMON": "none"})
    assert (stranger.returncode, list(stranger.json)) == (3, ["error"])
