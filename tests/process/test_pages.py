"""`muster why --html` and musterd's pages, for real jobs. tests/hosts has them in a browser."""

import http.client
import os
import shutil
import socket
import stat

import pytest

from harness.daemons import await_report, hosted
from harness.fixtures import staged
from harness.process import PATIENCE, REPOSITORY
from harness.records import Records, cancelled_job


def fetch(port, path, method="GET", **headers):
    """(status, body) from a loopback port."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.fixture
def records(tmp_path):
    """A state directory with one simulated job."""
    stored = Records(tmp_path / "records")
    stored.add(*cancelled_job(4, 2, 2))
    return stored.folder


def test_why_writes_a_private_page_and_answers_as_usual(musterd, muster, new_job, tmp_path):
    daemon = musterd()
    hosted(new_job, daemon, "train", 2).start(0, "init")
    await_report(muster, daemon, "train", joined=1)
    page = tmp_path / "page.html"
    page.write_text("old" * 100_000)
    page.chmod(0o644)
    done = muster("why", "--json", "--html", page, env={"MUSTER_DAEMON": daemon.socket})
    assert (done.returncode, done.json["state"]) == (1, "joining")
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert 'title="rank 1: suspect' in page.read_text()
    assert 'title="rank 0: suspect' not in page.read_text()
    assert page.read_text().endswith("</html>\n")


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("absent/page.html", "no such file or directory"),
        ("folder", "it is not a regular file"),
        ("pipe", "it is not a regular file"),
        ("link", "it is not a regular file"),
    ],
)
def test_a_path_that_cannot_take_a_page_is_named(muster, records, tmp_path, name, error):
    out = tmp_path / "out"
    (out / "folder").mkdir(parents=True)
    os.mkfifo(out / "pipe")
    (out / "link").symlink_to("target")
    done = muster("why", "--state-dir", records, "--html", out / name)
    assert done.returncode == 2
    assert f"--html: cannot write {out / name}: {error}" in done.stderr
    assert sorted(os.listdir(out)) == ["folder", "link", "pipe"]


def test_a_failed_write_keeps_the_old_page(run, records, tmp_path):
    page = tmp_path / "out" / "page.html"
    page.parent.mkdir()
    page.write_text("old")
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 4; exec "$@"', "sh", staged("bin/muster")]
    done = run([*limited, "why", "--state-dir", records, "--html", page])
    assert done.returncode == 2
    assert "file too large" in done.stderr
    assert [path.read_text() for path in page.parent.iterdir()] == ["old"]


def test_no_page_is_written_without_a_job(muster, records, tmp_path):
    page = tmp_path / "page.html"
    assert muster("why", "other", "--state-dir", records, "--html", page).returncode == 3
    assert not page.exists()


def test_the_first_releases_reports_have_pages(muster, tmp_path):
    state, page = tmp_path / "old", tmp_path / "page.html"
    shutil.copytree(REPOSITORY / "tests/compatibility/0.1.0/state", state)
    jobs = muster("jobs", "--json", "--state-dir", state).json["jobs"]
    assert {"failed", "finished"} <= {job["state"] for job in jobs}
    for name in {job["job"] for job in jobs}:
        done = muster("why", name, "--json", "--state-dir", state, "--html", page)
        assert done.returncode == (0 if done.json["state"] == "finished" else 1)
        assert all(finding["cause"] in page.read_text() for finding in done.json["findings"])
        assert "1970" not in page.read_text()


def test_pages_are_off_unless_configured(musterd, free_port):
    port = free_port()
    daemon = musterd("--metrics-listen", f"127.0.0.1:{port}")
    daemon.wait_for_log("is listening")
    assert daemon.stderr.count("serving http") == 1
    assert fetch(port, "/")[0] == 404


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/", {}, 200),
        ("GET", "/job?name=train&attempt=1", {"Host": "localhost:8000"}, 200),
        ("GET", "/job?name=train", {"Host": "[::1]:8000"}, 200),
        ("GET", "/job?name=train&attempt=2", {}, 404),
        ("GET", "/job?name=%FF%3Cb%3E", {}, 404),
        ("GET", "/job?name=train&attempt=x", {}, 400),
        ("GET", "/job?nam=train", {}, 400),
        ("GET", "/other", {}, 404),
        ("POST", "/job?name=train", {}, 405),
        ("GET", "/", {"Host": "rebound.example"}, 403),
    ],
)
def test_requests(musterd, free_port, records, method, path, headers, status):
    port = free_port()
    musterd("--pages-listen", f"127.0.0.1:{port}", "--state-dir", records)
    got, body = fetch(port, path, method, **headers)
    assert (got, "train" in body) == (status, status == 200)


def test_served_pages_hold_nothing_confidential(musterd, muster, free_port, records, tmp_path):
    port, page = free_port(), tmp_path / "page.html"
    muster("why", "--state-dir", records, "--html", page)
    musterd("--pages-listen", f"127.0.0.1:{port}", "--state-dir", records)
    served = fetch(port, "/job?name=train")[1]
    assert 'title="rank 2: suspect, running"' in served
    for secret in "hunter2", "loss 2.30", "train.py:47":
        assert secret in page.read_text()
        assert secret not in served


def test_a_port_that_is_taken_stops_the_daemon(run, free_port, tmp_path):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        flags = ["--pages-listen", f"127.0.0.1:{taken.getsockname()[1]}"]
        flags += ["--listen", f"127.0.0.1:{free_port()}", "--socket", "s", "--state-dir", "state"]
        done = run([staged("bin/musterd"), *flags], cwd=tmp_path)
    assert done.returncode == 1
    assert "cannot serve pages" in done.stderr
