/* The nanoseconds that a cache line takes between the two cores of -DCORES=A,B. A virtual machine's
 * cores move about on the real processor within seconds, and shared memory is as fast as this.
 */
#ifndef MUSTER_BENCH_DISTANCE_H_
#define MUSTER_BENCH_DISTANCE_H_

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum { BLOCKS = 20, TRIPS = 100 };

static double time_of(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double microseconds(void) { return time_of(CLOCK_MONOTONIC); }

struct player {
  _Alignas(128) atomic_long* turn;
  int side;
  double
      least; /* The fastest block counts, since ranks take turns with the players on the cores. */
};

static void* play(void* argument) {
  struct player* player = argument;
  const int cores[] = {CORES};
  cpu_set_t own;
  CPU_ZERO(&own);
  CPU_SET(cores[player->side], &own);
  if (sched_setaffinity(0, sizeof(own), &own) != 0) exit(1);
  long mine = player->side;
  for (int block = 0; block < BLOCKS; ++block) {
    const double start = microseconds();
    for (int trip = 0; trip < TRIPS; ++trip, mine += 2) {
      while (atomic_load_explicit(player->turn, memory_order_acquire) != mine) continue;
      atomic_store_explicit(player->turn, mine + 1, memory_order_release);
    }
    const double taken = (microseconds() - start) * 1000 / TRIPS / 2;
    if (block == 0 || taken < player->least) player->least = taken;
  }
  return NULL;
}

static double distance(void) {
  _Alignas(128) atomic_long turn = 0;
  struct player players[] = {{&turn, 0, 0}, {&turn, 1, 0}};
  pthread_t threads[2];
  for (int side = 0; side < 2; ++side) {
    if (pthread_create(&threads[side], NULL, play, &players[side]) != 0) exit(1);
  }
  for (int side = 0; side < 2; ++side) pthread_join(threads[side], NULL);
  return players[0].least;
}

#endif /* MUSTER_BENCH_DISTANCE_H_ */
