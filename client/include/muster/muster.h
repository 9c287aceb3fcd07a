/* Muster: forms the communicator of a distributed job, runs collectives, and says
 * which rank is missing and why when that fails.
 *
 * Calls block, unless muster_start starts them. One thread at a time uses a communicator, except
 * where a function says otherwise; different communicators are independent. Counts are in elements,
 * with NCCL's meaning and in-place rules. Returned strings last until the thread's next call.
 */
#ifndef MUSTER_MUSTER_H_
#define MUSTER_MUSTER_H_

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_API __attribute__((visibility("default")))

#define MUSTER_VERSION "0.1.0"

typedef enum {
  MUSTER_OK = 0,
  MUSTER_INVALID_ARGUMENT = 1, /* An argument or a setting is wrong. */
  MUSTER_INVALID_USAGE = 2,    /* The call is not allowed here. */
  MUSTER_SYSTEM_ERROR = 3,     /* This process or its host failed. */
  MUSTER_TIMEOUT = 4,
  MUSTER_PEER_FAILED = 5,
  MUSTER_MISMATCH = 6, /* Ranks disagree, in who they are, their settings or their calls. */
  MUSTER_ABORTED = 7
} muster_status;

typedef enum {
  MUSTER_INT8 = 0,
  MUSTER_UINT8 = 1,
  MUSTER_INT32 = 2,
  MUSTER_UINT32 = 3,
  MUSTER_INT64 = 4,
  MUSTER_UINT64 = 5,
  MUSTER_FLOAT16 = 6,
  MUSTER_FLOAT32 = 7,
  MUSTER_FLOAT64 = 8,
  MUSTER_BFLOAT16 = 9,
  MUSTER_INT16 = 10,
  MUSTER_UINT16 = 11
} muster_dtype;

typedef enum {
  MUSTER_SUM = 0,
  MUSTER_PROD = 1,
  MUSTER_MAX = 2,
  MUSTER_MIN = 3,
  MUSTER_AVG = 4,
  MUSTER_BAND = 5, /* The three bitwise operators take integers. */
  MUSTER_BOR = 6,
  MUSTER_BXOR = 7,
  MUSTER_PREMUL_SUM = 8 /* Takes floating types, and muster_call's `factor`. */
} muster_op;

typedef enum {
  MUSTER_LOG_ERROR = 0,
  MUSTER_LOG_WARN = 1,
  MUSTER_LOG_INFO = 2,
  MUSTER_LOG_TRACE = 3
} muster_log_level;

typedef struct muster_comm muster_comm;
typedef struct muster_cancel muster_cancel;
typedef struct muster_request muster_request;

/* The address and secret of a root. Plain bytes: pass them to every rank by any private means.
 * One root info forms one communicator. */
typedef struct {
  char bytes[128];
} muster_root_info;

/* Called from any thread, until the init has failed or its last communicator is destroyed; for
 * muster_get_root_info, until muster_root_release. It must not call Muster. */
typedef void (*muster_log_fn)(void* context, muster_log_level level, const char* line);

/* Start from MUSTER_OPTIONS_INIT. A field left NULL or 0 is unset; one that is set beats the
 * variable named beside it, and has that variable's format. */
typedef struct {
  size_t size;                /* sizeof(muster_options), so that the struct can grow. */
  const char* name;           /* Matches this init across ranks, in place of the order of calls. */
  const char* job;            /* MUSTER_JOB */
  const char* root;           /* MUSTER_ROOT */
  const char* hosts;          /* MUSTER_HOSTS */
  const char* host_id;        /* MUSTER_HOST_ID */
  const char* socket_ifname;  /* MUSTER_SOCKET_IFNAME */
  const char* port_range;     /* MUSTER_PORT_RANGE */
  const char* transport;      /* MUSTER_TRANSPORT */
  const char* provider;       /* MUSTER_PROVIDER */
  const char* algo;           /* MUSTER_ALGO */
  const char* ring_order;     /* MUSTER_RING_ORDER */
  const char* token;          /* MUSTER_TOKEN */
  const char* debug;          /* MUSTER_DEBUG */
  int64_t connect_timeout_ms; /* MUSTER_CONNECT_TIMEOUT */
  int64_t exec_timeout_ms;    /* MUSTER_EXEC_TIMEOUT */
  int32_t rank;               /* MUSTER_RANK; read only when world_size is set. */
  int32_t world_size;         /* MUSTER_WORLD_SIZE */
  muster_log_fn log;          /* Takes the place of stderr. */
  void* log_context;
  muster_cancel* cancel; /* Ends an init or a subgroup that is waiting. */
} muster_options;

#define MUSTER_OPTIONS_INIT {.size = sizeof(muster_options)}

/* Forming a communicator. Options may be NULL. Init succeeds on all ranks or on none. */

/* Starts a root in this process and returns at once. */
MUSTER_API muster_status muster_get_root_info(const muster_options* options, muster_root_info* out);
/* Stops a root of this process that will not be used. One in use ends with its last rank, and one
 * that has ended needs nothing. */
MUSTER_API muster_status muster_root_release(const muster_root_info* info);
MUSTER_API muster_status muster_comm_init_root_info(int size, const muster_root_info* info,
                                                    int rank, const muster_options* options,
                                                    muster_comm** out);
/* Takes rank, size and root from the options, MUSTER_* or the launcher's variables. */
MUSTER_API muster_status muster_comm_init_env(const muster_options* options, muster_comm** out);

#define MUSTER_SPLIT_NOCOLOR (-1)
/* All ranks call it. Those of one color form a communicator, ordered by key and then by rank;
 * MUSTER_SPLIT_NOCOLOR gets NULL. */
MUSTER_API muster_status muster_comm_split(muster_comm* comm, int color, int key,
                                           muster_comm** out);
/* Only the listed ranks of `comm` call it, all with the same list, whose order gives the new ranks.
 * It makes no call on `comm`, so it works from any thread, and on a failed communicator. Calls with
 * the same list and name match in the order in which they are made. Of the options, it takes only
 * `name`, `cancel` and `exec_timeout_ms`. That timeout is by default the one of `comm`, and it also
 * bounds the wait for the other members. */
MUSTER_API muster_status muster_comm_subgroup(muster_comm* comm, const int* ranks, int count,
                                              const muster_options* options, muster_comm** out);
/* All ranks but the excluded call it, with the same list; it works on a failed communicator.
 * Survivors keep their order. The old communicator must still be destroyed. */
MUSTER_API muster_status muster_comm_shrink(muster_comm* comm, const int* excluded, int count,
                                            muster_comm** out);

/* Replaces this rank's exec timeout for `comm`, also for a call that is waiting now. 0 brings back
 * the one that `comm` was made with, which is also what its children inherit. Callable from any
 * thread. */
MUSTER_API muster_status muster_comm_set_exec_timeout(muster_comm* comm, int64_t timeout_ms);
/* Fails the communicator here at once, and on the other ranks soon after. Callable from any
 * thread; frees nothing. */
MUSTER_API muster_status muster_comm_abort(muster_comm* comm);
/* Frees the communicator, whatever it returns. It waits up to a second for the others to confirm
 * this rank's last calls, and returns a failure that no call has reported yet. Before that it gives
 * unfinished requests a second, and then aborts the communicator; those that hold only receives
 * just end with MUSTER_ABORTED. */
MUSTER_API muster_status muster_comm_destroy(muster_comm* comm);

/* A handle serves any number of inits, and must outlive them. Once triggered, from any thread or
 * from a signal handler, they return MUSTER_ABORTED. */
MUSTER_API muster_status muster_cancel_create(muster_cancel** out);
MUSTER_API void muster_cancel_trigger(muster_cancel* cancel);
MUSTER_API void muster_cancel_destroy(muster_cancel* cancel);

/* Elastic jobs, whose members come and go. Each process that opens the job is a node. The job has
 * numbered rounds, in each of which from min_size to max_size nodes have a seat; the others are
 * spares. One thread at a time may use a job, but any may call muster_job_check. */

typedef struct muster_job muster_job;

/* Returns at once. `endpoints` are addresses with commas between them, or NULL for MUSTER_ROOT. The
 * options hold for every round's init. Once their `cancel` is triggered, a wait leaves the job. */
MUSTER_API muster_status muster_job_open(const char* endpoints, int min_size, int max_size,
                                         const muster_options* options, muster_job** out);
/* Ends this node's round, and waits until it has a seat in the next, as a spare if need be. Gives
 * that round's communicator, in which the seat is the rank; or NULL if the job has finished.
 * Destroy the last round's communicator first. */
MUSTER_API muster_status muster_job_form(muster_job* job, muster_comm** out);
/* Gives the number of spares for whom a new round would have a seat. MUSTER_PEER_FAILED if this
 * node's round is over. Does not block, and ranks may get different answers. */
MUSTER_API muster_status muster_job_check(muster_job* job, int* out);
/* All nodes of a round call it. Gives 1 only if all said yes, and 0 also if the round has ended
 * first. All that keep their seats get the same answer, whoever dies during the call. */
MUSTER_API muster_status muster_job_agree(muster_job* job, int yes, int* out);
/* Leaves and frees the job. With `finished`, from a node that has a seat, the job has no further
 * round and its spares are sent home. Otherwise the others go on without this node. */
MUSTER_API muster_status muster_job_close(muster_job* job, int finished);

typedef struct {
  size_t size; /* Set it to sizeof(muster_round). */
  const char* job;
  int number; /* From 1; 0 if the job has finished. */
  int seat;   /* If the job has finished: the node's seat in the last round, or -1 for a spare. */
  int seats;
  /* Where the round's nodes can meet. The address lasts until the next call. */
  const char* address;
  int port;
  int listener; /* On seat 0, a socket that listens there, which is now the caller's. Else -1. */
} muster_round;

/* As muster_job_form, for a launcher: it makes no communicator. */
MUSTER_API muster_status muster_job_next_round(muster_job* job, muster_round* out);

/* Queries, callable from any thread. Rank and size are -1 for NULL. */

MUSTER_API int muster_comm_rank(const muster_comm* comm);
MUSTER_API int muster_comm_size(const muster_comm* comm);
/* The failure that the next call would return, or MUSTER_OK. Does not block. */
MUSTER_API muster_status muster_comm_async_error(muster_comm* comm);

/* One row of the cluster table. Its strings last as long as the communicator. */
typedef struct {
  size_t size; /* Set it to sizeof(muster_rank_info). It returns as the bytes filled in. */
  const char* host;
  const char* address;
  const char* transport; /* Between the caller and that rank: "shm", "tcp", "ofi" or "self". */
  int port;
  int host_index; /* From 0; ranks with the same index share memory. */
  int local_rank; /* Among those ranks. */
  int local_size;
} muster_rank_info;

MUSTER_API muster_status muster_comm_rank_info(const muster_comm* comm, int rank,
                                               muster_rank_info* out);
MUSTER_API muster_status muster_comm_channels(const muster_comm* comm, int* out);
/* Writes the ranks of one channel's ring, in order. `capacity` is at least the size. */
MUSTER_API muster_status muster_comm_ring(const muster_comm* comm, int channel, int* ranks,
                                          int capacity);

/* Collectives. With n ranks: */

/* `count` in both buffers. In place when send == recv. */
MUSTER_API muster_status muster_all_reduce(muster_comm* comm, const void* send, void* recv,
                                           size_t count, muster_dtype dtype, muster_op op);
/* send holds n * count. In place when recv == send + rank * count. */
MUSTER_API muster_status muster_reduce_scatter(muster_comm* comm, const void* send, void* recv,
                                               size_t count, muster_dtype dtype, muster_op op);
/* recv matters only at the root. In place when send == recv. */
MUSTER_API muster_status muster_reduce(muster_comm* comm, const void* send, void* recv,
                                       size_t count, muster_dtype dtype, muster_op op, int root);
/* recv holds n * count. In place when send == recv + rank * count. */
MUSTER_API muster_status muster_all_gather(muster_comm* comm, const void* send, void* recv,
                                           size_t count, muster_dtype dtype);
/* Both hold n * count. In place when send == recv. */
MUSTER_API muster_status muster_all_to_all(muster_comm* comm, const void* send, void* recv,
                                           size_t count, muster_dtype dtype);
/* send matters only at the root. In place when send == recv. */
MUSTER_API muster_status muster_broadcast(muster_comm* comm, const void* send, void* recv,
                                          size_t count, muster_dtype dtype, int root);
/* The root's recv holds n * count. In place when send == recv + root * count. */
MUSTER_API muster_status muster_gather(muster_comm* comm, const void* send, void* recv,
                                       size_t count, muster_dtype dtype, int root);
/* The root's send holds n * count. In place when recv == send + root * count. */
MUSTER_API muster_status muster_scatter(muster_comm* comm, const void* send, void* recv,
                                        size_t count, muster_dtype dtype, int root);
MUSTER_API muster_status muster_barrier(muster_comm* comm);

/* Transfers between two ranks match in order, and must agree in count and type. A send may wait
 * for its receive, so put exchanges, and a send to oneself, in a group. */
MUSTER_API muster_status muster_send(muster_comm* comm, const void* buffer, size_t count,
                                     muster_dtype dtype, int peer);
MUSTER_API muster_status muster_recv(muster_comm* comm, void* buffer, size_t count,
                                     muster_dtype dtype, int peer);

/* Calls between these two are held back, and run together by the thread's outermost end. */
MUSTER_API muster_status muster_group_start(void);
MUSTER_API muster_status muster_group_end(void);

/* Requests: calls that run while the caller does something else. */

typedef enum {
  MUSTER_ALL_REDUCE = 0,
  MUSTER_REDUCE_SCATTER = 1,
  MUSTER_REDUCE = 2,
  MUSTER_ALL_GATHER = 3,
  MUSTER_ALL_TO_ALL = 4,
  MUSTER_BROADCAST = 5,
  MUSTER_GATHER = 6,
  MUSTER_SCATTER = 7,
  MUSTER_BARRIER = 8,
  MUSTER_SEND = 9,
  MUSTER_RECV = 10,
  /* Uneven collectives. A buffer with a block for each rank holds the blocks in rank order with no
   * gaps, and has a list of their counts; a buffer with one block has `count`. The two buffers may
   * not overlap. */
  MUSTER_REDUCE_SCATTER_V = 12, /* send_counts, the same on all ranks; count */
  MUSTER_ALL_GATHER_V = 13,     /* count; recv_counts, the same on all ranks */
  MUSTER_ALL_TO_ALL_V = 14,     /* send_counts; recv_counts */
  MUSTER_GATHER_V = 15,         /* count; recv_counts at the root */
  MUSTER_SCATTER_V = 16         /* send_counts at the root; count */
} muster_kind;

#define MUSTER_ANY_SOURCE (-1)

typedef enum { MUSTER_HOST = 0, MUSTER_CUDA = 1 } muster_memory;

/* The arguments of the blocking function of that kind. Start from MUSTER_CALL_INIT. Fields that the
 * kind does not use are ignored. */
typedef struct {
  size_t size; /* sizeof(muster_call), so that the struct can grow. */
  muster_kind kind;
  muster_dtype dtype;
  muster_op op;
  int root; /* For a transfer, the peer; for a receive, it may be MUSTER_ANY_SOURCE. */
  const void* send;
  void* recv;
  size_t count;
  const size_t* send_counts;
  const size_t* recv_counts;
  double factor; /* MUSTER_PREMUL_SUM multiplies this rank's input by it. Ranks may differ. */
  /* A receive takes the earliest send of its peer that has the same tag. muster_send and
   * muster_recv have the tag 0. */
  int64_t tag;
  /* With MUSTER_CUDA, the buffers are a GPU's, and the call follows the work that `stream`, a
   * cudaStream_t, has at muster_start. Once the request has finished, every stream sees the
   * results. Ranks may differ in where their buffers are. */
  muster_memory memory;
  void* stream;
} muster_call;

#define MUSTER_CALL_INIT {.size = sizeof(muster_call)}

/* Starts `count` calls as one group, and returns without waiting for any rank. The calls and their
 * lists of counts are copied; their buffers are Muster's until the request has finished.
 * Collectives run in the order in which they were started, blocking ones included.
 *
 * Any number of threads may call it at once, but none while another thread is in a blocking call on
 * the same communicator. The muster_request functions are callable from any thread, at any time. */
MUSTER_API muster_status muster_start(muster_comm* comm, const muster_call* calls, int count,
                                      muster_request** out);
/* Waits until the request has finished, and returns its status, with muster_last_error and
 * muster_last_report, as often as it is asked. The exec timeout runs only during a wait. */
MUSTER_API muster_status muster_request_wait(muster_request* request);
/* As muster_request_wait, for at most `timeout_ms`, which may be 0. If the request has not finished
 * by then, `done` is 0, the status is MUSTER_OK, and the request goes on. */
MUSTER_API muster_status muster_request_test(muster_request* request, int64_t timeout_ms,
                                             int* done);
/* Has `finished` called once when the request has finished, or now if it has. It is called on a
 * thread that moves the communicator's requests, so it must be brief. Of Muster it may call only
 * muster_start, and the muster_request functions on requests that have finished. */
typedef void (*muster_finished_fn)(void* context);
MUSTER_API muster_status muster_request_notify(muster_request* request, muster_finished_fn finished,
                                               void* context);
/* The rank whose send the request's call number `index`, a receive, has taken. The request must
 * have succeeded. */
MUSTER_API muster_status muster_request_source(muster_request* request, int index, int* out);
/* Frees the handle, before or after its communicator. An unfinished request goes on. */
MUSTER_API void muster_request_free(muster_request* request);

/* Gives zeroed memory that starts at a page, and that muster_comm_register can share. Each
 * allocation holds a file descriptor, and a forked child shares the memory with its parent. Both
 * functions are callable from any thread. */
MUSTER_API muster_status muster_mem_alloc(void** out, size_t bytes);
/* Also ends the memory's registrations. NULL is allowed. */
MUSTER_API muster_status muster_mem_free(void* memory);

/* Lets peers read a buffer where it lies, which saves large calls a copy: over the fabric, and, if
 * the buffer is within memory of muster_mem_alloc, on this host. It waits for no other rank, and
 * ranks may differ in what they register. Deregister other memory before it is freed. */
MUSTER_API muster_status muster_comm_register(muster_comm* comm, void* buffer, size_t bytes);
MUSTER_API muster_status muster_comm_deregister(muster_comm* comm, void* buffer);

/* A bounded key-value store, kept by the root and private to the ranks of one init. Callable from
 * any thread. A value that is returned lasts until the thread's next call. */

MUSTER_API muster_status muster_store_set(muster_comm* comm, const char* key, const void* value,
                                          size_t bytes);
MUSTER_API muster_status muster_store_append(muster_comm* comm, const char* key, const void* value,
                                             size_t bytes);
/* Waits for the key to be set. A timeout, which may be 0, leaves the communicator usable. */
MUSTER_API muster_status muster_store_get(muster_comm* comm, const char* key, int64_t timeout_ms,
                                          const void** value, size_t* bytes);
/* Adds to a number kept as decimal text; an unset key counts as 0. */
MUSTER_API muster_status muster_store_add(muster_comm* comm, const char* key, int64_t amount,
                                          int64_t* sum);
/* Sets the key if it holds `expected`, an unset key counting as empty. Returns what it holds
 * afterwards, which is NULL if it is still unset. */
MUSTER_API muster_status muster_store_compare_set(muster_comm* comm, const char* key,
                                                  const void* expected, size_t expected_bytes,
                                                  const void* desired, size_t desired_bytes,
                                                  const void** value, size_t* bytes);
MUSTER_API muster_status muster_store_delete(muster_comm* comm, const char* key, int* existed);
MUSTER_API muster_status muster_store_count(muster_comm* comm, int64_t* keys);
/* Every key, each followed by a NUL. */
MUSTER_API muster_status muster_store_list(muster_comm* comm, const void** keys, size_t* bytes);

/* This thread's last failure, as text and as JSON; "" when there is none. Only a failure of the
 * job has a report: a bad argument has not. */
MUSTER_API const char* muster_last_error(void);
MUSTER_API const char* muster_last_report(void);
MUSTER_API const char* muster_status_name(muster_status status);
/* Of the library that is loaded. */
MUSTER_API const char* muster_version(void);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif /* MUSTER_MUSTER_H_ */
