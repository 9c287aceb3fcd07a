"""Questions to a musterd that the `musterd` fixture started."""

import json
import urllib.request

from harness.process import PATIENCE, wait_until


def why(muster, daemon, *args, **env):
    """The report that `muster why` gets through the daemon's socket, or None."""
    done = muster("why", "--json", *args, env={"MUSTER_DAEMON": daemon.socket} | env)
    return json.loads(done.stdout) if done.returncode in (0, 1) else None


def await_report(muster, daemon, job, **fields):
    """Waits until the job's report has these fields, and returns it."""

    def matching():
        report = why(muster, daemon, job)
        return report if report and fields.items() <= report.items() else None

    return wait_until(matching, f"{job} to have {fields}")


def hosted(new_job, daemon, name, size, **env):
    """A job whose root the daemon hosts, and whose ranks check in with it."""
    return new_job(size, root=daemon.root, MUSTER_JOB=name, MUSTER_DAEMON=daemon.socket, **env)


def fetch_metrics(port):
    """The page of metrics on a loopback port."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE) as response:
        return response.read().decode()


def parse_metrics(page):
    """The values by name with labels."""
    samples = [line.rpartition(" ") for line in page.splitlines() if not line.startswith("#")]
    return {name: float(value) for name, _, value in samples}


def scrape(port):
    return parse_metrics(fetch_metrics(port))
