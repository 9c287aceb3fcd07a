/* Times an MPI collective as `muster bench` times Muster's: float32, out of place, page-aligned
 * buffers, warm-ups, a barrier, and the mean over the ranks.
 *
 *   mpi COLLECTIVE BYTES:ITERATIONS...     prints a line "BYTES MICROSECONDS" for each
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum collective { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, ALL_TO_ALL, UNKNOWN };

static enum collective parse(const char* name) {
  const char* names[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"};
  enum collective found = ALL_REDUCE;
  while (found != UNKNOWN && strcmp(name, names[found]) != 0) ++found;
  return found;
}

static void run(enum collective collective, float* send, float* recv, int count, int size) {
  const int block = count / size;
  switch (collective) {
    case ALL_REDUCE:
      MPI_Allreduce(send, recv, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      break;
    case ALL_GATHER:
      MPI_Allgather(send, block, MPI_FLOAT, recv, block, MPI_FLOAT, MPI_COMM_WORLD);
      break;
    case REDUCE_SCATTER:
      MPI_Reduce_scatter_block(send, recv, block, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      break;
    case BROADCAST: /* MPI has it in place only. */
      MPI_Bcast(send, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      break;
    default:
      MPI_Alltoall(send, block, MPI_FLOAT, recv, block, MPI_FLOAT, MPI_COMM_WORLD);
  }
}

static double measure(enum collective collective, size_t bytes, int iterations, int size) {
  const size_t pages = (bytes / 4096 + 1) * 4096;
  const int count = (int)(bytes / sizeof(float));
  float* send = aligned_alloc(4096, pages);
  float* recv = aligned_alloc(4096, pages);
  if (send == NULL || recv == NULL) exit(1);
  for (int i = 0; i < count; ++i) send[i] = recv[i] = (float)(i % 7);
  for (int i = 0; i < iterations / 4 + 1; ++i) run(collective, send, recv, count, size);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < iterations; ++i) run(collective, send, recv, count, size);
  double seconds = (MPI_Wtime() - start) / iterations / size;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  free(send);
  free(recv);
  return seconds;
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  if (argc < 3 || parse(argv[1]) == UNKNOWN) return 2;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int i = 2; i < argc; ++i) {
    char* colon = NULL;
    const size_t bytes = strtoul(argv[i], &colon, 10);
    const double seconds = measure(parse(argv[1]), bytes, atoi(colon + 1), size);
    if (rank == 0) printf("%zu %f\n", bytes, seconds * 1e6);
  }
  return MPI_Finalize();
}
