"""`muster run -n N`."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from harness import PREFIX, assert_bench_is_right, assert_blames, wait_until
from harness.running import TRANSPORTS

# Waits a minute, whatever signals come. A signal to the group would kill a `seq`, and so end a loop
# over its output at once.
LINGER = "i=0; while [ $((i += 1)) -le 600 ]; do sleep 0.1; done"


def shell(size, script):
    return [PREFIX / "bin/muster", "run", "-n", size, "--", "sh", "-c", script]


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def printed_pids(launcher, count):
    wait_until(lambda: launcher.stdout.count("\n") >= count, "the ranks' pids")
    return [int(line.split()[1]) for line in launcher.stdout.splitlines()]


def test_ranks_know_who_they_are_and_share_a_fresh_secret(run):
    script = "echo $MUSTER_RANK $RANK $LOCAL_RANK $MUSTER_WORLD_SIZE $WORLD_SIZE;"
    script += "echo $MUSTER_TOKEN >&2"
    first, second = run(shell(2, script)), run(shell(2, script))
    assert sorted(first.stdout.splitlines()) == ["[0] 0 0 0 2 2", "[1] 1 1 1 2 2"]
    tokens = [{line[4:] for line in job.stderr.splitlines()} for job in (first, second)]
    assert len(tokens[0]) == 1 and tokens[0] != tokens[1]
    assert run(shell(1, script), env={"MUSTER_TOKEN": "mine"}).stderr == "[0] mine\n"


def test_lines_stay_whole(run):
    job = run(shell(3, "printf a$RANK; sleep 0.1; echo b; seq 20000; printf unfinished"))
    for rank in range(3):
        lines = [line[4:] for line in job.stdout.splitlines() if line.startswith(f"[{rank}] ")]
        assert lines == [f"a{rank}b", *map(str, range(1, 20001)), "unfinished"]


def test_arguments_reach_the_command_untouched(muster):
    job = muster("run", "-n", 1, "--", "printf", "<%s>", "-n", "--", "[a,b]", "", "a b")
    assert job.stdout == "[0] <-n><--><[a,b]><><a b>\n"


def test_only_rank_0_reads_the_input(spawn):
    job = spawn(shell(3, "cat"))
    job.stdin.write(b"hello\n")
    job.stdin.close()
    assert (job.wait(), job.stdout) == (0, "[0] hello\n")


@pytest.mark.parametrize(
    ("ending", "status", "how"),
    [("exit 7", 7, "exited with status 7"), ("kill -9 $$", 137, "was killed by SIGKILL")],
)
def test_returns_the_failing_ranks_status(run, ending, status, how):
    job = run(shell(3, f"if [ $RANK = 1 ]; then {ending}; fi"))
    assert job.returncode == status
    assert f"rank 1 {how}" in job.stderr


def test_survivors_that_ignore_sigterm_are_killed(run):
    job = run(shell(2, "trap '' TERM; [ $RANK = 1 ] && exit 9; echo $$; sleep 100"))
    assert job.returncode == 9
    assert state(printed_pids(job, 1)[0]) == "Z"


def test_survivors_report_a_rank_that_ends_before_init(run, rank_program):
    job = run(shell(4, f"[ $RANK = 2 ] && exit 42; exec {rank_program} init"))
    assert job.returncode == 42
    reports = job.stdout.splitlines()
    assert len(reports) == 3
    assert all('"exited"' in line and "status 42" in line for line in reports)


@pytest.mark.parametrize("with_daemon", [False, True])
@pytest.mark.parametrize(
    ("delay", "cause"), [("sleep 40", "not_joining"), ("kill -STOP $$", "stopped")]
)
def test_a_rank_that_is_late_for_init_is_named_with_its_pid(
    run, rank_program, musterd, with_daemon, delay, cause
):
    env = {
        "MUSTER_CONNECT_TIMEOUT": "2s",
        "MUSTER_DAEMON": musterd().socket if with_daemon else "none",
    }
    job = run(shell(2, f"[ $RANK = 1 ] && echo $$ && {delay}; exec {rank_program} init"), env=env)
    lines = dict(line.split(" ", 1) for line in job.stdout.splitlines())
    finding = assert_blames(json.loads(lines["[0]"])["report"], cause, "1")
    assert f"pid {lines['[1]']}" in json.dumps(finding["evidence"])


def test_status_is_of_the_rank_at_fault_though_others_end_first(run, rank_program):
    steps = "init barrier 'raise signal=9 only=2' 'barrier repeat=100'"
    job = run(shell(3, f"{rank_program} {steps}; [ $RANK = 2 ] && sleep 1 && exit 42; exit 1"))
    assert job.returncode == 42
    assert "rank 2 exited with status 42" in job.stderr


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_forwards_signals(spawn, name):
    script = f"trap 'echo caught; exit 0' {name}; echo $$; {LINGER}"
    job = spawn(["env", "--default-signal", *shell(2, script)])
    printed_pids(job, 2)
    job.signal(signal.Signals[f"SIG{name}"])
    assert job.wait() == 0
    assert job.stdout.count("caught") == 2


def test_second_interrupt_kills(spawn):
    script = f"trap 'echo 1' INT; echo $$; {LINGER}"
    job = spawn(["env", "--default-signal", *shell(1, script)])
    for lines in (1, 2):
        printed_pids(job, lines)
        job.signal(signal.SIGINT)
    assert job.wait(timeout=20) == 137


def test_leaves_no_orphan_even_in_another_session(run):
    job = run(shell(2, "sleep 100 & echo $!; setsid sleep 100 & echo $!; sleep 0.2"))
    assert job.returncode == 0
    assert [state(pid) for pid in printed_pids(job, 4)] == ["Z"] * 4


def test_leaves_no_orphan_when_killed_itself(spawn):
    job = spawn(shell(2, "echo $$; sleep 100 & echo $!; wait"))
    pids = printed_pids(job, 4)
    job.kill()
    wait_until(lambda: all(state(pid) == "Z" for pid in pids), "the ranks to end")


def test_spares_the_children_of_the_shell_that_it_replaced(run):
    job = run(["sh", "-c", "sleep 100 & echo old $!; exec muster run -n 1 -- true"])
    assert job.returncode == 0
    assert state(printed_pids(job, 1)[0]) != "Z"


def test_ends_when_its_reader_does(run):
    job = run(["sh", "-c", "muster run -n 2 -- yes | head -1"])
    assert job.stdout in ("[0] y\n", "[1] y\n")


def test_a_stalled_reader_does_not_hold_up_signals(spawn, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    reader = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    script = "exec muster run -n 1 -- sh -c 'echo $$ > pid; exec yes' > fifo"
    job = spawn(["sh", "-c", script], cwd=tmp_path)
    pid = int(wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    time.sleep(0.2)
    job.signal(signal.SIGTERM)
    wait_until(lambda: state(pid) == "Z", "the rank to end")
    os.close(reader)
    assert job.wait() == 143


@pytest.mark.parametrize(
    ("arguments", "env", "status", "text"),
    [
        (["-n", 2, "--", "no-such-program"], {}, 127, "no-such-program: no such file"),
        (["-n", 2, "--", "/etc/passwd"], {}, 126, "permission denied"),
        (["-n", 2], {}, 2, "no command"),
        (["-n", 0, "--", "true"], {}, 2, "-n"),
        (["-n", 10**8, "--", "true"], {}, 2, "WORLD_SIZE"),
        (["-n", 2, "--", "true"], {"MUSTER_ALGO": "tree"}, 2, "MUSTER_ALGO"),
        (["--", "true"], {"MUSTER_RANK": 0}, 2, "muster run -n"),
        (["--roll-call", "--", "true"], {}, 2, "muster run -n"),
        (["--", "no-such-program"], {}, 127, "no-such-program: no such file"),
    ],
)
def test_bad_input_is_named(muster, arguments, env, status, text):
    job = muster("run", *arguments, env=env)
    assert job.returncode == status
    assert text in job.stderr


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), (0, "0")])
def test_a_command_that_is_no_rank_runs_with_the_observer(muster, given, seen):
    job = muster(
        "run", "--", "sh", "-c", "echo $MUSTER_OBSERVE; exit 5", env={"MUSTER_OBSERVE": given}
    )
    assert (job.returncode, job.stdout) == (5, f"{seen}\n")


def test_running_out_of_descriptors_is_an_error(run):
    job = run(["prlimit", "--nofile=40:40", *shell(64, "sleep 100")])
    assert job.returncode == 126
    assert "too many open files" in job.stderr


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_main_job(muster, transport):
    bench = ["muster", "bench", "all_reduce", "-b", 8, "-e", "64M", "-f", 4, "-n", 1, "-w", 0]
    job = muster("run", "-n", 4, "--", *bench, env=TRANSPORTS[transport], timeout=200)
    assert job.returncode == 0
    assert_bench_is_right(job.stdout.replace("[0] ", ""))
