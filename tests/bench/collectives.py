"""Muster's collectives against MPI, Gloo and a bare loop, in alternating runs.

Prints one table of median microseconds, with the best peer's time over Muster's. Results collect in
build/bench/collectives.json, so that cases can be run apart, and are drawn in collectives.svg.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from _plot import draw
from _stage import Stage

from harness import PREFIX
from harness.network import Network

PEERS = Path(__file__).parent / "peers"
OUT = PREFIX / "bench"
KIB, MIB = 1 << 10, 1 << 20
SIZES = {"8 B": 8, "1 KiB": KIB, "64 KiB": 64 * KIB, "1 MiB": MIB, "64 MiB": 64 * MIB}
ITERATIONS = [100_000, 50_000, 3_000, 200, 5]  # For two ranks on shm.
OTHERS = ["all_gather", "reduce_scatter", "broadcast", "all_to_all"]
PATIENCE = 300


@dataclass(frozen=True)
class Case:
    collective: str
    ranks: int
    path: str
    gloo: bool = False

    @property
    def name(self):
        return f"{self.collective}/{self.ranks}/{'gloo' if self.gloo else self.path}"

    def work(self, fewer=1):
        """(bytes, iterations) for each size. A rank's block holds at least one element."""
        fewer *= (1 if self.ranks == 2 else 25) * (1 if self.path == "shm" else 8)
        least = 8 if self.collective in ("all_reduce", "broadcast") else 4 * self.ranks
        return [
            (max(size, least), max(count // fewer, 2 if size > MIB else 10))
            for size, count in zip(SIZES.values(), ITERATIONS, strict=True)
        ]


CASES = [
    *(Case("all_reduce", ranks, path) for path in ("shm", "tcp") for ranks in (2, 8)),
    *(Case(collective, ranks, "shm") for ranks in (2, 8) for collective in OTHERS),
    Case("all_reduce", 2, "shm", gloo=True),
]


def output_of(processes):
    """That of the first, once all have succeeded."""
    for process in processes:
        assert process.wait(PATIENCE) == 0, f"{process.command}: {process.stderr}"
    return processes[0].stdout


def arguments(work):
    return [f"{size}:{iterations}" for size, iterations in work]


def times(output):
    return [float(line.split()[1]) for line in output.splitlines()]


def muster_bench(collective, size, iterations):
    command = [PREFIX / "bin/muster", "bench", collective, "--json", "-b", size, "-e", size]
    return [*command, "-n", iterations, "-w", iterations // 4 + 1]


def microseconds(processes, column="out_of_place"):
    """Of a `muster bench`, which has checked its results."""
    return json.loads(output_of(processes).removeprefix("[0] "))["results"][0][column]["time_us"]


def run_muster(stage, case):
    # As the peer has it.
    column = "in_place" if case.collective == "broadcast" or case.gloo else "out_of_place"
    # Like mpirun's, these ranks share a session. The kernel schedules separate ones as groups.
    launcher = [PREFIX / "bin/muster", "run", "-n", case.ranks, "--"]
    commands = [launcher + muster_bench(case.collective, *work) for work in case.work()]
    env = {"MUSTER_TRANSPORT": case.path}
    return [microseconds([stage.spawn(command, env=env)], column) for command in commands]


def compiled(name, source, *flags):
    program = OUT / name
    if not program.exists() or program.stat().st_mtime < (PEERS / source).stat().st_mtime:
        subprocess.run(["gcc", "-O3", PEERS / source, "-o", program, *flags], check=True)
    return program


def conda_mpi(name, prefix):
    library = f"{prefix}/lib"
    return compiled(
        name, "mpi.c", f"-I{prefix}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lmpi"
    )


def run_open_mpi(stage, case, prefix=None):
    if prefix:
        launcher, program, shm = f"{prefix}/bin/mpirun", conda_mpi("openmpi5", prefix), "sm"
    else:
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "ompi-c"], text=True)
        launcher, shm = "mpirun.openmpi", "vader"
        program = compiled("openmpi4", "mpi.c", *flags.split())
    command = [launcher, "--allow-run-as-root", "--oversubscribe", "-n", case.ranks]
    command += ["--mca", "pml", "ob1", "--mca", "btl_tcp_if_include", "lo"]
    command += ["--mca", "btl", f"self,{shm if case.path == 'shm' else 'tcp'}"]
    command += [program, case.collective, *arguments(case.work())]
    return times(output_of([stage.spawn(command)]))


def run_mpich(stage, case, prefix):
    env = {"UCX_TLS": "self,sm"}
    if case.path == "tcp":
        env = {"MPIR_CVAR_NOLOCAL": 1, "MPIR_CVAR_CH4_NETMOD": "ofi"}
        env |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    command = [f"{prefix}/bin/mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1"]
    command += ["-bind-to", "core", "-n", case.ranks, conda_mpi("mpich", prefix), case.collective]
    return times(output_of([stage.spawn(command + arguments(case.work()), env=env)]))


def run_bare(stage, case):
    program = compiled("bare", "bare.c", "-march=native")
    return times(output_of([stage.spawn([program, *arguments(case.work())])]))


def run_gloo(stage, case, prefix):
    command = [f"{prefix}/bin/python", PEERS / "gloo.py", stage.folder / f"store{stage.started}"]
    work, env = arguments(case.work(fewer=500)), {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        stage.spawn([*command, rank, case.ranks, *work], env=env) for rank in range(case.ranks)
    ]
    return times(output_of(ranks))


def contenders(stage, case):
    open_mpi, mpich, torch = (os.getenv(f"MUSTERTEST_{x}") for x in ("OPENMPI", "MPICH", "TORCH"))
    if case.gloo and not torch:
        return {}
    found = {"Muster": lambda: run_muster(stage, case)}
    if case.gloo:
        return found | {"Gloo": lambda: run_gloo(stage, case, torch)}
    if open_mpi:
        found["Open MPI 5"] = lambda: run_open_mpi(stage, case, open_mpi)
    if case.collective == "all_reduce" or not open_mpi:
        found["Open MPI 4"] = lambda: run_open_mpi(stage, case)
    # MPICH never yields, so where ranks share a core each of its steps takes a time slice.
    if mpich and case.ranks <= len(os.sched_getaffinity(0)):
        found["MPICH 5"] = lambda: run_mpich(stage, case, mpich)
    if case == Case("all_reduce", 2, "shm"):
        found["bare loop"] = lambda: run_bare(stage, case)
    return found


def measure(stage, case, runs):
    """The median microseconds of each contender, for each size."""
    runners = contenders(stage, case)
    rounds = [{name: run() for name, run in runners.items()} for _ in range(runs)]
    return {
        name: [statistics.median(row) for row in zip(*(r[name] for r in rounds), strict=True)]
        for name in runners
    }


def ratios(medians):
    peers = [row for name, row in medians.items() if name not in ("Muster", "bare loop")]
    return [min(theirs) / ours for ours, *theirs in zip(medians["Muster"], *peers, strict=True)]


def print_case(case, medians):
    if not medians:
        print(f"{case.name:22}skipped: PyTorch is not installed")
        return
    for name, row in medians.items():
        print(f"{case.name:22}{name:12}" + "".join(f"{time:11.2f}" for time in row))
    faster = ratios(medians)
    line = "".join(f"{ratio:10.2f}x" for ratio in faster)
    print(f"{case.name:22}{'ratio':12}{line}{statistics.geometric_mean(faster):10.2f}x", flush=True)


def throttled(stage, runs):
    """A 32 MiB all-reduce between simulated hosts whose links carry 1 Gbit/s."""
    if os.geteuid() != 0 or not shutil.which("tc"):
        print("tbf: skipped: network namespaces need root")
        return
    hosts = Network(stage.spawn, stage.folder).add_hosts(3)
    for host in hosts:
        host.throttle("1gbit")
    ranks = [host for host, count in zip(hosts, (3, 2, 2), strict=True) for _ in range(count)]
    size = 32 * MIB
    command = muster_bench("all_reduce", size, 3)
    env = {"MUSTER_ROOT": f"{hosts[0].ip}:29800", "MUSTER_WORLD_SIZE": len(ranks)}

    def start():
        return [
            stage.spawn(command, env=env | {"MUSTER_RANK": rank}, host=host)
            for rank, host in enumerate(ranks)
        ]

    taken = statistics.median(microseconds(start()) for _ in range(runs))
    # Every host must send 2(h-1)/h of the buffer, and a frame of 1514 bytes carries 1448.
    least = 2 * (len(hosts) - 1) / len(hosts) * size * 8 / 1000 * 1514 / 1448
    print(
        f"tbf: 3+2+2 ranks, 32 MiB: {taken / 1000:.0f} ms, {least / taken:.0%} of the link's limit"
    )


def save(results):
    (OUT / "collectives.json").write_text(json.dumps(results, indent=1))
    series = {
        f"{case.ranks} ranks, {case.path}": ratios(results[case.name])
        for case in CASES
        if case.collective == "all_reduce" and not case.gloo and case.name in results
    }
    if series:
        title = "Float32 all-reduce: the best MPI's time over Muster's"
        (OUT / "collectives.svg").write_text(draw(title, list(SIZES), series))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of names, as in all_reduce/2, /tcp or tbf")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    names = [*(case.name for case in CASES), "tbf"]
    chosen = [name for name in names if any(part in name for part in options.only or [""])]
    if not chosen:
        parser.error(f"no such case; there are: {' '.join(names)}")
    OUT.mkdir(exist_ok=True)
    stored = OUT / "collectives.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    print(f"{'microseconds':34}" + "".join(f"{label:>11}" for label in [*SIZES, "geo. mean"]))
    for case in CASES:
        if case.name in chosen:
            with Stage() as stage:
                results[case.name] = measure(stage, case, options.runs)
            print_case(case, results[case.name])
            save(results)
    if "tbf" in chosen:
        with Stage() as stage:
            throttled(stage, options.runs)


if __name__ == "__main__":
    main()
