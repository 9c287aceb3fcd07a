/* The binary interface of NCCL's tuner plugins, versions 2 to 6, under names of our own. A plugin
 * exports one of the tables below as the data symbol ncclTunerPlugin_v<N>. Every function returns
 * 0 for success. */
#pragma once

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TUNER_EXPORT __attribute__((visibility("default")))

enum { TUNER_SUCCESS = 0, TUNER_SYSTEM_ERROR = 2, TUNER_INVALID_USAGE = 5 };

enum { TUNER_BROADCAST, TUNER_REDUCE, TUNER_ALL_GATHER, TUNER_REDUCE_SCATTER, TUNER_ALL_REDUCE };
enum {
  TUNER_TREE,
  TUNER_RING,
  TUNER_COLLNET_DIRECT,
  TUNER_COLLNET_CHAIN,
  TUNER_NVLS,
  TUNER_NVLS_TREE,
  TUNER_PAT,
  TUNER_ALGORITHMS
};
enum { TUNER_LL, TUNER_LL128, TUNER_SIMPLE, TUNER_PROTOCOLS };

/* The cost of a cell that is not on offer. */
#define TUNER_IGNORE (-1.0F)

enum { TUNER_LOG_WARN = 2, TUNER_LOG_INFO = 3, TUNER_LOG_ABORT = 4, TUNER_LOG_TRACE = 5 };
enum { TUNER_LOG_FLAG_TUNING = 0x40 };
typedef void (*tuner_logger)(int level, unsigned long flags, const char* file, int line,
                             const char* format, ...);

typedef struct {
  int domains;
  int min_ranks;
  int max_ranks;
} tuner_domains;

/* Latencies and bandwidths of GPU links, which a plugin may overwrite. */
typedef struct {
  double values[144];
} tuner_constants;

typedef int (*tuner_init_v2)(size_t ranks, size_t nodes, tuner_logger log, void** context);
typedef int (*tuner_init_v5)(void** context, uint64_t communicator, size_t ranks, size_t nodes,
                             tuner_logger log, tuner_domains* domains, tuner_constants* constants);
typedef int (*tuner_finalize)(void* context);

/* NCCL declares `costs` as float**, but passes one flat block: the cell of an algorithm and a
 * protocol is costs[algorithm * protocols + protocol]. The lowest cost that is 0 or more wins.
 * `channels` starts at 0, which leaves the choice to the host. */
typedef int (*tuner_choose_v4)(void* context, int collective, size_t bytes, int operations,
                               float* costs, int algorithms, int protocols, int registered,
                               int* channels);

typedef struct {
  const char* name;
  tuner_init_v2 init;
  int (*choose)(void* context, int collective, size_t bytes, int collnet, int nvls, int operations,
                int* algorithm, int* protocol, int* channels);
  tuner_finalize finalize;
} tuner_v2;

typedef struct {
  const char* name;
  tuner_init_v2 init;
  int (*choose)(void* context, int collective, size_t bytes, int operations, float* costs,
                int algorithms, int protocols, int* channels);
  tuner_finalize finalize;
} tuner_v3;

typedef struct {
  const char* name;
  tuner_init_v2 init;
  tuner_choose_v4 choose;
  tuner_finalize finalize;
} tuner_v4;

typedef struct {
  const char* name;
  tuner_init_v5 init;
  tuner_choose_v4 choose;
  tuner_finalize finalize;
} tuner_v5;

typedef struct {
  const char* name;
  tuner_init_v5 init;
  tuner_choose_v4 choose;
  tuner_finalize finalize;
  /* May be NULL. */
  int (*chunk_size)(void* context, int collective, size_t bytes, int algorithm, int protocol,
                    int channels, size_t* chunk);
} tuner_v6;

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */
