"""Muster's collectives on one host, against five MPIs and a bare loop, in alternating runs.

Prints median microseconds, and the best peer's time over Muster's. Results collect in
build/bench/collective_runs.json, so that cases can be run apart. collectives.svg draws them.
"""

import argparse
import json
import math
import os
import statistics
from dataclasses import dataclass

from _contenders import BARE, MUSTER, OUT, ZERO_COPY, contenders, output_of, start_hydra
from _plot import draw
from _stage import Stage

KIB, MIB = 1 << 10, 1 << 20
SIZES = {"8 B": 8, "1 KiB": KIB, "64 KiB": 64 * KIB, "1 MiB": MIB, "64 MiB": 64 * MIB}
ITERATIONS = [50_000, 25_000, 2_000, 200, 4]  # For two ranks on shm.
WAYS = ["untouched", "touched"]
OSU = {
    "all_reduce": "osu_allreduce",
    "all_gather": "osu_allgather",
    "reduce_scatter": "osu_reduce_scatter_block",
    "broadcast": "osu_bcast",
    "all_to_all": "osu_alltoall",
}
# Two distances between the cores are alike unless one is more than this many times the other.
ALIKE = 2
# A contender is run again while one of its cells has fewer times than this at the cell's distance.
FEWEST_TIMES = 3


@dataclass(frozen=True)
class Case:
    collective: str
    ranks: int
    path: str

    @property
    def name(self):
        return f"{self.collective}/{self.ranks}/{self.path}"

    @property
    def crowded(self):
        return self.ranks > len(os.sched_getaffinity(0))

    def work(self):
        """BYTES:ITERATIONS for each size. A rank's block holds at least one element."""
        fewer = (1 if self.ranks == 2 else 15) * (1 if self.path == "shm" else 8)
        least = 8 if self.collective in ("all_reduce", "broadcast") else 4 * self.ranks
        return [
            f"{max(size, least)}:{max(count // fewer, 3 if size > MIB else 50)}"
            for size, count in zip(SIZES.values(), ITERATIONS, strict=True)
        ]


CASES = [
    *(Case(collective, ranks, "shm") for collective in OSU for ranks in (2, 8)),
    *(Case("all_reduce", ranks, "tcp") for ranks in (2, 8)),
]


@dataclass(frozen=True)
class Cell:
    """One size, measured in one way, while the cores were about one distance apart."""

    distance: float
    times: dict  # By contender.

    @classmethod
    def of(cls, runs, size, way):
        """At the distance at which the contender with the fewest times has the most."""
        samples = {
            name: [run[size][2 * way : 2 * way + 3] for run in own]
            for name, own in runs.items()
            if len(own[0][size]) >= 2 * way + 3
        }

        def at(centre):
            def alike(*distances):
                return all(abs(math.log(each / centre, ALIKE)) <= 0.5 for each in distances)

            times = {
                name: [time for before, time, after in own if alike(before, after)]
                for name, own in samples.items()
            }
            return cls(centre, times)

        cells = [at(sample[0]) for own in samples.values() for sample in own]
        return max(cells, key=lambda cell: sorted(map(len, cell.times.values())))

    def median(self, name):
        return statistics.median(self.times[name] or [math.nan])

    def ratio(self, ours):
        """Not a number if a contender has no time, or if noise has made a touched one negative."""
        peers = [self.median(name) for name in self.times if name not in (MUSTER, ZERO_COPY, BARE)]
        known = all(time > 0 for time in (*peers, self.median(ours)))
        return min(peers) / self.median(ours) if known else math.nan


def cells_of(runs, way):
    return [Cell.of(runs, size, way) for size in range(len(SIZES))]


def measure(stage, case, rounds):
    """What each contender printed in each of its runs."""
    runners = contenders(case)
    runs = {name: [] for name in runners}
    due = set(runners)
    for finished in range(2 * rounds):
        if finished >= rounds:
            cells = [cell for way in range(len(WAYS)) for cell in cells_of(runs, way)]
            fewest = min(FEWEST_TIMES, rounds)
            due = {name for cell in cells for name, own in cell.times.items() if len(own) < fewest}
        for name in (name for name in runners if name in due):
            runs[name].append(runners[name](stage=stage, case=case))
    return runs


def print_case(case, runs):
    def row(label, numbers, form):
        print(f"  {label:28}" + "".join(f"{number:11{form}}" for number in numbers), flush=True)

    for way, label in enumerate(WAYS):
        cells = cells_of(runs, way)
        print(f"{case.name}, {label}")
        row("ns between the cores", [cell.distance for cell in cells], ".0f")
        row("fewest runs", [min(map(len, cell.times.values())) for cell in cells], "d")
        for name in cells[0].times:
            row(name, [cell.median(name) for cell in cells], ".2f")
        for ours in (name for name in (MUSTER, ZERO_COPY) if name in runs):
            ratios = [cell.ratio(ours) for cell in cells]
            row(f"ratio of {ours}", [*ratios, math.prod(ratios) ** (1 / len(ratios))], ".2f")


def compare_with_osu(stage, runs):
    """Checks timer.c: its untouched times on MVAPICH, over those of the OSU benchmarks."""
    prefix = os.getenv("MUSTERTEST_MVAPICH")
    if not prefix:
        print("osu: MVAPICH is not installed")
        return
    for collective, program in OSU.items():
        case = Case(collective, 2, "shm")
        run = contenders(case)["MVAPICH 4"]

        def osu(size, iterations, case=case, program=program):
            # For these two, OSU's size is that of one rank's block.
            size //= case.ranks if case.collective in ("all_gather", "all_to_all") else 1
            command = [f"{prefix}/libexec/osu-micro-benchmarks/mpi/collective/{program}"]
            command += ["-T", "mpi_float", "-m", f"{size}:{size}", "-i", iterations]
            command += ["-x", iterations // 4 + 1]
            return float(output_of([start_hydra(stage, prefix, case, command)]).split()[-1])

        rounds = [
            [
                own[1] / osu(*map(int, work.split(":")))
                for own, work in zip(run(stage=stage, case=case), case.work(), strict=True)
            ]
            for _ in range(runs)
        ]
        line = "".join(f"{statistics.median(each):10.2f}x" for each in zip(*rounds, strict=True))
        print(f"{'osu/' + collective:30}{line}", flush=True)


def save(results):
    (OUT / "collective_runs.json").write_text(json.dumps(results))
    series = {}
    for case in CASES:
        if case.collective != "all_reduce" or case.name not in results:
            continue
        ratios = [cell.ratio(MUSTER) for cell in cells_of(results[case.name], 0)]
        if not any(map(math.isnan, ratios)):
            series[f"{case.ranks} ranks, {case.path}"] = ratios
    if series:
        title = "Float32 all-reduce, untouched: the best peer's time over Muster's"
        (OUT / "collectives.svg").write_text(draw(title, list(SIZES), series))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of names, as in all_reduce/2, /tcp or osu")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    names = [*(case.name for case in CASES), "osu"]
    chosen = [name for name in names if any(part in name for part in options.only or [""])]
    if not chosen:
        parser.error(f"no such case; there are: {' '.join(names)}")
    stored = OUT / "collective_runs.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    print(f"{'microseconds':30}" + "".join(f"{label:>11}" for label in [*SIZES, "geo. mean"]))
    for case in CASES:
        if case.name in chosen:
            with Stage() as stage:
                results[case.name] = measure(stage, case, options.runs)
            print_case(case, results[case.name])
            save(results)
    if "osu" in chosen:
        with Stage() as stage:
            compare_with_osu(stage, options.runs)


if __name__ == "__main__":
    main()
