"""Jobs form from the variables that launchers set, which are simulated here."""

import os

import pytest

from harness.job import Rank, Status
from harness.reports import assert_blames

STEPS = ["init", "all_reduce"]


def launcher_variables(launcher, rank, port):
    root = {"MUSTER_ROOT": f"127.0.0.1:{port}"}
    job = f"{os.getpid()}{port}"
    main = {"AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS": "127.0.0.1"} if rank else {}
    return {
        "torchrun": {
            "RANK": rank,
            "WORLD_SIZE": 2,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
        },
        "srun": {
            "SLURM_PROCID": rank,
            "SLURM_NTASKS": 2,
            "SLURM_JOB_ID": job,
            "SLURM_STEP_ID": 0,
            "SLURM_STEP_NODELIST": "127.0.0.1",
        },
        "mpich": {"PMI_RANK": rank, "PMI_SIZE": 2} | root,
        "kubernetes": {"JOB_COMPLETION_INDEX": rank, "MUSTER_WORLD_SIZE": 2} | root,
        "batch": {
            "AWS_BATCH_JOB_NODE_INDEX": rank,
            "AWS_BATCH_JOB_MAIN_NODE_INDEX": 0,
            "AWS_BATCH_JOB_NUM_NODES": 2,
            "AWS_BATCH_JOB_ID": f"{job}#{rank}",
        }
        | main,
    }[launcher]


@pytest.mark.parametrize("launcher", ["torchrun", "srun", "mpich", "kubernetes", "batch"])
def test_forms_from_a_launchers_variables(spawn, rank_program, free_port, launcher):
    port = free_port()
    ranks = [
        spawn([rank_program, *STEPS], env=launcher_variables(launcher, rank, port), kind=Rank)
        for rank in (1, 0)
    ]
    for rank in ranks:
        rank.assert_succeeds()


def test_slurms_lists_place_the_absent_ranks(network, spawn, rank_program):
    hosts = network.add_hosts(3)
    step = {
        "SLURM_JOB_ID": 41,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": 5,
        "SLURM_STEP_NODELIST": "n[1-3]",
        "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
        "MUSTER_CONNECT_TIMEOUT": 3,
    }
    ranks = [
        spawn([rank_program, "init"], env=step | {"SLURM_PROCID": r}, host=hosts[r // 2], kind=Rank)
        for r in (4, 1, 0)
    ]
    for rank in ranks:
        assert_blames(rank.result("init"), "never_connected", "2-3", hosts=["n2"])


def test_nodes_of_torchrun_form_although_their_restart_counts_differ(
    spawn, rank_program, free_port
):
    port = free_port()
    ranks = []
    for rank, restarts in enumerate([2, 0]):
        node = {"LOCAL_WORLD_SIZE": 1, "TORCHELASTIC_RESTART_COUNT": restarts}
        env = launcher_variables("torchrun", rank, port) | node
        ranks.append(spawn([rank_program, *STEPS], env=env, kind=Rank))
    for rank in ranks:
        rank.assert_succeeds()


def test_a_child_that_contradicts_muster_run_is_refused(muster, rank_program):
    done = muster("run", "-n", 1, "--", "env", "RANK=1", "WORLD_SIZE=2", rank_program, "init")
    assert done.returncode == Status.INVALID_ARGUMENT
    assert "contradict MUSTER_RANK=0 and MUSTER_WORLD_SIZE=1" in done.stdout


@pytest.mark.parametrize("given_root", [False, True])
@pytest.mark.parametrize(
    ("launcher", "variable"),
    [("srun", "SLURM_STEP_ID"), ("srun", "SLURM_JOB_ID"), ("torchrun", "TORCHELASTIC_RUN_ID")],
)
def test_ranks_that_differ_in_their_launchers_identity_are_told_the_variable(
    network, spawn, rank_program, launcher, variable, given_root
):
    host = network.add_host()
    common = {"MUSTER_CONNECT_TIMEOUT": 3} | ({"MUSTER_ROOT": "n1:29400"} if given_root else {})
    ranks = []
    for rank in range(2):
        env = launcher_variables(launcher, rank, 29500) | common | {variable: 7 + rank}
        ranks.append(spawn([rank_program, "init"], env=env, host=host, kind=Rank))
    for number, rank in enumerate(ranks):
        assert f"{variable}={7 + number}" in rank.result("init").error
