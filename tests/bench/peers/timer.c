/* Times a collective of an MPI or, with -DMUSTER, of Muster, in one and the same loop: float32, out
 * of place, from a barrier to a barrier, with buffers from malloc.
 *
 *   timer COLLECTIVE BYTES:ITERATIONS...
 *
 * For each size it prints the distance between the cores, the untouched time, the distance, the
 * touched time, and the distance. The times are microseconds for one call. Untouched calls follow
 * each other. For the touched time a rank writes its input before each call and reads its result
 * after it; the processor time that those take without the call is then subtracted. With
 * -DZERO_COPY, Muster's buffers are of muster_mem_alloc.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "distance.h"

enum collective { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, ALL_TO_ALL, UNKNOWN };

static int rank;
static int ranks;

#ifdef MUSTER
#include <muster/muster.h>

static muster_comm* comm;

static void check(muster_status status) {
  if (status == MUSTER_OK) return;
  fprintf(stderr, "%s\n", muster_last_error());
  exit(1);
}

static void begin(void) {
  check(muster_comm_init_env(NULL, &comm));
  rank = muster_comm_rank(comm);
  ranks = muster_comm_size(comm);
}

static void end(void) { check(muster_comm_destroy(comm)); }

static void barrier(void) { check(muster_barrier(comm)); }

static void run(enum collective collective, float* send, float* recv, int count) {
  const int block = count / ranks;
  switch (collective) {
    case ALL_REDUCE:
      check(muster_all_reduce(comm, send, recv, count, MUSTER_FLOAT32, MUSTER_SUM));
      break;
    case ALL_GATHER:
      check(muster_all_gather(comm, send, recv, block, MUSTER_FLOAT32));
      break;
    case REDUCE_SCATTER:
      check(muster_reduce_scatter(comm, send, recv, block, MUSTER_FLOAT32, MUSTER_SUM));
      break;
    case BROADCAST:
      check(muster_broadcast(comm, recv, recv, count, MUSTER_FLOAT32, 0));
      break;
    default:
      check(muster_all_to_all(comm, send, recv, block, MUSTER_FLOAT32));
  }
}
#else
#include <mpi.h>

static void begin(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static void end(void) { MPI_Finalize(); }

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static void run(enum collective collective, float* send, float* recv, int count) {
  const int block = count / ranks;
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
      MPI_Bcast(recv, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      break;
    default:
      MPI_Alltoall(send, block, MPI_FLOAT, recv, block, MPI_FLOAT, MPI_COMM_WORLD);
  }
}
#endif

#ifdef ZERO_COPY
static float* allocate(size_t bytes) {
  void* memory = NULL;
  check(muster_mem_alloc(&memory, bytes));
  check(muster_comm_register(comm, memory, bytes));
  return memory;
}

static void release(float* memory) { check(muster_mem_free(memory)); }
#else
static float* allocate(size_t bytes) { return malloc(bytes); }

static void release(float* memory) { free(memory); }
#endif

static enum collective parse(const char* name) {
  const char* names[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"};
  enum collective found = ALL_REDUCE;
  while (found != UNKNOWN && strcmp(name, names[found]) != 0) ++found;
  return found;
}

struct call {
  enum collective collective;
  int count;
  float* send;
  float* recv;
  float* input; /* What this rank writes, and how much of it and of recv counts. */
  int inputs;
  int results;
};

__attribute__((noinline)) static void write_input(const struct call* call, float value) {
  for (int i = 0; i < call->inputs; ++i) call->input[i] = value;
}

/* The bits in which some element of the result differs from `expected`. */
__attribute__((noinline)) static uint32_t read_result(const struct call* call, float expected) {
  uint32_t wanted = 0;
  uint32_t wrong = 0;
  memcpy(&wanted, &expected, sizeof(wanted));
  for (int i = 0; i < call->results; ++i) {
    uint32_t bits = 0;
    memcpy(&bits, &call->recv[i], sizeof(bits));
    wrong |= bits ^ wanted;
  }
  return wrong;
}

static double measure(const struct call* call, bool touched, int iterations) {
  const int reduces = call->collective == ALL_REDUCE || call->collective == REDUCE_SCATTER;
  uint32_t wrong = 0;
  double start = 0;
  for (int i = -(iterations / 4 + 1); i < iterations; ++i) {
    const float value = (float)(i & 1023);
    if (i == 0) {
      barrier();
      start = microseconds();
    }
    if (touched) write_input(call, value);
    run(call->collective, call->send, call->recv, call->count);
    if (touched) wrong |= read_result(call, reduces ? value * (float)ranks : value);
  }
  barrier();
  const double taken = (microseconds() - start) / iterations;
  if (wrong != 0) {
    fprintf(stderr, "rank %d got a wrong result\n", rank);
    exit(1);
  }
  return taken;
}

/* What the writing and reading alone take of one turn, if all cores share that work evenly. */
static double touching_time(const struct call* call, int iterations) {
  volatile uint32_t bits = 0;
  const double start = time_of(CLOCK_THREAD_CPUTIME_ID);
  for (int i = 0; i < iterations; ++i) {
    write_input(call, 1);
    bits |= read_result(call, 1);
  }
  float own = (float)(time_of(CLOCK_THREAD_CPUTIME_ID) - start);
  float all = 0;
  run(ALL_REDUCE, &own, &all, 1);
  return (double)all / iterations / (ranks < CORE_COUNT ? ranks : CORE_COUNT);
}

static void compare(enum collective collective, size_t bytes, int iterations) {
  const int count = (int)(bytes / sizeof(float));
  struct call call = {collective, count, allocate(bytes), allocate(bytes), NULL, count, count};
  if (call.send == NULL || call.recv == NULL) exit(1);
  for (int i = 0; i < count; ++i) call.send[i] = call.recv[i] = (float)(i % 7);
  call.input = collective == BROADCAST ? call.recv : call.send;
  if (collective == ALL_GATHER) call.inputs /= ranks;
  if (collective == REDUCE_SCATTER) call.results /= ranks;
  if (collective == BROADCAST && rank != 0) call.inputs = 0;
  const double before = rank == 0 ? distance() : 0;
  const double untouched = measure(&call, false, iterations);
  const double between = rank == 0 ? distance() : 0;
  const double step = measure(&call, true, iterations);
  const double after = rank == 0 ? distance() : 0;
  const double touched = step - touching_time(&call, iterations);
  if (rank == 0) printf("%f %f %f %f %f\n", before, untouched, between, touched, after);
  release(call.send);
  release(call.recv);
}

int main(int argc, char** argv) {
  if (argc < 3 || parse(argv[1]) == UNKNOWN) return 2;
  begin();
  for (int i = 2; i < argc; ++i) {
    char* colon = NULL;
    const size_t bytes = strtoul(argv[i], &colon, 10);
    compare(parse(argv[1]), bytes, atoi(colon + 1));
  }
  end();
  return 0;
}
