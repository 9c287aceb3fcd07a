"""Tuner plugins in real jobs."""

import pytest

from harness import assert_blames


def rules(path, *rows):
    path.write_text("".join(f"{row},-1,-1\n" for row in rows))
    return {"NCCL_TUNER_CONFIG_FILE": path}


def test_a_plugins_choices_are_run_and_shown(new_job, tmp_path):
    rows = ["allreduce,0,4096,pat,ll,-1", "allreduce,4097,99999999,pat,simple,99"]
    env = rules(tmp_path / "rules.csv", *rows, "allgather,0,99999999,ring,ll,2", "oops,0,1,a,b,1")
    job = new_job(5, NCCL_TUNER_PLUGIN="muster-csv", NCCL_DEBUG="INFO", **env)
    ranks = job.start_all("init", "all_reduce", "all_reduce count=900001", "all_gather")
    job.assert_succeeds()
    log = ranks[0].stderr
    assert "tuner plugin muster-csv (v6)" in log
    assert "rules.csv: line 4: collective" in log
    assert "all_reduce(count=1000, float32, sum) runs as rdh, eager" in log
    assert "all_reduce(count=900001, float32, sum) runs as rdh, pipelined" in log
    assert "all_gather(count=1000, float32) runs as ring, eager" in log


@pytest.mark.parametrize("count", [8, 900001])
def test_ranks_that_choose_differently_get_a_finding(new_job, tmp_path, count):
    usual = rules(tmp_path / "usual.csv", "allreduce,0,99999999,ring,simple,-1")
    odd = rules(tmp_path / "odd.csv", "allreduce,0,99999999,pat,ll,-1")
    job = new_job(4, MUSTER_TUNER_PLUGIN="muster-csv")
    steps = ("init", f"all_reduce count={count}")
    for rank in [job.start(r, *steps, env=odd if r == 2 else usual) for r in range(4)]:
        assert_blames(rank.result("all_reduce"), "collective_mismatch", "2")


def test_a_missing_plugin_is_an_error_unless_it_was_named_for_nccl(new_job):
    result = new_job(1, MUSTER_TUNER_PLUGIN="absent").start(0, "init").result("init")
    assert "MUSTER_TUNER_PLUGIN" in assert_blames(result, "local_error", "0")["detail"]
    assert "libnccl-tuner-absent.so" in result.error

    rank = new_job(1, NCCL_TUNER_PLUGIN="absent").start(0, "init", "all_reduce")
    rank.assert_succeeds()
    assert "using the built-in model" in rank.stderr


def test_the_cli_finds_the_plugins_that_ship(muster):
    env = {"MUSTER_TUNER_PLUGIN": "muster-minimal", "MUSTER_DEBUG": "info"}
    done = muster("run", "-n", 2, "--", "muster", "bench", "all_reduce", "-b", 8, "-e", 8, env=env)
    assert done.returncode == 0
    assert "all_reduce(count=2, float32, sum) runs as ring" in done.stderr
