"""Builds and starts Muster and its peers for collectives.py.

A contender is a function of a stage and a case. It gives, for each size, the numbers that
peers/timer.c prints, or those up to the second distance.
"""

import functools
import os
import subprocess
from pathlib import Path

from harness import PREFIX

PEERS = Path(__file__).parent / "peers"
OUT = PREFIX / "bench"
PATIENCE = 300
MUSTER, ZERO_COPY, BARE = "Muster", "zero-copy", "bare loop"


def output_of(processes):
    """That of the first, once all have succeeded."""
    for process in processes:
        assert process.wait(PATIENCE) == 0, f"{process.command}: {process.stderr}"
    return processes[0].stdout


def times(processes):
    lines = output_of(processes).splitlines()
    return [[*map(float, line.removeprefix("[0] ").split())] for line in lines]


@functools.cache
def compiled(name, source, *flags):
    OUT.mkdir(exist_ok=True)
    cores = sorted(os.sched_getaffinity(0))
    command = ["gcc", "-O3", "-march=native", "-pthread", "-D_GNU_SOURCE", PEERS / source]
    command += [f"-DCORES={cores[0]},{cores[1]}", f"-DCORE_COUNT={len(cores)}"]
    subprocess.run([*command, "-o", OUT / name, *flags], check=True)
    return OUT / name


def timer(name, prefix, *flags):
    library = f"{prefix}/lib"
    paths = f"-I{prefix}/include", f"-L{library}", f"-Wl,-rpath,{library}"
    return compiled(name, "timer.c", *paths, *flags)


def muster_timer(*flags):
    return timer("muster" + "".join(flags), PREFIX, "-DMUSTER", *flags, "-lmuster")


def run_muster(*flags, stage, case):
    # Like mpirun's, these ranks share a session. The kernel schedules separate ones as groups.
    command = [PREFIX / "bin/muster", "run", "-n", case.ranks, "--", muster_timer(*flags)]
    command += [case.collective, *case.work()]
    return times([stage.spawn(command, env={"MUSTER_TRANSPORT": case.path})])


def run_open_mpi(prefix, stage, case):
    if prefix:
        launcher, program, shm = f"{prefix}/bin/mpirun", timer("openmpi5", prefix, "-lmpi"), "sm"
    else:
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "ompi-c"], text=True)
        launcher, shm = "mpirun.openmpi", "vader"
        program = compiled("openmpi4", "timer.c", *flags.split())
    command = [launcher, "--allow-run-as-root", "--oversubscribe", "-n", case.ranks]
    command += ["--mca", "pml", "ob1", "--mca", "btl_tcp_if_include", "lo"]
    command += ["--mca", "btl", f"self,{shm if case.path == 'shm' else 'tcp'}"]
    return times([stage.spawn([*command, program, case.collective, *case.work()])])


def start_hydra(stage, prefix, case, command):
    """For MPICH, and for MVAPICH, which derives from it."""
    env = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    if case.path == "tcp":
        env |= {"MPIR_CVAR_NOLOCAL": 1, "MPIR_CVAR_CH4_NETMOD": "ofi"}
    launcher = [f"{prefix}/bin/mpiexec", "-launcher", "fork", "-localhost", "127.0.0.1"]
    return stage.spawn([*launcher, "-bind-to", "core", "-n", case.ranks, *command], env=env)


def run_hydra(prefix, stage, case):
    command = [timer(Path(prefix).name, prefix, "-lmpi"), case.collective, *case.work()]
    return times([start_hydra(stage, prefix, case, command)])


def run_intel_mpi(prefix, stage, case):
    env = {"I_MPI_ROOT": prefix, "I_MPI_FABRICS": "shm"}
    if case.crowded:
        env |= {"I_MPI_THREAD_YIELD": 2, "I_MPI_SPIN_COUNT": 1, "I_MPI_PIN": 0}
    command = [f"{prefix}/bin/mpiexec", "-bootstrap", "fork", "-hosts", "127.0.0.1"]
    command += ["-localhost", "127.0.0.1", "-n", case.ranks, timer("intel", prefix, "-lmpi")]
    return times([stage.spawn([*command, case.collective, *case.work()], env=env)])


def run_bare(stage, case):
    return times([stage.spawn([compiled("bare", "bare.c"), *case.work()])])


def contenders(case):
    """By name. Says which peers are left out because they are not installed."""
    found = {MUSTER: run_muster}
    shm, all_reduce = case.path == "shm", case.collective == "all_reduce"
    if shm:
        found[ZERO_COPY] = functools.partial(run_muster, "-DZERO_COPY")
    if all_reduce:
        found["Open MPI 4"] = functools.partial(run_open_mpi, None)
    if all_reduce and shm and case.ranks == 2:
        found[BARE] = run_bare
    # MPICH and MVAPICH never yield, so where ranks share a core each step takes a time slice.
    for name, variable, run, fits in (
        ("Open MPI 5", "OPENMPI", run_open_mpi, True),
        ("Intel MPI", "INTEL_MPI", run_intel_mpi, shm),
        ("MPICH 5", "MPICH", run_hydra, not case.crowded),
        ("MVAPICH 4", "MVAPICH", run_hydra, shm and not case.crowded),
    ):
        prefix = os.getenv(f"MUSTERTEST_{variable}")
        if fits and prefix:
            found[name] = functools.partial(run, prefix)
        elif fits:
            print(f"{case.name}: {name} is not installed")
    return found
