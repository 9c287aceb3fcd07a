"""The observer on real PyTorch jobs, whose scripts make no mention of Muster."""

import contextlib
import json
import os
import re
import signal
import socket

import pytest

from harness import Process, assert_blames, wait_until
from harness.observed import SCRIPTS, SLOW, ForkServer, ObservedJob, named_lines
from harness.python import torch_python

MISMATCH = "collective_mismatch"


@pytest.fixture(scope="session")
def fork_server(tmp_path_factory):
    """fork_server(observe) is the one ForkServer of that kind."""
    if not torch_python():
        pytest.skip("PyTorch comes from conda-forge: install micromamba")
    with contextlib.ExitStack() as processes:
        servers = {}

        def get(observe):
            def spawn(command, env):
                return processes.enter_context(
                    contextlib.closing(Process(command, folder / "server", env))
                )

            if observe not in servers:
                folder = tmp_path_factory.mktemp("fork_server")
                servers[observe] = ForkServer(spawn, folder, observe)
            return servers[observe]

        yield get


@pytest.fixture
def new_observed(fork_server, spawn, tmp_path, free_port):
    jobs = []
    with contextlib.ExitStack() as stack:

        def make(observe=True):
            jobs.append(ObservedJob(fork_server(observe), spawn, tmp_path, free_port()))
            return stack.enter_context(jobs[-1])

        yield make
    for rank in (rank for job in jobs for rank in job.ranks):
        print(f"--- {rank.pid}", rank.stdout[-1000:], rank.stderr[-3000:], sep="\n")


@pytest.fixture
def job(new_observed):
    return new_observed()


def lines(*functions):
    return [line for function in functions for line in named_lines("faults.py", function)]


def assert_ends_well(job):
    assert [rank.wait() for rank in job.ranks] == [0] * len(job.ranks)
    report = job.report(lambda report: report["state"] in ("finished", "failed"))
    assert (report["state"], report["findings"]) == ("finished", []), report
    return report


def assert_stays_healthy(job):
    """The job has no finding after a pause that is long enough for a stall, and then ends well."""
    paused = job.report(lambda report: True)["elapsed_seconds"]
    report = job.report(lambda report: report["elapsed_seconds"] > paused + 4)
    assert (report["state"], report["findings"]) == ("running", [])
    job.go()
    assert_ends_well(job)


def test_the_scripts_do_not_mention_muster():
    assert not [each for each in SCRIPTS.glob("*.py") if "muster" in each.read_text().lower()]


HANGS = [
    # Scenario, size, cause, ranks, and what the report must say besides the marked lines.
    ("uneven_inputs", 3, MISMATCH, "2", ["barrier", "DDP's gradient reduction"]),
    ("validation_on_rank_0", 3, MISMATCH, "0", ["DDP's buffer broadcast"]),
    ("checkpoint_on_rank_0", 3, MISMATCH, "0", ["in save"]),
    ("skipped_normaliser", 3, MISMATCH, "1", ["deadlock"]),
    ("stuck_loader", 3, "straggler", "1", lines("Images")),
    ("stuck_spawned_loader", 3, "straggler", "1", lines("stuck_loader", "Images")),
    ("order_across_groups", 3, MISMATCH, "2", ["deadlock"]),
    ("both_send_first", 3, MISMATCH, "0-1", ["deadlock", "batch_isend_irecv"]),
    ("mesh_straggler", 4, "straggler", "3", ["FSDP"]),
    ("mesh_gathers_on_one_rank", 4, MISMATCH, "0", ["DTensor"]),
    ("stuck_stage", 3, "straggler", "1", ["the pipeline schedule"]),
    ("skipped_new_group", 3, "straggler", "2", ["forming the group"]),
    ("only_its_own_group", 4, MISMATCH, "0-3", ["new_group for every group"]),
    ("late_under_a_hook", 3, "straggler", "0", ["DDP's communication hook"]),
    ("late_for_a_thread_of_autograd", 3, "straggler", "2", []),
    ("holds_the_gil", 3, "straggler", "1", []),
    ("stopped", 3, "stopped", "2", []),
]


@pytest.mark.parametrize(
    ("name", "size", "cause", "ranks", "texts"), HANGS, ids=[h[0] for h in HANGS]
)
def test_a_hang_is_named(job, name, size, cause, ranks, texts):
    report = job.start("faults.py", name, size=size).naming(cause, *lines(name), *texts)
    assert_blames(report, cause, ranks)
    assert report["state"] == "stuck" or cause == MISMATCH


def test_every_kind_of_wait_is_seen(job):
    job.start("faults.py", "late_for_every_kind_of_wait", size=5)
    job.naming("straggler", *lines("late_for_every_kind_of_wait"))
    assert_blames(job.report(lambda report: report["waiting"] == "1-4"), "straggler", "0")


@pytest.mark.parametrize(
    ("name", "rank", "difference"),
    [("sum_against_max", "1", "max"), ("wrong_type", "0", "int32"), ("wrong_root", "2", "root=2")],
)
def test_calls_that_differ_are_named_even_if_nothing_hangs(job, name, rank, difference):
    report = job.start("faults.py", name).naming(MISMATCH, difference, *lines(name))
    assert_blames(report, MISMATCH, rank)


def test_a_mismatch_is_named_after_gloo_has_aborted_a_rank(job):
    job.start("faults.py", "skipped_normaliser_in_one_group")
    assert -signal.SIGABRT in [rank.wait() for rank in job.ranks]
    report = job.report(lambda report: report["state"] == "failed")
    said = json.dumps(assert_blames(report, MISMATCH, "1"))
    assert all(line in said for line in lines("skipped_normaliser")), report


def test_a_slow_save_is_named_and_the_job_goes_on(job):
    report = job.start("faults.py", "slow_save").naming("straggler", *lines("slow_save"))
    assert_blames(report, "straggler", "0")
    job.go()
    assert_ends_well(job)


@pytest.mark.parametrize(
    ("name", "rank", "text"),
    [
        ("raises", "1", f"ValueError: bad batch 3, at {lines('raises')[0]} in raises"),
        ("killed", "2", "SIGKILL"),
        ("leaves_early", "2", "before the others"),
    ],
)
def test_the_rank_that_ended_first_is_named(job, name, rank, text):
    job.start("faults.py", name)
    for each in job.ranks:
        each.wait()
    report = job.report(lambda report: report["state"] == "failed")
    assert text in json.dumps(assert_blames(report, "exited", rank)), report
    wait_until(lambda: any(text in each.stderr for each in job.ranks), "the printed report")


@pytest.mark.parametrize("scheme", ["env", "tcp", "file", "muster"])
def test_a_rank_that_never_comes_is_named(job, scheme):
    place = {"env": "", "file": job.folder / "store"}.get(scheme, f"127.0.0.1:{job.port}")
    for rank in (0, 2):
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": job.port} if scheme == "env" else {}
        method = f"{scheme}://{place}?rank={rank}&world_size=3"
        job.fork("faults.py", "slow_save", INIT_METHOD=method, **master)
    report = job.report(lambda report: report["joined"] == 2 and report["findings"])
    assert_blames(report, "never_connected", "1")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_exception_in_a_child_of_mp_spawn_is_named(job, method):
    meeting = f"file://{job.folder}/store" if method == "fork" else f"tcp://127.0.0.1:{job.port}"
    assert job.fork("spawns.py", method, meeting, "raises").wait() == 1
    report = job.naming("exited", f"ValueError: bad batch 3, at {lines('raises')[0]}")
    assert_blames(report, "exited", "1")
    assert "ProcessRaisedException" in job.ranks[0].stderr


def test_a_slow_rank_is_named(job):
    report = job.start("faults.py", "slow_rank").naming("slow")
    assert_blames(report, "slow", "1")
    assert report["state"] == "running"


def test_stacks_groups_like_ranks(job):
    job.start("faults.py", "stuck_loader").naming("straggler", *lines("Images"))

    def stacks():
        found = job.muster("stacks", "--json").json["stacks"]
        own = {each["ranks"]: " ".join(each["frames"]) for each in found if not each["of_children"]}
        return own if own.keys() == {"0,2", "1"} else None

    own = wait_until(stacks, "two groups of stacks")
    assert "backward" in own["0,2"] and lines("stuck_loader")[0] in own["1"]
    assert "muster/observer" not in str(own)


def test_abort_lets_torchrun_restart_the_job(job):
    launcher = job.launch(
        *("-m", "torch.distributed.run", "--nproc-per-node", 2, "--max-restarts", 1),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{job.port}"),
        *("--local-addr", "127.0.0.1", "--rdzv-conf", "is_host=1"),
        *(SCRIPTS / "faults.py", "slow_save"),
        # In torchrun's own store, Gloo would find the addresses of the first attempt.
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1,
    )
    assert_blames(job.naming("straggler", *lines("slow_save")), "straggler", "0")
    assert job.muster("abort").returncode == 0
    job.report(lambda report: report["attempt"] == 2 and report["joined"] == 2)
    job.go()
    assert launcher.wait(SLOW) == 0
    assert lines("slow_save")[0] in launcher.stderr


def test_the_hang_timeout_ends_the_job_and_keeps_its_report(job):
    job.start("faults.py", "checkpoint_on_rank_0", MUSTER_HANG_TIMEOUT="15s")
    assert all(rank.wait() != 0 for rank in job.ranks)
    wait_until(lambda: not job.observers(), "the observer to end")
    assert_blames(job.naming(MISMATCH, *lines("checkpoint_on_rank_0")), MISMATCH, "0")


HEALTHY = {
    "ddp": (3, "plain_ddp no_sync join hooks nested_backward sparse loader again"),
    "calls": (
        3,
        "collectives objects transfers opposite_orders subgroups threads freed_tensors"
        " listed_threads",
    ),
    "errors": (3, "errors"),
    "mesh": (4, "fsdp_on_a_mesh"),
    "pipeline": (3, "stages"),
    "compiled": (2, "compiled"),
}


def without_particulars(stderr):
    """The lines, without the times and process ids in them."""
    return sorted(re.sub(r"[\d.: ]+", "#", line) for line in stderr.splitlines())


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_job_does_the_same_with_the_observer(new_observed, kind):
    size, names = HEALTHY[kind]
    plain, observed = (
        new_observed(observe).start("healthy.py", *names.split(), size=size)
        for observe in (False, True)
    )
    assert assert_ends_well(observed)["not_checked"] == []
    for before, after in zip(plain.ranks, observed.ranks, strict=True):
        assert before.wait() == 0
        assert [line.split()[0] for line in after.stdout.splitlines()] == names.split()
        assert after.stdout == before.stdout
        assert without_particulars(after.stderr) == without_particulars(before.stderr)


def test_trainers_give_the_same_losses(new_observed):
    losses = []
    for observe in (False, True):
        job = new_observed(observe)
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": job.port}
        parent = job.fork("trainers.py", job.folder, HF_HUB_OFFLINE=1, **master)
        assert parent.wait() == 0
        losses.append(sorted(re.findall(r"loss on \d: [\d.]+", parent.stdout)))
    assert losses[0] == losses[1] and len(losses[0]) == 10
    assert assert_ends_well(job)["not_checked"] == []


def test_a_call_that_nobody_waits_for_is_no_stall(job):
    job.start("healthy.py", "early_irecv")
    for rank in job.ranks:
        rank.wait_for_log("pausing")
    assert_stays_healthy(job)


def test_the_job_outlives_the_observer(job):
    job.start("healthy.py", "until_go")
    for rank in job.ranks:
        rank.wait_for_log("training")
    (observer,) = job.observers()
    os.kill(observer, signal.SIGKILL)
    for rank in job.ranks:
        rank.wait_for_log("unobserved")
    job.go()
    for rank in job.ranks:
        assert (rank.wait(), rank.stdout) == (0, "until_go True\n")
        assert len(rank.stderr.splitlines()) == 2


def test_an_unreachable_root_does_no_harm_and_blames_nobody(job, free_port):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", free_port()))
        root = f"127.0.0.1:{refusing.getsockname()[1]}"
        job.start("healthy.py", "until_go", absent=[1, 2], MUSTER_HOST_ID="first")
        job.start("healthy.py", "until_go", absent=[0], MUSTER_OBSERVE_ROOT=root)
        for rank in job.ranks:
            rank.wait_for_log("training")
        report = job.report(lambda report: report["state"] == "running")
        assert report["not_checked"] and not report["findings"], report
        job.go()
        assert [rank.wait() for rank in job.ranks] == [0, 0, 0]


@pytest.mark.parametrize("surprise", ["changed_internals", "unknown_operator"])
def test_a_surprise_in_pytorch_makes_the_observer_step_aside(job, surprise):
    job.start("healthy.py", surprise, "until_go")
    for rank in job.ranks:
        rank.wait_for_log("training")
    report = job.report(lambda report: "stepped aside" in str(report["not_checked"]))
    assert report["findings"] == []
    job.go()
    assert [rank.wait() for rank in job.ranks] == [0, 0, 0]
    assert [rank.stderr.count("steps aside") for rank in job.ranks] == [0, 1, 0]


@pytest.mark.parametrize(
    ("env", "warning"),
    [({"LD_LIBRARY_PATH": None}, "cannot load libmuster"), ({"MUSTER_OBSERVE": "2"}, "not 1 or 0")],
)
def test_a_job_that_cannot_be_observed_warns_once(job, env, warning):
    code = """
import torch.distributed as dist
for _ in range(2):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.barrier()
    dist.destroy_process_group()
"""
    process = job.launch("-W", "error", "-c", code, **env)
    assert process.wait(SLOW) == 0
    (line,) = process.stderr.splitlines()
    assert warning in line


@pytest.mark.parametrize("recorder", [2000, 0])
def test_on_simulated_nccl_a_straggler_is_named_and_the_job_ends_well(job, recorder):
    job.start("simulated_nccl.py", "faults.py", "slow_save", TORCH_FR_BUFFER_SIZE=recorder)
    assert_blames(job.naming("straggler", *lines("slow_save")), "straggler", "0")
    job.go()
    assert_ends_well(job)
    assert not any("steps aside" in rank.stderr for rank in job.ranks)


def test_on_simulated_nccl_calls_that_have_ended_are_no_stall(job):
    job.start("simulated_nccl.py", "healthy.py", "threads", "pause")
    for rank in job.ranks:
        rank.wait_for_log("pausing")
    wait_until(lambda: "all_reduce" not in job.muster("ranks").stdout, "the calls to end")
    assert_stays_healthy(job)
    assert [rank.stdout for rank in job.ranks] == ["threads [[2], [2, 2]]\npause None\n"] * 3


@pytest.mark.parametrize(
    ("name", "ranks"), [("order_across_groups", "2"), ("both_send_first", "0-1")]
)
def test_on_simulated_nccl_a_deadlock_is_named(job, name, ranks):
    report = job.start("simulated_nccl.py", "faults.py", name).naming(MISMATCH, *lines(name))
    assert_blames(report, MISMATCH, ranks)
