"""Arrays of Communicator.zeros."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import muster
from harness import PREFIX, assert_blames

PEER_MAPPING = r" r--s .*muster-buffer"


def buffer_files():
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        if descriptor.exists():
            links.append(str(descriptor.readlink()))
    return sum("muster-buffer" in link for link in links)


def test_ranks_may_mix_kinds_of_array(ranks):
    def act(comm):
        shape = (3, 100_001)
        data = np.zeros(shape, "float32") if comm.rank == 1 else comm.zeros(shape, "float32")
        assert (data.shape, data.dtype, data.any()) == (shape, np.float32, False)
        for step in range(3):
            data[:] = comm.rank + step
            assert (comm.all_reduce(data) == 3 + 3 * step).all()
        return data

    # The arrays outlive their communicators.
    assert all((data == 9).all() for data in ranks(3, act))


def test_shapes_and_mistakes(ranks):
    def act(comm):
        assert [comm.zeros(shape, int).shape for shape in (5, (), [2, 0])] == [(5,), (), (2, 0)]
        for shape, dtype, text in (
            (-1, "int8", "each of shape"),
            (1.5, "int8", "each of shape"),
            ((2**40, 2**40), "int8", "size in bytes"),
            (1, "pigeon", "dtype"),
            (1, object, "Python objects"),
            (2, ("f4", 3), "shape of its own"),
        ):
            with pytest.raises(muster.ArgumentError, match=text):
                comm.zeros(shape, dtype)

    ranks(1, act)


def test_dropped_arrays_give_their_descriptors_back(native):
    def act(comm):
        arrays = [comm.zeros(1 << 18, "float32") for _ in range(20)]
        while arrays:
            comm.all_reduce(arrays.pop())
        comm.barrier()
        held = buffer_files()
        comm.barrier()
        return held

    gc.collect()
    before = buffer_files()
    assert native(2, act) == [before, before]


def test_after_a_fork_each_process_keeps_the_array_that_the_other_drops(run, package):
    code = """
import os, muster
with muster.init() as comm:
    parents, childs = comm.zeros(1 << 20, "int8"), comm.zeros(1 << 20, "int8")
    parents[:] = childs[:] = 7
    dropped, tell = os.pipe()
    if (child := os.fork()) == 0:
        del parents
        os.read(dropped, 1)
        os._exit(int(childs.min()))
    del childs
    os.write(tell, b"x")
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), parents.min())
"""
    done = run(
        [PREFIX / "bin/muster", "run", "-n", 1, "--", sys.executable, "-c", code], env=package
    )
    assert done.stdout.endswith("7 7\n"), done.stderr


def test_arrays_are_read_by_peers_on_this_host_and_over_efa(new_job, spawn, package, efa):
    code = f"""
import re, muster
with muster.init() as comm:
    for _ in range(3):
        data = comm.zeros(3 << 20, "float32")
        for step in range(3):
            data[:] = comm.rank + step
            assert (comm.all_reduce(data) == 6 + 4 * step).all()
    print(comm.rank_info(comm.rank ^ 1).transport, comm.rank_info(comm.rank ^ 2).transport)
    print(bool(re.search({PEER_MAPPING!r}, open("/proc/self/maps").read())))
"""
    job = new_job(4)
    hosts = [package | job.env | efa.env(host, nics=2, version="2") for host in range(2)]
    for env in hosts:
        env["LD_LIBRARY_PATH"] += f":{package['LD_LIBRARY_PATH']}"
    command = [sys.executable, "-c", code]
    ranks = [spawn(command, env=hosts[rank // 2] | {"MUSTER_RANK": rank}) for rank in range(4)]
    assert [rank.wait() for rank in ranks] == [0] * 4
    assert [rank.stdout for rank in ranks] == ["shm ofi\nTrue\n"] * 4


def test_the_death_of_a_rank_whose_array_is_being_read_is_named(new_job, spawn, package):
    code = f"""
import json, os, re, muster
comm = muster.init()
data = comm.zeros(1 << 20, "float32")
try:
    for step in range(1000):
        data[:] = step
        assert (comm.all_reduce(data) == 3 * step).all()
        if step == 5:
            assert re.search({PEER_MAPPING!r}, open("/proc/self/maps").read())
        if (step, comm.rank) == (9, 1):
            os.kill(os.getpid(), 9)
except muster.PeerFailedError as error:
    print(json.dumps(error.report))
"""
    job = new_job(3)
    command = [sys.executable, "-c", code]
    ranks = [spawn(command, env=package | job.env | {"MUSTER_RANK": rank}) for rank in range(3)]
    for rank in ranks[0], ranks[2]:
        assert rank.wait() == 0, rank.stderr
        assert_blames(rank.json, "exited", "1")
