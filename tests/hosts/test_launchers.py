"""Jobs under real launchers, on a simulated host, with only the variables that the docs name."""

import json
import os

import pytest

from harness import REPOSITORY, assert_blames

NO_VARIABLES = {"MUSTER_DAEMON": None}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4, "-x", "MUSTER_ROOT=n1:29400"]

SLURM_CONF = """
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=n1 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def results(process, step):
    lines = [json.loads(line) for line in process.stdout.splitlines()]
    return [line for line in lines if line["step"] == step]


def assert_four_ranks_ran(process):
    assert process.returncode == 0
    assert sorted((r["rank"], r["size"]) for r in results(process, "init")) == [
        (rank, 4) for rank in range(4)
    ]
    assert [(r["status"], r["wrong"]) for r in results(process, "all_reduce")] == [(0, 0)] * 4


@pytest.fixture
def host(network):
    host = network.add_host()
    host.sh("mount -t tmpfs none /run")  # Away from a musterd that the machine may be running.
    return host


@pytest.fixture
def slurm(host, run, tmp_path):
    """slurm(script) runs a shell script on a one-node cluster, which ends with it."""
    unpacked = os.environ.get("MUSTERTEST_SLURM")
    if not unpacked:
        pytest.skip("./dev test provides Slurm")
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(folder=tmp_path))
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    host.sh(f"""
        mkdir {tmp_path}/links
        for name in slurmctld slurmd slurmstepd; do ln -s $name-wlm {tmp_path}/links/$name; done
        mount -t overlay none -o lowerdir={unpacked}/usr:/usr /usr
        mount -t overlay none -o lowerdir={tmp_path}/links:/usr/sbin /usr/sbin
        mount -t tmpfs none /sys/fs/cgroup
    """)
    start = """
        slurmctld -D 2>slurmctld.log &
        slurmd -D 2>slurmd.log &
        for try in $(seq 300); do [ "$(sinfo -ho %t)" = idle ] && break; sleep 0.1; done
    """
    contained = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
    env = NO_VARIABLES | {"SLURM_CONF": tmp_path / "slurm.conf"}
    return lambda script: run(
        [*contained, start + script], env=env, host=host, cwd=tmp_path, timeout=100
    )


def test_mpirun(host, run, rank_program):
    job = run([*MPIRUN, rank_program, "init", "all_reduce"], env=NO_VARIABLES, host=host)
    assert_four_ranks_ran(job)


def test_mpirun_with_a_roll_call(host, run):
    job = run([*MPIRUN, "muster", "run", "--roll-call", "echo", "hi"], env=NO_VARIABLES, host=host)
    assert (job.returncode, job.stdout) == (0, "hi\n" * 4)


def test_srun(slurm, rank_program):
    assert_four_ranks_ran(slurm(f"srun -n4 {rank_program} init all_reduce"))


def test_srun_with_a_task_that_ends_before_init(slurm, rank_program):
    task = f"[ $SLURM_PROCID = 2 ] && exit 42; exec {rank_program} init"
    job = slurm(f"srun -n4 muster run -- sh -c '{task}'")
    assert job.returncode == 42
    inits = results(job, "init")
    assert len(inits) == 3
    for init in inits:
        assert "status 42" in assert_blames(init["report"], "exited", "2", hosts=["n1"])["detail"]


def test_sbatch_example(slurm, rank_program):
    example = REPOSITORY / "examples/job.sbatch"
    submit = (
        f"sbatch -Q --nodes=1 --output=out --error=err {example} {rank_program} init all_reduce"
    )
    wait = 'for try in $(seq 600); do [ -z "$(squeue -h)" ] && break; sleep 0.1; done'
    assert_four_ranks_ran(slurm(f"{submit}; {wait}; cat out; cat err >&2"))
