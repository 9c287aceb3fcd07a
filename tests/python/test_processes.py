"""The package in processes of its own: init, Ctrl-C, fork and the example."""

import signal
import sys
import time

import pytest

import muster
from harness import PREFIX, REPOSITORY, assert_blames, wait_until

EXAMPLE = REPOSITORY / "examples/sharded_matmul.py"


@pytest.fixture
def start(spawn, package):
    """start(job, rank, code) runs Python code as one rank of a job."""
    return lambda job, rank, code: spawn(
        [sys.executable, "-u", "-c", f"import muster\n{code}"],
        env=package | job.env | {"MUSTER_RANK": rank},
    )


def wait_for_call(process):
    """The last thing that it prints before it blocks is "calling"."""
    wait_until(lambda: "calling" in process.stdout or process.returncode is not None)
    time.sleep(0.5)


def test_a_missing_rank_raises_with_the_report(library, free_port):
    with pytest.raises(muster.DeadlineError, match="never_connected") as caught:
        muster.init(rank=0, world_size=3, root=f"127.0.0.1:{free_port()}", connect_timeout=0.5)
    assert_blames(caught.value.report, "never_connected", "1-2")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"rank": 0}, "go together"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0 to 1"),
        ({"rank": 0, "world_size": 1, "root_info": b"short"}, "128 bytes"),
        ({"transprot": "tcp"}, "unknown setting 'transprot'"),
        ({"transport": "pigeon"}, "pigeon"),
        ({"connect_timeout": 0}, "more than 0"),
        ({"exec_timeout": float("nan")}, "seconds"),
    ],
)
def test_a_bad_option_is_named(library, options, text):
    with pytest.raises(muster.ArgumentError, match=text) as caught:
        muster.init(**options)
    assert caught.value.report is None


def test_a_root_can_be_released(library):
    info = muster.get_root_info()
    muster.release_root(info)
    with pytest.raises(muster.Error, match="root_unreachable"):
        muster.init(root_info=info, rank=0, world_size=1, connect_timeout=0.3)


def test_ctrl_c_ends_init(new_job, start):
    waiting = start(new_job(2), 0, "print('calling'); muster.init()")
    wait_for_call(waiting)
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == -signal.SIGINT
    assert waiting.stderr.endswith("KeyboardInterrupt\n")


STARTED = "\nwith comm.start() as request: comm.barrier()\n"


@pytest.mark.parametrize(
    "call",
    [
        "comm.barrier()",
        "comm.store.get('unset', 600)",
        "comm.recv(np.ones(1), None, tag=1)",
        STARTED + "request.wait()",
        STARTED + "request.wait(600)",
    ],
    ids=["barrier", "store", "recv", "wait", "timed_wait"],
)
def test_ctrl_c_ends_a_call_and_tells_the_others(new_job, start, call):
    job = new_job(2)
    other = job.start(0, "init", "recv peer=1")
    waiting = start(job, 1, f"import numpy as np; comm = muster.init(); print('calling'); {call}")
    wait_for_call(waiting)
    waiting.signal(signal.SIGINT)
    assert waiting.wait() == -signal.SIGINT
    assert_blames(other.result("recv"), "aborted", "1")


def test_a_programs_own_handler_and_wakeup_descriptor_are_respected(new_job, start):
    job = new_job(2)
    other = job.start(0, "init", "stdin")
    code = """
import os, signal
signal.signal(signal.SIGINT, lambda *_: print('handled'))
read, write = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(write)
with muster.init() as comm:
    print('calling')
    comm.barrier()
print(signal.set_wakeup_fd(-1) == write, list(os.read(read, 9)))
"""
    waiting = start(job, 1, code)
    wait_for_call(waiting)
    waiting.signal(signal.SIGINT)
    time.sleep(0.2)
    other.do("barrier")
    assert waiting.wait() == 0
    assert waiting.stdout.splitlines() == ["calling", "handled", "True [2]"]
    other.assert_succeeds()


def test_a_forked_child_leaves_the_communicator_alone(new_job, start):
    job = new_job(2)
    job.start(1, "init", "barrier")
    code = """
import os, sys
with muster.init() as comm:
    if os.fork() == 0:
        sys.exit()
    assert os.wait()[1] == 0
    comm.barrier()
"""
    assert start(job, 0, code).wait() == 0
    job.assert_succeeds()


def test_a_signals_handler_may_close_the_communicator(new_job, start):
    job = new_job(2)
    peer = job.start(1, "init", "stdin")
    code = """
import signal, sys
comm = muster.init()
signal.signal(signal.SIGTERM, lambda *_: (comm.close(), sys.exit(7)))
print("ready", flush=True)
comm.barrier()
"""
    rank = start(job, 0, code)
    wait_until(lambda: "ready" in rank.stdout)
    time.sleep(0.3)
    rank.signal(signal.SIGTERM)
    peer.do("barrier")
    assert rank.wait() == 7


def test_an_exception_as_a_group_opens_does_not_leave_it_open(new_job, start):
    job = new_job(2)
    job.start(1, "init", "init as=second", "barrier comm=second", "sleep ms=100000")
    # As a signal's handler would raise, at the worst moment.
    code = """
import contextlib, numpy as np
from muster._library import library
first, second = muster.init(), muster.init()
group_start = library().muster_group_start
def interrupted():
    group_start()
    raise TimeoutError
library().muster_group_start = interrupted
with contextlib.suppress(TimeoutError):
    first.all_reduce([np.ones(1), np.ones(1)])
second.barrier()
"""
    assert start(job, 0, code).wait() == 0
    assert job.ranks[1].result("barrier").ok


def test_a_process_exits_with_open_requests_and_callbacks(new_job, start):
    job = new_job(2)
    code = """
import numpy as np
comm = muster.init()
kept = []
for tag in range(300):
    with comm.start() as request:
        comm.recv(np.ones(50_000), None, tag=tag)
    if tag % 3 == 1:
        kept.append(request)
    elif tag % 3 == 2:
        request.add_done_callback(lambda request: request.done())
comm.barrier()
comm.recv(np.ones(1), 1, tag=300)
"""
    sender = """
import contextlib, numpy as np
comm = muster.init()
comm.barrier()
with contextlib.suppress(muster.Error):
    for tag in [*range(10), 300, *range(10, 300)]:
        comm.send(np.ones(1 if tag == 300 else 50_000), 0, tag=tag)
"""
    ranks = [start(job, 0, code), start(job, 1, sender)]
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert "Traceback" not in ranks[0].stderr


def test_a_forked_child_leaves_open_requests_alone(new_job, start):
    job = new_job(2)
    peer = job.start(1, "init", "stdin")
    code = """
import os, sys, threading
comm, called = muster.init(), threading.Event()
with comm.start() as request:
    comm.barrier()
request.add_done_callback(lambda _: called.set())
if os.fork() == 0:
    try:
        request.wait()
    except muster.UsageError:
        sys.exit()
    sys.exit(1)
assert os.wait()[1] == 0
print("forked")
assert request.wait() and called.wait(30)
comm.close()
"""
    rank = start(job, 0, code)
    wait_until(lambda: "forked" in rank.stdout or rank.returncode is not None)
    peer.do("barrier")
    assert rank.wait() == 0


def test_a_blocking_call_that_a_signals_handler_ends_does_not_go_on(new_job, start):
    job = new_job(2)
    other = job.start(0, "init", "recv peer=1")
    # As a signal's handler would raise, between the start and the wait.
    code = """
import contextlib, time, numpy as np
def interrupted(request):
    raise TimeoutError
muster._requests.Request.wait = interrupted
comm = muster.init()
with contextlib.suppress(TimeoutError):
    comm.recv(np.ones(1), 0, tag=1)
time.sleep(600)
"""
    start(job, 1, code)
    assert_blames(other.result("recv"), "aborted", "1")


def test_the_example_matches_the_dense_product(run, package):
    done = run([PREFIX / "bin/muster", "run", "-n", 4, "--", sys.executable, EXAMPLE], env=package)
    assert (done.returncode, done.stdout.count("4 ranks match")) == (0, 3)


def test_the_reference_needs_no_library(run, package):
    done = run([sys.executable, EXAMPLE, "--reference", 6], env=package | {"LD_LIBRARY_PATH": None})
    assert (done.returncode, done.stdout.count("6 ranks match")) == (0, 3)


@pytest.mark.parametrize("relayed", [False, True], ids=["direct", "relayed"])
@pytest.mark.parametrize("differs", ["job", "token"])
def test_init_straight_after_destroy_as_another_job(start, new_job, musterd, differs, relayed):
    job = new_job(3, MUSTER_DAEMON=musterd().socket if relayed else "none")
    code = f"""
for turn in range(100):
    with muster.init({differs}=f"turn-{{turn}}") as comm:
        comm.barrier()
"""
    ranks = [start(job, rank, code) for rank in range(3)]
    assert [rank.wait(200) for rank in ranks] == [0] * 3


def test_two_jobs_of_one_process_share_a_roots_address(start, new_job):
    job = new_job(2)
    code = """
with muster.init(job="first") as first, muster.init(job="second") as second:
    first.barrier()
    second.barrier()
"""
    ranks = [start(job, rank, code) for rank in range(2)]
    assert [rank.wait() for rank in ranks] == [0, 0]
