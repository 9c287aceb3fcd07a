/* A checked all-reduce.
 *
 *   cc all_reduce.c $(pkg-config --cflags --libs muster) -o all_reduce
 *   muster run -n 4 -- ./all_reduce
 */
#include <muster/muster.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCount = 1 << 20 };

static float data[kCount];

static void check(muster_status status) {
  if (status == MUSTER_OK) return;
  fprintf(stderr, "%s\n", muster_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  muster_comm* comm = NULL;
  check(muster_comm_init_env(NULL, &comm));
  const int rank = muster_comm_rank(comm);
  const int size = muster_comm_size(comm);

  for (int i = 0; i < kCount; ++i) data[i] = (float)(rank + i % 100);
  check(muster_all_reduce(comm, data, data, kCount, MUSTER_FLOAT32, MUSTER_SUM));

  int wrong = 0;
  for (int i = 0; i < kCount; ++i) {
    const int expected = size * (size - 1) / 2 + size * (i % 100);
    wrong += data[i] != (float)expected;
  }
  printf("rank %d of %d: summed %d floats, %d wrong\n", rank, size, kCount, wrong);

  check(muster_comm_destroy(comm));
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
