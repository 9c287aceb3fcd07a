// Reduces arbitrary bits, NaNs and subnormal numbers among them, with every type and operator, and
// prints a digest of each result.
#include <inttypes.h>
#include <muster/muster.h>
#include <stdio.h>

enum { kLargest = 70001, kWidest = 8 };
static uint8_t input[kLargest * kWidest];
static uint8_t output[kLargest * kWidest];

static uint64_t Mix(uint64_t state, uint64_t value) {
  state = ((state ^ value) * 6364136223846793005U) + 1442695040888963407U;
  return state ^ (state >> 31U);
}

int main(void) {
  muster_comm* comm = NULL;
  if (muster_comm_init_env(NULL, &comm) != MUSTER_OK) return 1;
  uint64_t state = (uint64_t)muster_comm_rank(comm);
  for (size_t i = 0; i < sizeof(input); ++i) input[i] = (uint8_t)(state = Mix(state, i));
  const size_t counts[] = {3, 1001, kLargest};
  for (size_t size = 0; size < sizeof(counts) / sizeof(*counts); ++size) {
    for (int type = 0; type <= MUSTER_UINT16; ++type) {
      const int is_float = type >= MUSTER_FLOAT16 && type <= MUSTER_BFLOAT16;
      for (int op = 0; op <= (is_float ? MUSTER_AVG : MUSTER_BXOR); ++op) {
        if (muster_all_reduce(comm, input, output, counts[size], (muster_dtype)type,
                              (muster_op)op) != MUSTER_OK) {
          return 1;
        }
        uint64_t digest = 0;
        for (size_t i = 0; i < counts[size] * kWidest; ++i) digest = Mix(digest, output[i]);
        printf("%" PRIx64 "\n", digest);
      }
    }
  }
  return muster_comm_destroy(comm) != MUSTER_OK;
}
