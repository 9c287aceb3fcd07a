/* The smallest useful tuner plugin, to copy: it picks ring with the simple protocol for every
 * collective. It needs only abi.h, and loads in NCCL too.
 *
 *   cc -shared -fPIC -I. -o libnccl-tuner-mine.so collectives/tuner/plugins/minimal.c
 */
#include "collectives/tuner/abi.h"

/* Called once for each communicator. What Init stores in *context is passed to the other calls. */
static int Init(size_t ranks, size_t nodes, tuner_logger log, void** context) {
  log(TUNER_LOG_INFO, TUNER_LOG_FLAG_TUNING, __FILE__, __LINE__,
      "ring and simple for %zu ranks on %zu nodes", ranks, nodes);
  *context = NULL;
  return TUNER_SUCCESS;
}

/* Choose must give the same answer on every rank, or the ranks would run different algorithms. */
static int Choose(void* context, int collective, size_t bytes, int operations, float* costs,
                  /* NOLINTNEXTLINE(readability-non-const-parameter): a plugin may set it. */
                  int algorithms, int protocols, int registered, int* channels) {
  (void)context, (void)collective, (void)bytes, (void)operations;
  (void)algorithms, (void)registered, (void)channels;
  float* cost = &costs[TUNER_RING * protocols + TUNER_SIMPLE];
  if (*cost != TUNER_IGNORE) *cost = 0;
  return TUNER_SUCCESS;
}

static int Finalize(void* context) {
  (void)context;
  return TUNER_SUCCESS;
}

/* NOLINTNEXTLINE(readability-identifier-naming) */
TUNER_EXPORT const tuner_v4 ncclTunerPlugin_v4 = {"muster-minimal", Init, Choose, Finalize};
