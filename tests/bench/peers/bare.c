/* A float32 all-reduce of two processes with nothing else to do: no check, no schedule, no sleep.
 * Each copies its input through slots in shared memory, and adds straight from the other's.
 *
 *   bare BYTES:ITERATIONS...     prints "DISTANCE MICROSECONDS DISTANCE" for each
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "distance.h"

enum { SLOTS = 8, SLOT_FLOATS = 16384, TINY_FLOATS = 14, MOST_SECONDS = 60 };

struct slot {
  _Alignas(128) atomic_long number;
  float tiny[TINY_FLOATS];
  float data[SLOT_FLOATS];
};

/* The two go in step, so a slot is free again long before its turn comes round. */
static void all_reduce(struct slot* mine, struct slot* theirs, long* number, const float* send,
                       float* recv, size_t count) {
  for (size_t done = 0; done < count; done += SLOT_FLOATS) {
    const size_t now = count - done < SLOT_FLOATS ? count - done : SLOT_FLOATS;
    struct slot* out = &mine[++*number % SLOTS];
    struct slot* in = &theirs[*number % SLOTS];
    memcpy(now <= TINY_FLOATS ? out->tiny : out->data, send + done, now * sizeof(float));
    atomic_store_explicit(&out->number, *number, memory_order_release);
    while (atomic_load_explicit(&in->number, memory_order_acquire) != *number) continue;
    const float* other = now <= TINY_FLOATS ? in->tiny : in->data;
    for (size_t i = 0; i < now; ++i) recv[done + i] = send[done + i] + other[i];
  }
}

int main(int argc, char** argv) {
  struct slot* slots = mmap(NULL, 2 * SLOTS * sizeof(struct slot), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = fork();
  if (slots == MAP_FAILED || child < 0) return 1;
  alarm(MOST_SECONDS);
  struct slot* mine = child == 0 ? slots + SLOTS : slots;
  struct slot* theirs = child == 0 ? slots : slots + SLOTS;
  long number = 0;
  for (int i = 1; i < argc; ++i) {
    char* colon = NULL;
    const size_t bytes = strtoul(argv[i], &colon, 10);
    const size_t count = bytes / sizeof(float);
    const int iterations = atoi(colon + 1);
    float* send = malloc(bytes);
    float* recv = malloc(bytes);
    if (send == NULL || recv == NULL) return 1;
    for (size_t j = 0; j < count; ++j) send[j] = recv[j] = (float)(j % 7);
    const double before = child != 0 ? distance() : 0;
    double start = 0;
    for (int j = -(iterations / 4 + 1); j < iterations; ++j) {
      if (j == 0) start = microseconds();
      all_reduce(mine, theirs, &number, send, recv, count);
    }
    const double taken = (microseconds() - start) / iterations;
    if (child != 0) printf("%f %f %f\n", before, taken, distance());
    if (recv[count - 1] != 2 * send[count - 1]) return 1;
    free(send);
    free(recv);
  }
  return child != 0 && waitpid(child, NULL, 0) != child;
}
