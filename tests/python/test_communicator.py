"""One suite for libmuster and for muster.testing."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import muster
import muster.testing
from harness import assert_blames

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = [*INTEGERS, "float16", "float32", "float64"]
OPS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "avg": np.mean}


def inputs(size, shape, dtype="float32"):
    return np.random.default_rng(size).integers(1, 4, (size, *shape)).astype(dtype)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_all_reduce_of_every_type_and_operator(ranks, size):
    def act(comm):
        for dtype in TYPES:
            for op, expect in OPS.items():
                for count in (0, 1, 1001):
                    data = inputs(size, (count,), dtype)
                    mine = data[comm.rank].copy()
                    assert comm.all_reduce(mine, op) is mine
                    expected = expect(data.astype("float64"), axis=0).astype(dtype)
                    np.testing.assert_allclose(mine, expected, rtol=1e-7, err_msg=f"{op} {dtype}")

    ranks(size, act)


def test_bitwise_operators_take_integers_and_bool(ranks):
    ops = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
    bits = np.random.default_rng(0).integers(-(2**62), 2**62, (3, 100))

    def act(comm):
        for data in (bits > 0, *(bits.astype(dtype) for dtype in INTEGERS)):
            for op, combine in ops.items():
                result = comm.all_reduce(data[comm.rank].copy(), op)
                assert result.tobytes() == combine.reduce(data).tobytes(), (op, data.dtype)

    ranks(3, act)


def test_each_rank_multiplies_its_input_to_a_sum_by_its_own_factor(ranks):
    def act(comm):
        factor = [0.5, -2, 0][comm.rank]
        for dtype in ("float16", "float32", "float64", "complex64"):
            data = inputs(3, (6, 100), dtype)
            mine, expected = data[comm.rank].copy(), data[0] / 2 - 2 * data[1]
            parts = comm.reduce_scatter(mine, factor=factor)
            assert_array_equal(parts, expected[2 * comm.rank :][:2])
            total = comm.reduce(mine, root=1, out=np.empty_like(mine), factor=factor)
            assert_array_equal(total, expected if comm.rank == 1 else None)
            assert_array_equal(mine, data[comm.rank])
            assert_array_equal(comm.all_reduce([mine, mine.copy()], factor=factor), [expected] * 2)

    ranks(3, act)


def test_a_factor_applies_on_a_single_rank(ranks):
    assert ranks(1, lambda comm: comm.all_reduce(np.array(3.0), factor=np.float32(0.5))) == [1.5]


def test_all_reduce_sums_a_list_by_default(ranks):
    def act(comm):
        arrays = [np.full(3, comm.rank, "int32"), np.ones((2, 2)), np.array(2.0, "float32")]
        outs = comm.all_reduce(arrays, "max", out=[np.empty_like(each) for each in arrays])
        assert [each.sum() for each in outs] == [6, 4, 2]
        assert comm.all_reduce(arrays) is arrays
        assert [each.sum() for each in arrays] == [9, 12, 6]
        assert comm.all_reduce([]) == []
        whole = np.ones(4)
        with pytest.raises(muster.ArgumentError, match="entries 0 and 2 share"):
            comm.all_reduce([whole[:2], whole[3:], whole[1:3]])
        outs = comm.all_reduce([whole, whole], out=[np.empty(4), np.empty(4)])
        assert [each.sum() for each in outs] == [12, 12]

    ranks(3, act)


@pytest.mark.parametrize("size", [1, 3])
def test_collectives_lay_results_out_by_rank(ranks, size):
    data = inputs(size, (2 * size, 5))
    root = size - 1

    def act(comm):
        mine, rows = data[comm.rank], slice(2 * comm.rank, 2 * comm.rank + 2)
        assert_array_equal(comm.all_gather(mine), data)
        assert_array_equal(comm.reduce_scatter(mine), data.sum(0)[rows])
        assert_array_equal(comm.all_to_all(mine), data[:, rows].reshape(-1, 5))
        assert_array_equal(comm.broadcast(mine.copy(), root=root), data[root])
        part = comm.scatter(mine if comm.rank == root else None, out=mine[:2].copy(), root=root)
        assert_array_equal(part, data[root, rows])
        gathered, total = comm.gather(mine, root=root), comm.reduce(mine.copy(), root=root)
        if comm.rank == root:
            assert_array_equal(gathered, data)
            assert_array_equal(total, data.sum(0))
        else:
            assert (gathered, total) == (None, None)
        comm.barrier()

    ranks(size, act)


@pytest.mark.parametrize("counts", [[3], [2, 0, 3], [0, 0]], ids=str)
@pytest.mark.parametrize("dtype", ["int16", "complex64"])
def test_uneven_collectives_cut_and_join_the_first_axis(ranks, counts, dtype):
    size, root = len(counts), len(counts) - 1
    data = inputs(size, (sum(counts), 5), dtype)

    def act(comm):
        rows = slice(sum(counts[: comm.rank]), sum(counts[: comm.rank + 1]))
        assert_array_equal(comm.all_gather(data[0, rows], counts=counts), data[0])
        assert_array_equal(comm.reduce_scatter(data[comm.rank], counts=counts), data.sum(0)[rows])
        result = comm.all_to_all(
            data[comm.rank], counts=np.array(counts), out_counts=[counts[comm.rank]] * size
        )
        assert_array_equal(result, data[:, rows].reshape(-1, 5))
        # Only the root needs to know the others' counts.
        known = [n if comm.rank in (root, rank) else 0 for rank, n in enumerate(counts)]
        gathered = comm.gather(data[0, rows], root=root, counts=known)
        assert_array_equal(gathered, data[0] if comm.rank == root else None)
        part = comm.scatter(gathered, out=np.zeros_like(data[0, rows]), root=root, counts=known)
        assert_array_equal(part, data[0, rows])

    ranks(size, act)


def test_outputs_may_overlap_inputs(ranks):
    def act(comm):
        whole = np.zeros((3, 4))
        whole[comm.rank] = comm.rank
        assert_array_equal(comm.all_gather(whole[comm.rank], out=whole)[:, 0], [0, 1, 2])
        assert_array_equal(comm.reduce_scatter(whole, out=whole[comm.rank]), [3 * comm.rank] * 4)
        line = np.arange(9.0)
        assert_array_equal(comm.all_reduce(line[:-1], out=line[1:]), 3 * np.arange(8))
        joined = np.full(6, comm.rank)
        comm.all_gather(joined[: comm.rank + 1], out=joined, counts=[1, 2, 3])
        assert joined.tolist() == [0, 1, 1, 2, 2, 2]

    ranks(3, act)


def test_strided_unaligned_and_read_only_arrays_are_read_by_index(ranks):
    def act(comm):
        matrix = np.arange(12.0).reshape(3, 4)
        comm.all_reduce(matrix[:, ::-2])
        assert_array_equal(matrix, np.arange(12.0).reshape(3, 4) * [1, 2, 1, 2])
        either_order = np.array(matrix, order="CF"[comm.rank])
        assert_array_equal(comm.all_reduce(either_order), 2 * matrix)
        unaligned = np.frombuffer(bytearray(33), "float64", offset=1)
        unaligned[:] = 1
        assert_array_equal(comm.all_reduce(unaligned), [2] * 4)
        frozen = np.broadcast_to(1.0, 4)
        assert_array_equal(comm.all_reduce(frozen, out=np.empty(4)), [2] * 4)
        assert_array_equal(comm.broadcast(frozen if comm.rank == 0 else np.empty(4)), frozen)

    ranks(2, act)


def test_types_that_the_c_api_lacks(ranks):
    def act(comm):
        flags = np.array([True, comm.rank == 0, False])
        assert comm.all_reduce(flags.copy()).view("uint8").tolist() == [1, 1, 0]
        assert comm.all_reduce(flags, "min").tolist() == [True, False, False]
        assert comm.all_reduce(np.array([1 + 2j * comm.rank])) == 2 + 2j
        assert comm.all_gather(np.array([comm.rank - 300], "int16")).tolist() == [[-300], [-299]]

    ranks(2, act)


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_16_bit_integers_move_as_bytes_as_in_the_first_release(ranks, dtype):
    def act(comm):
        array = np.array([300 * (1 - comm.rank)], dtype)
        comm.broadcast(array if comm.rank == 0 else array.view("uint8"))
        return array.tolist()

    assert ranks(2, act) == [[300], [300]]


class DeviceArray:
    __cuda_array_interface__ = {"data": (4096, False), "shape": (4,), "typestr": "<f4"}


REFUSED = {
    "read-only": lambda comm: comm.all_reduce(np.frombuffer(bytes(8))),
    "is broadcast": lambda comm: comm.all_reduce(
        np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,))
    ),
    "byte order": lambda comm: comm.all_reduce(np.ones(2, np.dtype("f4").newbyteorder())),
    "Python objects": lambda comm: comm.broadcast(np.array([None])),
    "masked": lambda comm: comm.all_reduce(np.ma.ones(2)),
    "DeviceArray": lambda comm: comm.all_reduce(DeviceArray()),
    "builtins.int": lambda comm: comm.all_reduce([np.ones(1), 2]),
    "no sum of datetime": lambda comm: comm.all_reduce(np.zeros(2, "datetime64[s]")),
    "no bor of float64": lambda comm: comm.all_reduce(np.ones(2), "bor"),
    "no max of complex": lambda comm: comm.all_reduce(np.ones(2, complex), "max"),
    "not 'mean'": lambda comm: comm.all_reduce(np.ones(2), "mean"),
    "not None": lambda comm: comm.all_reduce(np.ones(2), None),
    "out has 3 elements, not 4": lambda comm: comm.all_gather(np.ones(2), out=np.ones(3)),
    "out is int64": lambda comm: comm.all_reduce(np.ones(2), out=np.ones(2, "int64")),
    "equal parts": lambda comm: comm.reduce_scatter(np.ones(3)),
    "root must be from 0 to 1": lambda comm: comm.broadcast(np.ones(1), root=2**32),
    "peer must be": lambda comm: comm.send(np.ones(1), -1),
    "peer must be from 0 to 1, not -1": lambda comm: comm.recv(np.ones(1), -1),
    "peer must be an integer": lambda comm: comm.send(np.ones(1), None),
    "tag must be from 0": lambda comm: comm.send(np.ones(1), 0, tag=-1),
    "tag must be an integer": lambda comm: comm.recv(np.ones(1), None, tag=None),
    "not 'premul_sum'": lambda comm: comm.all_reduce(np.ones(1), "premul_sum"),
    "goes with sum": lambda comm: comm.all_reduce(np.ones(1), "max", factor=2),
    "no pre-multiplied sum of int": lambda comm: comm.all_reduce(np.arange(2), factor=2),
    "real number, not nan": lambda comm: comm.all_reduce(np.ones(1), factor=float("nan")),
    "real number, not 1j": lambda comm: comm.all_reduce(np.ones(1), factor=1j),
    "real number, not 1000": lambda comm: comm.all_reduce(np.ones(1), factor=10**400),
    "a count for each rank": lambda comm: comm.all_gather(np.ones(1), counts=1),
    "must have 2 counts": lambda comm: comm.all_gather(np.ones(1), counts=[1, 1, 1]),
    "each of counts must be": lambda comm: comm.reduce_scatter(np.ones(1), counts=[2, -1]),
    "give array 2 rows": lambda comm: comm.gather(np.ones(1), counts=[2, 2]),
    r"its shape is \(\)": lambda comm: comm.all_gather(np.array(1), counts=[1, 1]),
    "give out 1 rows": lambda comm: comm.scatter(np.ones(2), out=np.ones(2), counts=[1, 1]),
    "rows of 3 elements, but out of 2": lambda comm: comm.all_gather(
        np.ones((1, 3)), out=np.ones((2, 2)), counts=[1, 1]
    ),
    "sends itself 1 rows, but expects 2": lambda comm: comm.all_to_all(
        np.ones(2), counts=[1, 1], out_counts=[2, 2]
    ),
    "go together": lambda comm: comm.all_to_all(np.ones(2), counts=[1, 1]),
    "color must be": lambda comm: comm.split(-2),
    "is excluded": lambda comm: comm.shrink([comm.rank]),
    "without NUL": lambda comm: comm.store.set("a\0b", b""),
    "must be bytes": lambda comm: comm.store.set("a", 5),
}


def test_bad_arguments_are_refused_and_harm_nothing(ranks):
    def act(comm):
        for text, call in REFUSED.items():
            with pytest.raises(muster.ArgumentError, match=text):
                call(comm)
        assert comm.all_reduce(np.ones(1)) == 2

    ranks(2, act)


def test_a_group_exchanges_without_deadlock(ranks):
    def act(comm):
        received = np.zeros((300_000, 2))
        with comm.group():
            comm.send(np.full(300_000, comm.rank + 1.0), (comm.rank + 1) % 3)
            comm.recv(received[:, 0], (comm.rank - 1) % 3)
            assert not received.any()
        return received.mean(0).tolist()

    assert ranks(3, act) == [[3, 0], [1, 0], [2, 0]]


def test_split_orders_by_key_and_leaves_out_no_color(ranks):
    def act(comm):
        part = comm.split(None if comm.rank == 4 else comm.rank % 2, key=-comm.rank)
        if part is not None:
            with part:
                return part.all_gather(np.array(comm.rank)).tolist()

    assert ranks(5, act) == [[2, 0], [3, 1], [2, 0], [3, 1], None]


def test_members_alone_form_subgroups_in_the_order_of_their_list(ranks):
    def act(comm):
        gathered = []
        for members in ([3, 0], [3, 0], [2, 3, 1]):
            if comm.rank in members:
                with comm.subgroup(members) as part:
                    gathered.append(part.all_gather(np.array(comm.rank)).tolist())
        for members in ([], [(comm.rank + 1) % 4], [comm.rank] * 2, [comm.rank, 4]):
            with pytest.raises(muster.ArgumentError):
                comm.subgroup(members)
        comm.barrier()
        return gathered

    pair, three = [3, 0], [2, 3, 1]
    assert ranks(4, act) == [[pair, pair], [three], [three], [pair, pair, three]]


def test_a_subgroup_times_out_by_itself_and_names_the_member_that_never_came(ranks):
    timed_out = threading.Event()

    def act(comm):
        if comm.rank == 1:
            with pytest.raises(muster.DeadlineError) as caught:
                comm.subgroup([2, 1], exec_timeout=1)
            timed_out.set()
            assert_blames(caught.value.report, "straggler", "2")
        assert timed_out.wait(20)
        comm.barrier()

    ranks(3, act)


def test_topology(ranks):
    def act(comm):
        rows = [comm.rank_info(rank) for rank in range(3)]
        assert [row.local_rank for row in rows] == [0, 1, 2]
        assert {(row.host_index, row.local_size) for row in rows} == {(0, 3)}
        assert rows[comm.rank].transport == "self"
        assert {tuple(sorted(ring)) for ring in comm.rings()} == {(0, 1, 2)}

    ranks(3, act)


def test_store(ranks):
    def act(comm):
        store = comm.store
        store.set(f"from {comm.rank}", b"\0%d" % comm.rank)
        assert store.get(f"from {1 - comm.rank}", 30) == b"\0%d" % (1 - comm.rank)
        with pytest.raises(muster.DeadlineError):
            store.get("unset", 0.01)
        store.append("log", b"x")
        ticket = store.add("tickets", 1)
        winner = store.compare_set("winner", b"", b"%d" % comm.rank)
        assert store.compare_set("unset", b"old", b"new") is None
        comm.barrier()
        assert (store.get("log", 0), store.get("winner", 0), store.count()) == (b"xx", winner, 5)
        assert store.list() == ["from 0", "from 1", "log", "tickets", "winner"]
        comm.barrier()
        deleted = store.delete("log")
        comm.barrier()
        return ticket, deleted

    tickets, deleted = zip(*ranks(2, act), strict=True)
    assert (sorted(tickets), sorted(deleted)) == ([1, 2], [False, True])


def test_an_array_can_be_sent_and_received_in_one_block(ranks):
    def act(comm):
        values = np.full(3_000_000, comm.rank)
        for shift in (1, 2):
            with (comm.group if shift == 1 else comm.start)() as request:
                comm.send(values, (comm.rank + 1) % 3)
                comm.recv(values, (comm.rank - 1) % 3)
            assert request is None or request.wait()
            assert set(values[::1000]) == {(comm.rank - shift) % 3}

    ranks(3, act)


def test_a_closed_communicator_refuses_calls(ranks):
    def act(comm):
        comm.close()
        comm.abort()
        with pytest.raises(muster.UsageError, match="closed"):
            comm.barrier()

    ranks(1, act)


def test_both_implementations_have_the_same_arithmetic(native):
    cases = [
        ("float16", "sum", [2048, 1, 1]),  # Rounding at each step would lose the ones.
        ("float16", "avg", [65504, 65504, 65504]),
        ("float32", "avg", [2.0**127, 2.0**127, 2.0**126]),
        ("float64", "avg", [1, 2, 4]),
        ("float32", "max", [1, np.nan, 2]),
        ("float32", "min", [np.nan, 1, 2]),
        ("int8", "sum", [100, 100, 100]),
        ("int8", "avg", [100, 100, 100]),
        ("int32", "avg", [-1, -2, -4]),
        ("uint64", "avg", [2**62, 2**62 + 1, 2**62 + 5]),
        ("int16", "avg", [-30000, -30000, 5]),
        ("uint16", "prod", [65535, 65535, 3]),
    ]
    factors = [
        ("float16", 0.1, [1003, -1000, 0]),  # Each product is rounded to the type.
        ("float16", 1e-8, [60000, 0, 0]),  # The factor is too small for it.
        ("float32", 0.1, [9, 0, 0]),
    ]

    def act(comm):
        results = [comm.all_reduce(np.array(v[comm.rank], t), op) for t, op, v in cases]
        results += [comm.all_reduce(np.array(v[comm.rank], t), factor=f) for t, f, v in factors]
        return [repr(result.item()) for result in results]

    assert native(3, act) == muster.testing.run(3, act)
