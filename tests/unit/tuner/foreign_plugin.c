/* A plugin as NCCL's users build them, of the version that VERSION selects. It shares no header
 * with the loader, and has NCCL's own declarations, so that a wrong layout in either shows.
 *
 * It logs its arguments, and obeys TEST_TUNER: "ALGORITHM PROTOCOL COST CHANNELS RESULT". */
/* NOLINTBEGIN(readability-*, cert-err34-c, clang-analyzer-security.*) */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void (*Logger)(int, unsigned long, const char*, int, const char*, ...);
typedef struct {
  Logger log;
  size_t ranks;
} Context;
typedef struct {
  int algorithm, protocol;
  float cost;
  int channels, result;
} Orders;

static Orders ReadOrders(void) {
  Orders o = {-1, -1, 0, 0, 0};
  const char* text = getenv("TEST_TUNER");
  if (text)
    sscanf(text, "%d %d %f %d %d", &o.algorithm, &o.protocol, &o.cost, &o.channels, &o.result);
  return o;
}

#if VERSION >= 5
static int Init(void** out, uint64_t id, size_t ranks, size_t nodes, Logger log, int* domains,
                double* constants) {
  log(3, 0x40, __FILE__, __LINE__, "id %d domains %d %d %d", (int)id, domains[0], domains[1],
      domains[2]);
  for (int i = 0; i < 144; ++i) constants[i] = 1;
#else
static int Init(size_t ranks, size_t nodes, Logger log, void** out) {
#endif
  log(3, 0x40, __FILE__, __LINE__, "init %zu ranks %zu nodes", ranks, nodes);
  if (ranks == 13) return 3;
  Context* context = malloc(sizeof(Context));
  *context = (Context){log, ranks};
  *out = context;
  return 0;
}

#if VERSION == 2
static int GetCollInfo(void* raw, int type, size_t bytes, int collnet, int nvls, int ops,
                       int* algorithm, int* protocol, int* channels) {
  const Orders orders = ReadOrders();
  const Context* context = raw;
  if (collnet || nvls || *algorithm != -1 || *protocol != -1) return 4;
  *algorithm = orders.algorithm;
  *protocol = orders.protocol;
#else
static int GetCollInfo(void* raw, int type, size_t bytes, int ops, float** table, int algorithms,
                       int protocols,
#if VERSION >= 4
                       int registered,
#endif
                       int* channels) {
#if VERSION >= 4
  if (registered) return 4;
#endif
  const Orders orders = ReadOrders();
  const Context* context = raw;
  float(*costs)[3] = (float(*)[3])table;
  if (algorithms != 7 || protocols != 3) return 4;
  char offered[22] = {0};
  for (int i = 0; i < 21; ++i) offered[i] = costs[i / 3][i % 3] == -1.0F ? '-' : 'x';
  context->log(3, 0x40, __FILE__, __LINE__, "offered %s", offered);
  if (orders.algorithm >= 0) costs[orders.algorithm][orders.protocol] = orders.cost;
#endif
  context->log(3, 0x40, __FILE__, __LINE__, "type %d bytes %zu ops %d ranks %zu", type, bytes, ops,
               context->ranks);
  *channels = orders.channels;
  return orders.result;
}

static int Destroy(void* raw) {
  const Context* context = raw;
  context->log(3, 0x40, __FILE__, __LINE__, "destroy %zu", context->ranks);
  free(raw);
  return 0;
}

#define PASTE(a, b) a##b
#define SYMBOL(version) PASTE(ncclTunerPlugin_v, version)
__attribute__((visibility("default"))) const struct {
  const char* name;
  __typeof__(&Init) init;
  __typeof__(&GetCollInfo) getCollInfo;
  __typeof__(&Destroy) destroy;
#if VERSION == 6
  void* getChunkSize;
#endif
} SYMBOL(VERSION) = {"foreign", Init, GetCollInfo, Destroy};
/* NOLINTEND(readability-*, cert-err34-c, clang-analyzer-security.*) */
