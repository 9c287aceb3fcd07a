"""The files for Kubernetes and Slurm, under the real programs."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from harness import REPOSITORY, assert_blames, wait_until

MANIFESTS = REPOSITORY / "config/kubernetes"
HEALTH_CHECK = REPOSITORY / "config/slurm/muster-health-check"


@pytest.fixture
def kubectl(network, spawn, run, tmp_path):
    """Runs kubectl against an API server that has no nodes."""
    if "MUSTERTEST_KUBERNETES" not in os.environ:
        pytest.skip("./dev test provides Kubernetes, through micromamba")
    programs = Path(os.environ["MUSTERTEST_KUBERNETES"]) / "bin"
    host = network.add_host()
    key, tokens = tmp_path / "key", tmp_path / "tokens"
    subprocess.run([programs / "openssl", "genrsa", "-out", key], check=True, capture_output=True)
    tokens.write_text("secret,admin,0,system:masters\n")
    spawn([programs / "etcd", "--data-dir", tmp_path / "etcd"], host=host)
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "advertise-address": host.ip,
        "cert-dir": tmp_path / "certificates",
        "token-auth-file": tokens,
        "service-account-issuer": "https://localhost",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
    }
    spawn([programs / "kube-apiserver", *(f"--{k}={v}" for k, v in flags.items())], host=host)
    server = ["--server=https://127.0.0.1:6443", "--insecure-skip-tls-verify", "--token=secret"]

    def ask(*args):
        return run([programs / "kubectl", *server, *args], host=host, env={"HOME": tmp_path})

    wait_until(lambda: ask("get", "namespace", "default").returncode == 0, "the API server", 200)
    return ask


def test_an_api_server_accepts_the_manifests_and_their_image_is_the_dockerfiles(kubectl, tmp_path):
    applied = kubectl("apply", "--validate=strict", "-f", MANIFESTS, "-o", "json")
    assert (applied.returncode, applied.stderr) == (0, "")
    objects = {each["kind"]: each for each in json.loads(applied.stdout)["items"]}
    assert sorted(objects) == ["DaemonSet", "Job", "Service"]
    pod = objects["Job"]["spec"]["template"]
    assert objects["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    for kind in ("DaemonSet", "Job"):
        (container,) = objects[kind]["spec"]["template"]["spec"]["containers"]
        assert f"-t {container['image']} " in (REPOSITORY / "Dockerfile").read_text()

    misspelt = tmp_path / "misspelt.yaml"
    misspelt.write_text((MANIFESTS / "musterd.yaml").read_text().replace("hostPID", "hostPid"))
    assert "hostPid" in kubectl("apply", "--validate=strict", "-f", misspelt).stderr


@pytest.fixture
def checked_slurm(start_slurm, network, tmp_path):
    """Three nodes with the health check as their prolog. Gives the cluster, and its hosts."""
    hosts = network.add_hosts(3)
    for host in hosts:
        host.sh("mount -t tmpfs none /var/lib; mount -t tmpfs none /sys/class")
    # As in an install, where the script finds `muster` from its own place.
    script = tmp_path / "prefix/share/muster/muster-health-check"
    script.parent.mkdir(parents=True)
    script.write_bytes(HEALTH_CHECK.read_bytes())
    script.chmod(0o755)
    (tmp_path / "prefix/bin").symlink_to(REPOSITORY / "build/bin")
    return start_slurm(hosts, f"Prolog={script}\nPrologFlags=Alloc\n"), hosts


def drained(slurm):
    """Runs the prolog on every node in service, and gives each drained node's reason."""
    job = slurm.run("srun -N $(sinfo -h -t idle -o %D) true && sinfo -hN -t drain -o '%N %E'")
    assert job.returncode == 0
    return dict(line.split(" ", 1) for line in job.stdout.splitlines())


def test_the_health_check_drains_only_a_node_on_which_doctor_fails(checked_slurm):
    slurm, hosts = checked_slurm
    assert drained(slurm) == {}
    # An EFA device that libfabric cannot open.
    hosts[1].sh("""
        mkdir -p /sys/class/infiniband/efa_0/device
        ln -s efa /sys/class/infiniband/efa_0/device/driver
    """)
    reasons = drained(slurm)
    assert list(reasons) == ["n2"]
    assert reasons["n2"].startswith("muster doctor: provider")


def test_the_health_check_drains_a_node_that_three_jobs_blame_and_only_once(
    checked_slurm, musterd, new_job, muster
):
    slurm, hosts = checked_slurm
    for host in hosts:
        daemon = musterd(host=host)
        host.sh(f"mkdir /run/muster; ln -s {daemon.socket} /run/muster/musterd.sock")

    def fail_on_n3(number):
        job = new_job(3, root="musterd://n3", MUSTER_JOB=f"job{number}")
        ranks = job.start_all("init", "barrier", "raise signal=9 only=2", "barrier", hosts=hosts)
        assert_blames(ranks[0].result("barrier", 1), "exited", [2])
        for rank in ranks:
            rank.wait()

    for number in range(2):
        fail_on_n3(number)
    assert drained(slurm) == {}
    fail_on_n3(2)
    ended = time.time()
    assert drained(slurm) == {"n3": "muster hosts: 3 of 3 jobs blame this node"}
    # As if the drain had followed the last job at once.
    hosts[2].sh(f"touch -d @{ended} /var/lib/muster-last-drain")
    slurm.run("sleep 2; scontrol update NodeName=n3 State=RESUME")
    wait_until(lambda: slurm.run("sleep 0.2; sinfo -ho %t").stdout == "idle\n", "n3 to be back")
    assert drained(slurm) == {}
