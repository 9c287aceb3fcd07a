/* A program as a user of release 0.1.0 wrote it: it calls every function of that release's header,
 * and checks each result. Run it on three ranks. It must never need a change. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "muster.h"

#define CHECK(condition) Check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == MUSTER_OK)

static void Check(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s: %s\n", line, text, muster_last_error());
  exit(1);
}

static void NoteInfoLine(void* context, muster_log_level level, const char* line) {
  if (level == MUSTER_LOG_INFO && *line != '\0') *(volatile int*)context = 1;
}

static void Queries(muster_comm* comm, int rank) {
  /* The library must write nothing past the struct that this header declares. */
  struct {
    muster_rank_info info;
    char after[64];
  } row = {.info = {.size = sizeof(muster_rank_info)}};
  int ring[3] = {0};
  int channels = 0;
  OK(muster_comm_rank_info(comm, rank, &row.info));
  CHECK(row.info.size == sizeof(muster_rank_info) && strcmp(row.info.transport, "self") == 0);
  CHECK(strcmp(row.info.host, "n1") == 0 && strcmp(row.info.address, "127.0.0.1") == 0);
  CHECK(row.info.port > 0 && row.info.local_rank == rank && row.info.local_size == 3);
  for (size_t i = 0; i < sizeof(row.after); ++i) CHECK(row.after[i] == 0);
  OK(muster_comm_channels(comm, &channels));
  OK(muster_comm_ring(comm, channels - 1, ring, 3));
  CHECK((1 << ring[0] | 1 << ring[1] | 1 << ring[2]) == 7);
  CHECK(muster_comm_ring(comm, channels, ring, 3) == MUSTER_INVALID_ARGUMENT);
  CHECK(*muster_last_error() != '\0' && *muster_last_report() == '\0');
  OK(muster_comm_async_error(comm));
}

#define SUMS(type, dtype)                                              \
  do {                                                                 \
    type value = (type)(rank + 2);                                     \
    OK(muster_all_reduce(comm, &value, &value, 1, dtype, MUSTER_SUM)); \
    CHECK(value == 9);                                                 \
  } while (0)

static void TypesAndOperators(muster_comm* comm, int rank) {
  const muster_op ops[] = {MUSTER_SUM, MUSTER_PROD, MUSTER_MAX, MUSTER_MIN, MUSTER_AVG};
  const float results[] = {9, 24, 4, 2, 3};
  uint16_t half = 0x3C00;  /* 1 */
  uint16_t brain = 0x3F80; /* 1 */
  SUMS(int8_t, MUSTER_INT8);
  SUMS(uint8_t, MUSTER_UINT8);
  SUMS(int32_t, MUSTER_INT32);
  SUMS(uint32_t, MUSTER_UINT32);
  SUMS(int64_t, MUSTER_INT64);
  SUMS(uint64_t, MUSTER_UINT64);
  SUMS(double, MUSTER_FLOAT64);
  OK(muster_all_reduce(comm, &half, &half, 1, MUSTER_FLOAT16, MUSTER_SUM));
  OK(muster_all_reduce(comm, &brain, &brain, 1, MUSTER_BFLOAT16, MUSTER_SUM));
  CHECK(half == 0x4200 && brain == 0x4040);
  for (int i = 0; i < 5; ++i) {
    float value = (float)(rank + 2);
    OK(muster_all_reduce(comm, &value, &value, 1, MUSTER_FLOAT32, ops[i]));
    CHECK(value == results[i]);
  }
}

static void Collectives(muster_comm* comm, int rank) {
  const int32_t in[3] = {10 * rank, 10 * rank + 1, 10 * rank + 2};
  int32_t out[3] = {0};
  OK(muster_comm_register(comm, out, sizeof(out)));
  OK(muster_reduce_scatter(comm, in, out, 1, MUSTER_INT32, MUSTER_SUM));
  CHECK(out[0] == 30 + 3 * rank);
  OK(muster_reduce(comm, in, out, 3, MUSTER_INT32, MUSTER_MAX, 1));
  CHECK(rank != 1 || out[2] == 22);
  OK(muster_all_gather(comm, in, out, 1, MUSTER_INT32));
  CHECK(out[0] == 0 && out[1] == 10 && out[2] == 20);
  OK(muster_all_to_all(comm, in, out, 1, MUSTER_INT32));
  CHECK(out[0] == rank && out[2] == 20 + rank);
  OK(muster_broadcast(comm, in, out, 3, MUSTER_INT32, 1));
  CHECK(out[0] == 10 && out[2] == 12);
  OK(muster_gather(comm, in, out, 1, MUSTER_INT32, 0));
  CHECK(rank != 0 || out[2] == 20);
  OK(muster_scatter(comm, in, out, 1, MUSTER_INT32, 2));
  CHECK(out[0] == 20 + rank);
  OK(muster_group_start());
  OK(muster_send(comm, in, 1, MUSTER_INT32, (rank + 1) % 3));
  OK(muster_recv(comm, out, 1, MUSTER_INT32, (rank + 2) % 3));
  OK(muster_group_end());
  CHECK(out[0] == 10 * ((rank + 2) % 3));
  OK(muster_comm_deregister(comm, out));
}

static void Store(muster_comm* comm) {
  const void* value = NULL;
  size_t bytes = 0;
  int64_t number = 0;
  int existed = 0;
  OK(muster_store_set(comm, "k", "a", 1));
  OK(muster_store_append(comm, "k", "b", 1));
  OK(muster_store_get(comm, "k", 0, &value, &bytes));
  CHECK(bytes == 2 && memcmp(value, "ab", 2) == 0);
  OK(muster_store_compare_set(comm, "k", "ab", 2, "5", 1, &value, &bytes));
  OK(muster_store_add(comm, "k", -7, &number));
  CHECK(number == -2);
  OK(muster_store_count(comm, &number));
  OK(muster_store_delete(comm, "k", &existed));
  CHECK(number == 1 && existed == 1);
  CHECK(muster_store_get(comm, "k", 0, &value, &bytes) == MUSTER_TIMEOUT);
}

static void SplitAndShrink(muster_comm* comm, int rank) {
  const int excluded = 0;
  muster_comm* part = NULL;
  OK(muster_comm_split(comm, rank == 1 ? MUSTER_SPLIT_NOCOLOR : 7, -rank, &part));
  CHECK(muster_comm_rank(part) == (rank == 1 ? -1 : 1 - rank / 2));
  if (part != NULL) OK(muster_comm_destroy(part));
  if (rank != excluded) {
    OK(muster_comm_shrink(comm, &excluded, 1, &part));
    CHECK(muster_comm_rank(part) == rank - 1 && muster_comm_size(part) == 2);
    OK(muster_barrier(part));
    OK(muster_comm_destroy(part));
  }
}

/* A world of one, from a root info, with a log callback; then an abort and a cancelled init. */
static void Alone(void) {
  static int logged = 0;
  muster_options options = MUSTER_OPTIONS_INIT;
  muster_root_info info;
  muster_comm* comm = NULL;
  options.debug = "info";
  options.log = NoteInfoLine;
  options.log_context = &logged;
  OK(muster_get_root_info(&options, &info));
  OK(muster_comm_init_root_info(1, &info, 0, &options, &comm));
  CHECK(logged);
  OK(muster_comm_abort(comm));
  CHECK(muster_barrier(comm) == MUSTER_ABORTED);
  CHECK(strstr(muster_last_report(), "\"cause\":\"aborted\"") != NULL);
  muster_comm_destroy(comm);

  OK(muster_cancel_create(&options.cancel));
  muster_cancel_trigger(options.cancel);
  OK(muster_get_root_info(NULL, &info));
  CHECK(muster_comm_init_root_info(2, &info, 0, &options, &comm) == MUSTER_ABORTED);
  OK(muster_root_release(&info));
  muster_cancel_destroy(options.cancel);
}

int main(void) {
  muster_options options = MUSTER_OPTIONS_INIT;
  muster_comm* comm = NULL;
  options.host_id = "n1";
  OK(muster_comm_init_env(&options, &comm));
  const int rank = muster_comm_rank(comm);
  CHECK(muster_comm_size(comm) == 3);
  Queries(comm, rank);
  TypesAndOperators(comm, rank);
  Collectives(comm, rank);
  if (rank == 1) Store(comm);
  SplitAndShrink(comm, rank);
  OK(muster_barrier(comm));
  OK(muster_comm_destroy(comm));
  if (rank == 0) Alone();
  CHECK(*muster_version() != '\0' && *muster_status_name(MUSTER_TIMEOUT) != '\0');
  printf("rank %d passed\n", rank);
  return 0;
}
