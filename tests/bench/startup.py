"""Launch, init and exit of local ranks: `muster run` against Open MPI's `mpirun`."""

import statistics
import subprocess
import tempfile
import time

from harness import PREFIX
from harness.process import environment

MPI_PROGRAM = "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); return MPI_Finalize(); }"
MUSTER_PROGRAM = """#include <muster/muster.h>
int main(int argc, char** argv) {
  muster_comm* comm;
  return argc > 1 && (muster_comm_init_env(0, &comm) || muster_comm_destroy(comm));
}"""
MUSTER_FLAGS = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lmuster"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
LOCAL_ONLY = ["--mca", "btl", "self,vader", "--mca", "pml", "ob1"]
LOCAL_ONLY += ["--mca", "oob_tcp_if_include", "lo"]
ROUNDS = 5


def seconds(command):
    start = time.perf_counter()
    # A wait with a timeout would poll, and round the time up; reading to the end does not.
    subprocess.run(command, env=environment(), check=True, capture_output=True, timeout=120)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        empty = f"{folder}/empty"
        subprocess.run(["mpicc", "-xc", "-", "-o", empty], input=MPI_PROGRAM.encode(), check=True)
        rank = f"{folder}/rank"
        compile_rank = ["cc", "-xc", "-", "-o", rank, *MUSTER_FLAGS]
        subprocess.run(compile_rank, input=MUSTER_PROGRAM.encode(), check=True)
        print(f"Median of {ROUNDS} alternating runs, in ms")
        print("ranks  without init  muster  mpirun  mpirun/muster")
        for ranks in ("8", "64"):
            idle = [PREFIX / "bin/muster", "run", "-n", ranks, rank]
            theirs = [*MPIRUN, *LOCAL_ONLY, "-n", ranks, empty]
            times = [[*map(seconds, (idle, [*idle, "init"], theirs))] for _ in range(ROUNDS)]
            load, ours, mpi = (1000 * statistics.median(side) for side in zip(*times, strict=True))
            print(f"{ranks:>5} {load:13.0f} {ours:7.0f} {mpi:7.0f} {mpi / ours:14.1f}")


if __name__ == "__main__":
    main()
