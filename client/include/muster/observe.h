/* Lets another library, such as NCCL or Gloo, tell Muster of its calls, so that `muster why` can
 * name the rank that keeps the others waiting. docs/observer.md has the whole picture.
 *
 * These functions only write to shared memory, which a separate process reads. They may be called
 * from any thread, and never wait for a rank or the network. They do nothing in a process that is
 * not being observed: before muster_observe_start, after muster_observe_end, in a forked child, or
 * once the observer has stepped aside. Strings are copied, and may be NULL.
 */
#ifndef MUSTER_OBSERVE_H_
#define MUSTER_OBSERVE_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */

#include "muster/muster.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  size_t size;  /* sizeof(muster_observed_job), so that the struct can grow. */
  int32_t rank; /* Read only when world_size is set. */
  /* 0 takes the rank and the size from the launcher. */
  int32_t world_size;
  /* Where the library's own ranks meet: "host:port" on rank 0's host, or else any text that is the
   * same on all ranks and tells this job from others, such as a file's path. NULL takes what the
   * launcher says. */
  const char* rendezvous;
  const char* program; /* Names the job in reports, unless MUSTER_JOB or the launcher does. */
} muster_observed_job;

/* Begins to observe this process. A second call for the same job, or with NULL, does nothing, and
 * one for another job ends the first. After a failure, which the caller should print once, the job
 * can go on. With MUSTER_OBSERVE=0 this succeeds and does nothing. `job` may be NULL. */
MUSTER_API muster_status muster_observe_start(const muster_observed_job* job);

/* Says that this process will make no more calls, because of `error` unless that is NULL. An error
 * that begins with MUSTER_OBSERVE_STEPPED_ASIDE says instead that the process goes on unobserved.
 */
#define MUSTER_OBSERVE_STEPPED_ASIDE "stepped aside: "
MUSTER_API void muster_observe_end(const char* error);

typedef struct {
  size_t size; /* sizeof(muster_observed_group) */
  /* The same on all members. Groups with different `ranks` may share a name, and so may a group
   * and one that all its members open later. */
  const char* name;
  /* The members' ranks in the job, in the group's order. If this is NULL, `name` must be unique in
   * the job, and the members are those that open the group. */
  const int32_t* ranks;
  int32_t count;    /* Of the members. */
  int32_t position; /* Of this process among them. */
  /* Nonzero if the caller cannot tell when this group's calls complete, and so never updates them.
   * A call then counts as open until its partners have entered it. */
  int32_t blind;
} muster_observed_group;

/* Returns the group's handle, or 0 if the process is not being observed or `group` is invalid. */
MUSTER_API uint32_t muster_observe_group(const muster_observed_group* group);

typedef enum {
  MUSTER_CALL_ALL_REDUCE = 0,
  MUSTER_CALL_REDUCE_SCATTER = 1,
  MUSTER_CALL_REDUCE = 2,
  MUSTER_CALL_ALL_GATHER = 3,
  MUSTER_CALL_ALL_TO_ALL = 4,
  MUSTER_CALL_BROADCAST = 5,
  MUSTER_CALL_GATHER = 6,
  MUSTER_CALL_SCATTER = 7,
  MUSTER_CALL_BARRIER = 8,
  MUSTER_CALL_SEND = 9,
  MUSTER_CALL_RECV = 10,
  MUSTER_CALL_CONNECT = 11 /* Forming the group, which counts as its first collective. */
} muster_call_kind;

typedef enum {
  /* Started, and nobody needs the result yet, as after an irecv. Such a call is never a stall. */
  MUSTER_CALL_POSTED = 0,
  /* The process cannot go on for long without the result, but the caller cannot tell when a thread
   * or a device is blocked on it, or learns of its completion only some time later. */
  MUSTER_CALL_NEEDED = 1,
  /* A thread or a device is blocked on the call from now, and the next update comes when that ends.
   * The time in this state is what tells a slow rank from those that wait for it. */
  MUSTER_CALL_WAITING = 2,
  MUSTER_CALL_DONE = 3,
  MUSTER_CALL_FAILED = 4
} muster_call_state;

/* Members' n-th collectives in a group must agree in kind, count, dtype, op and peer. So leave out
 * whatever may differ in a correct program, such as the count of an uneven all-to-all. */
typedef struct {
  size_t size; /* sizeof(muster_observed_call) */
  uint32_t group;
  muster_call_kind kind;
  muster_call_state state;
  /* The position of the root, or of a transfer's other end. -1 for none, or for any source. */
  int32_t peer;
  int64_t tag;       /* Of a transfer. */
  int64_t count;     /* In elements; -1 where it is unknown or may differ. */
  const char* dtype; /* Such as "float32". */
  const char* op;    /* Such as "sum". */
  const char* site;  /* Where the user's code made the call: "train.py:41 in save". */
  /* Calls with the same value other than 0 run on a device one after another, as on a CUDA stream.
   */
  uint64_t queue;
} muster_observed_call;

/* Call this before the library's own call, so that the record outlives a crash in it. Returns a
 * handle for muster_observe_update, or 0 if the process is not being observed or `call` is invalid.
 */
MUSTER_API uint64_t muster_observe_call(const muster_observed_call* call);

/* A handle of 0, or of a call that is done or has failed, is ignored. */
MUSTER_API void muster_observe_update(uint64_t call, muster_call_state state);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif /* MUSTER_OBSERVE_H_ */
