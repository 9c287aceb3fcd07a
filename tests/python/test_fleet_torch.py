"""`muster hosts` after PyTorch jobs, of which a root, an observer and a witness all tell."""

from harness import wait_until

SCRIPT = """
import os, sys, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    exec(sys.argv[1])
dist.barrier()
"""


def test_a_death_counts_once_and_a_scripts_bug_not_at_all(
    network, musterd, muster, python, package
):
    host = network.add_host()
    musterd(host=host)
    for fault in "raise ValueError('bad batch 3')", "os.kill(os.getpid(), 9)", "pass":
        command = ["run", "-n", 2, "--", python, "-c", SCRIPT, fault]
        job = muster(*command, host=host, env=package, timeout=120)
        assert (job.returncode == 0) == (fault == "pass")

    def states():
        return [job["state"] for job in muster("jobs", "--json", host=host).json["jobs"]]

    wait_until(lambda: states() == ["finished", "failed", "failed"], "the jobs' reports")
    (tally,) = muster("hosts", "--json", host=host).json["hosts"]
    assert (tally["host"], tally["jobs"], tally["causes"]) == ("n1", 3, {"exited": 1})
