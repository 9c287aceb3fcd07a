"""`muster bench COLLECTIVE`."""

import json

import pytest

REDUCING = ["all_reduce", "reduce_scatter", "reduce"]
MOVING = ["all_gather", "all_to_all", "broadcast", "gather", "scatter", "sendrecv"]
ROOTED = ["reduce", "broadcast", "gather", "scatter"]


@pytest.fixture
def bench(spawn, free_port):
    """bench(size, *args) runs a job to its end, and returns its ranks."""

    def run(size, *args, **settings):
        env = {"MUSTER_WORLD_SIZE": size, "MUSTER_ROOT": f"127.0.0.1:{free_port()}"} | settings
        command = ["muster", "bench", *args]
        ranks = [spawn(command, env=env | {"MUSTER_RANK": rank}) for rank in range(size)]
        for rank in ranks:
            rank.wait()
        return ranks

    return run


def rows(text):
    return [line.split() for line in text.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("collective", REDUCING + MOVING)
def test_every_type_operator_and_root_is_right(bench, collective):
    everything = ["-d", "all", "-o", "all", "-r", "all", "-n", "1", "-w", "0"]
    ranks = bench(3, collective, "-b", "25", "-e", "50000", "-f", "2000", "--json", *everything)
    assert [rank.returncode for rank in ranks] == [0, 0, 0]
    assert ranks[1].stdout == ranks[2].stdout == ""
    results = ranks[0].json["results"]
    operators = 5 if collective in REDUCING else 1
    roots = 3 if collective in ROOTED else 1
    assert len(results) == 2 * 10 * operators * roots
    assert {(r["out_of_place"]["wrong"], r["in_place"]["wrong"]) for r in results} == {(0, 0)}


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_table_has_the_columns_of_nccl_tests(bench, tmp_path, transport):
    sizes = ["-b", "8", "-e", "2M", "-f", "64", "-n", "2", "-g", "1"]
    file = tmp_path / "results.json"
    first = bench(4, "all_reduce", *sizes, "-J", file, MUSTER_TRANSPORT=transport)[0]
    assert first.returncode == 0
    assert f"via {transport}" in first.stdout
    assert "# Out of bounds values : 0 OK" in first.stdout
    assert [row[:5] + row[8::4] for row in rows(first.stdout)] == [
        [str(size), str(size // 4), "float", "sum", "-1", "0", "0"]
        for size in (8, 512, 32768, 2097152)
    ]
    last = json.loads(file.read_text())["results"][-1]["in_place"]
    assert last["algbw"] == pytest.approx(2097152 / last["time_us"] / 1000, rel=1e-3)
    assert last["busbw"] == pytest.approx(last["algbw"] * 1.5, rel=1e-3)


def test_unchecked_results_are_not_called_right(bench):
    first = bench(2, "barrier", "-c", "0")[0]
    assert [row[8::4] for row in rows(first.stdout)] == [["N/A", "N/A"]]
    assert "NOT CHECKED" in first.stdout


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["-b", "1M", "-e", "8"], "-b"),
        (["-e", "12Q"], "--maxbytes"),
        (["-e", "99999999999G"], "--maxbytes"),
        (["-n", "0"], "--iters"),
        (["-i", "0"], "-i"),
        (["-d", "complex"], "bfloat16"),
        (["-r", "1"], "--root"),
    ],
)
def test_bad_flag_is_named(bench, args, named):
    (rank,) = bench(1, "broadcast", *args)
    assert rank.returncode == 2
    assert named in rank.stderr


def test_without_a_launcher_it_says_what_to_set(muster):
    alone = muster("bench", "all_reduce")
    assert alone.returncode == 2
    assert "MUSTER_" in alone.stderr
