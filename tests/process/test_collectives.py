"""Collectives between real processes, through the C API."""

import struct

import pytest

from harness import Status

BY_USER_RANK = ["all_gather", "reduce_scatter", "gather root=3", "scatter root=5", "all_to_all"]
OTHERS = ["all_reduce", "reduce root=2", "broadcast root=1"]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("order", ["1,2,3,4,5,6,7,0", "3,4,5,6,7,0,1,2", "5,2,7,0,3,6,1,4"])
def test_results_follow_user_rank_in_any_ring_order(new_job, order, transport):
    job = new_job(8, MUSTER_RING_ORDER=order, MUSTER_ALGO="ring", MUSTER_TRANSPORT=transport)
    shapes = ["count=3", "count=20011 in_place=1"]
    calls = [f"{call} {shape}" for call in BY_USER_RANK + OTHERS for shape in shapes]
    ranks = job.start_all("init", "topo", *calls)
    job.assert_succeeds()
    for rank in ranks:
        assert ",".join(map(str, rank.result("topo").rings[0])) in f"{order},{order}"


def test_every_type_and_operator(new_job):
    types = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]
    types += ["float16", "float32", "float64", "bfloat16"]
    operators = ["sum", "prod", "max", "min", "avg"]
    job = new_job(3)
    job.start_all("init", *(f"all_reduce dtype={t} op={op}" for t in types for op in operators))
    job.assert_succeeds()


def test_split_and_grouped_transfers(new_job):
    job = new_job(5)
    for rank in range(5):
        exchange = [f"send peer={(rank + 1) % 5}", f"recv peer={(rank - 1) % 5}"]
        halves = [f"split color={rank % 2} key={-rank} as=half", "all_gather comm=half"]
        job.start(
            rank, "init", "group_start", *exchange, "group_end", *halves, "all_reduce count=0"
        )
    job.assert_succeeds()
    splits = [rank.result("split") for rank in job.ranks.values()]
    assert [(s.rank, s.size) for s in splits] == [(2, 3), (1, 2), (1, 3), (0, 2), (0, 3)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MUSTER_RANK", "2"),
        ("MUSTER_RANK", "-1"),
        ("MUSTER_WORLD_SIZE", "0"),
        ("MUSTER_WORLD_SIZE", None),
        ("MUSTER_ROOT", "127.0.0.1:99999"),
        ("MUSTER_CONNECT_TIMEOUT", "soon"),
        ("HCCL_EXEC_TIMEOUT", "-5"),
        ("MUSTER_SOCKET_IFNAME", "=no-such-interface"),
        ("MUSTER_SOCKET_FAMILY", "AF_UNIX"),
        ("MUSTER_PORT_RANGE", "9-3"),
        ("MUSTER_TRANSPORT", "pigeon"),
        ("MUSTER_ALGO", "tree"),
        ("MUSTER_RING_ORDER", "0,0"),
        ("MUSTER_RING_ORDER", "0,1,2"),
        ("MUSTER_TOKEN_FILE", "/no/such/file"),
    ],
)
def test_a_bad_setting_is_named(new_job, name, value):
    result = new_job(2).start(0, "init", env={name: value}).result("init")
    assert result.status == Status.INVALID_ARGUMENT
    assert name in result.error


def test_a_bad_argument_is_named_and_harms_nothing(new_job):
    bad = {
        "broadcast root=2": "root",
        "gather root=-1": "root",
        "send peer=9": "peer",
        "barrier comm=unknown": "comm",
    }
    job = new_job(2)
    for rank in job.start_all("init", *bad, "group_end", "all_reduce"):
        assert rank.result("all_reduce").ok
        for step, word in bad.items():
            result = rank.result(step.split()[0])
            assert (result.status, result.report) == (Status.INVALID_ARGUMENT, None)
            assert word in result.error
        assert rank.result("group_end").status == Status.INVALID_USAGE


@pytest.mark.parametrize("content", [bytes(128), b"\xff" * 128, b"short"])
def test_a_bad_root_info_is_refused(new_job, tmp_path, content):
    (tmp_path / "info").write_bytes(content)
    result = new_job(2).start(1, f"init info={tmp_path}/info").result("init")
    assert result.status == Status.INVALID_ARGUMENT
    assert "root info" in result.error


def test_a_callers_floating_point_mode_changes_no_bit(new_job):
    job = new_job(2)
    ranks = job.start_all("float_mode only=1", "init", "tiny_sum")
    job.assert_succeeds()
    a, b = struct.unpack("2f", struct.pack("2f", 1.5e-38, -1.4e-38))
    [expected] = struct.unpack("Q", struct.pack("2f", a + b, 1))
    assert [rank.result("tiny_sum").bits for rank in ranks] == [expected] * 2
