"""Jobs under real launchers, on a simulated host, with only the variables that the docs name."""

import json
import os

import pytest

from harness import REPOSITORY, Status, assert_blames

NO_VARIABLES = {"MUSTER_DAEMON": None}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4, "-x", "MUSTER_ROOT=n1:29400"]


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
def slurm(network, start_slurm):
    """A cluster of the three nodes n1, n2 and n3."""
    return start_slurm(network.add_hosts(3))


def test_mpirun(host, run, rank_program):
    job = run([*MPIRUN, rank_program, "init", "all_reduce"], env=NO_VARIABLES, host=host)
    assert_four_ranks_ran(job)


def test_mpirun_with_a_roll_call(host, run):
    job = run([*MPIRUN, "muster", "run", "--roll-call", "echo", "hi"], env=NO_VARIABLES, host=host)
    assert (job.returncode, job.stdout) == (0, "hi\n" * 4)


@pytest.mark.parametrize("flags", ["", "-N2 --mpi=pmi2"])
def test_srun(slurm, rank_program, flags):
    assert_four_ranks_ran(slurm.run(f"srun -n4 {flags} {rank_program} init all_reduce"))


def test_srun_with_a_task_that_ends_before_init(slurm, rank_program):
    # The root ends with rank 0, so a rank that came after the failure would not learn of it.
    await_others = "for try in $(seq 400); do muster why | grep -q 3.of.4 && break; sleep 0.1; done"
    task = f"[ $SLURM_PROCID = 2 ] || exec {rank_program} init >>lines; {await_others}; exit 42"
    job = slurm.run_with_long_lines(f"srun -N1 -w n1 -n4 muster run -- sh -c '{task}'")
    assert job.returncode == 42
    inits = results(job, "init")
    assert len(inits) == 3
    for init in inits:
        assert "status 42" in assert_blames(init["report"], "exited", "2", hosts=["n1"])["detail"]


def test_sbatch_example(slurm, rank_program):
    example = REPOSITORY / "examples/job.sbatch"
    assert_four_ranks_ran(slurm.batch(f"--nodes=1 {example} {rank_program} init all_reduce"))


# In each of these, task 0 is on n3, and Slurm's list of nodes begins with n1.
UNUSUAL_LAYOUTS = [
    "-N1 -n2 -w n3 {task} : -N2 -n2 {task}",
    "-n4 -w n3,n3,n1,n2 -m arbitrary {task}",
]


@pytest.mark.parametrize("layout", UNUSUAL_LAYOUTS, ids=["heterogeneous", "arbitrary"])
def test_srun_with_task_0_on_another_node_than_the_first(slurm, rank_program, layout):
    assert_four_ranks_ran(
        slurm.run("srun " + layout.format(task=f"{rank_program} init all_reduce"))
    )

    task = f"sh -c '[ $SLURM_PROCID = 1 ] || exec {rank_program} init >>lines'"
    job = slurm.run_with_long_lines("MUSTER_CONNECT_TIMEOUT=5 srun " + layout.format(task=task))
    inits = results(job, "init")
    assert len(inits) == 3
    for init in inits:
        assert_blames(init["report"], "never_connected", "1", hosts=[])


def test_a_batch_script_without_srun_is_told_so(slurm, rank_program):
    [init] = results(slurm.batch(f"-N2 -n4 --wrap '{rank_program} init'"), "init")
    assert init["status"] == Status.INVALID_ARGUMENT
    assert "srun did not start it" in init["error"]


def hydra():
    if "MUSTERTEST_MPICH" not in os.environ:
        pytest.skip("./dev test provides MPICH")
    return f"{os.environ['MUSTERTEST_MPICH']}/bin/mpiexec.hydra"


@pytest.mark.parametrize(("launcher", "nodes"), [("fork", 1), ("slurm", 2)])
def test_hydra_in_a_batch_script(slurm, rank_program, launcher, nodes):
    mpiexec = f"MUSTER_ROOT=n1:29400 {hydra()} -launcher {launcher} -n 4"
    script = f"{mpiexec} {rank_program} init all_reduce"
    assert_four_ranks_ran(slurm.batch(f"-w n[1-{nodes}] -n4 --wrap '{script}'"))


@pytest.mark.parametrize(("launcher", "nodes"), [("fork", 1), ("slurm", 2)])
def test_hydra_with_a_pmi_port_asks_for_the_size(slurm, rank_program, launcher, nodes):
    def run(variables):
        mpiexec = f"MUSTER_ROOT=n1:29400 {variables} {hydra()} -pmi-port -launcher {launcher} -n 4"
        script = f"{mpiexec} -disable-auto-cleanup {rank_program} init all_reduce"
        return slurm.batch(f"-w n[1-{nodes}] -n4 --wrap '{script}'")

    assert "under MPICH, set MUSTER_WORLD_SIZE" in results(run(""), "init")[0]["error"]
    assert_four_ranks_ran(run("MUSTER_WORLD_SIZE=4"))


def test_why_in_a_batch_script_finds_the_step_that_waits(slurm, rank_program, tmp_path):
    (tmp_path / "job.sh").write_text(f"""#!/bin/sh
        srun true
        srun -N2 -n2 -w n2,n3 sh -c '[ $SLURM_PROCID = 1 ] || exec {rank_program} init' >&2 &
        for try in $(seq 100); do
            muster why --json $SLURM_JOB_ID >why; [ $? = 3 ] || grep -q '"joined":0' why || break
            sleep 0.2
        done
        cat why
        scancel $SLURM_JOB_ID.1
    """)
    report = slurm.batch("-N3 job.sh").json
    assert (report["step"], report["state"]) == ("1", "joining")
    assert_blames(report, "never_connected", "1", hosts=["n3"])


def test_a_slurm_node_name_that_does_not_resolve(slurm, network, rank_program):
    for host in network.hosts:
        host.sh("grep -v ' n2$' /etc/hosts > /dev/shm/hosts; cat /dev/shm/hosts > /etc/hosts")
    task = f"sh -c 'exec {rank_program} init >>lines'"
    job = slurm.run_with_long_lines(f"MUSTER_CONNECT_TIMEOUT=5 srun -N2 -n2 -w n2,n3 {task}")
    inits = results(job, "init")
    assert len(inits) == 2
    for init in inits:
        assert "SLURM_STEP_NODELIST" in init["error"]
        assert [(f["cause"], f["hosts"]) for f in init["report"]["findings"]] == [
            ("root_unreachable", [])
        ]


@pytest.mark.parametrize(
    ("layout", "host"),
    [("-m block", "n2"), ("-m cyclic", "n1"), ("--ntasks-per-node=2", "n2"), ("-m plane=1", None)],
)
def test_srun_places_an_absent_task(slurm, rank_program, layout, host):
    task = f"sh -c '[ $SLURM_PROCID = 2 ] && hostname >&2 || exec {rank_program} init >>lines'"
    job = slurm.run_with_long_lines(
        f"MUSTER_CONNECT_TIMEOUT=4 srun -N2 -n4 -w n1,n2 {layout} {task}"
    )
    inits = results(job, "init")
    assert len(inits) == 3
    assert host in (None, *job.stderr.splitlines())
    for init in inits:
        assert_blames(init["report"], "never_connected", "2", hosts=[host] if host else [])


def test_mpirun_takes_the_roots_host_from_nccl_comm_id(host, run, rank_program):
    mpirun = [*MPIRUN[:-1], "NCCL_COMM_ID=n1:29400"]
    job = run([*mpirun, rank_program, "init", "all_reduce"], env=NO_VARIABLES, host=host)
    assert_four_ranks_ran(job)


def test_the_wrapper_runs_a_command_under_an_mpirun_that_gives_no_root(host, run):
    command = ["muster", "run", "--", "sh", "-c", "echo $MUSTER_OBSERVE"]
    job = run([*MPIRUN[:-2], *command], env=NO_VARIABLES, host=host)
    assert (job.returncode, job.stdout) == (0, "1\n" * 4)
    assert job.stderr.count("set MUSTER_ROOT") == 1
