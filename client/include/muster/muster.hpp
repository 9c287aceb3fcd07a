// Muster for C++17 and later: owning handles, types taken from pointers, and exceptions.
// muster.h describes what each call does.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/muster.h"

namespace muster {

// what() is muster_last_error().
class Error : public std::runtime_error {
 public:
  explicit Error(muster_status status)
      : std::runtime_error(muster_last_error()),
        status_(status),
        report_(std::make_shared<std::string>(muster_last_report())) {}

  muster_status status() const noexcept { return status_; }
  // As JSON; empty for a failure that is not the job's, such as a bad argument.
  const std::string& report() const noexcept { return *report_; }

 private:
  muster_status status_;
  std::shared_ptr<const std::string> report_;  // So that copying an Error cannot throw.
};

inline void Check(muster_status status) {
  if (status != MUSTER_OK) throw Error(status);
}

// Specialise it for a half-precision type of your own:
//   template <> struct muster::Dtype<MyHalf> { static constexpr auto value = MUSTER_FLOAT16; };
template <typename T>
struct Dtype {
 private:
  static constexpr muster_dtype Find() {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double> ||
                      (std::is_integral_v<T> && !std::is_same_v<T, bool> &&
                       (sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8)),
                  "Muster has no such element type");
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? MUSTER_FLOAT32 : MUSTER_FLOAT64;
    if (sizeof(T) == 1) return std::is_signed_v<T> ? MUSTER_INT8 : MUSTER_UINT8;
    if (sizeof(T) == 2) return std::is_signed_v<T> ? MUSTER_INT16 : MUSTER_UINT16;
    if (sizeof(T) == 4) return std::is_signed_v<T> ? MUSTER_INT32 : MUSTER_UINT32;
    return std::is_signed_v<T> ? MUSTER_INT64 : MUSTER_UINT64;
  }

 public:
  static constexpr muster_dtype value = Find();
};

// With no field set.
struct Options : muster_options {
  Options() : muster_options() { size = sizeof(muster_options); }
};

inline muster_root_info GetRootInfo(const Options& options = {}) {
  muster_root_info info;
  Check(muster_get_root_info(&options, &info));
  return info;
}

// Put get() in Options::cancel.
class Cancel {
 public:
  Cancel() { Check(muster_cancel_create(&handle_)); }
  Cancel(const Cancel&) = delete;
  Cancel& operator=(const Cancel&) = delete;
  ~Cancel() { muster_cancel_destroy(handle_); }

  muster_cancel* get() const noexcept { return handle_; }
  void Trigger() const noexcept { muster_cancel_trigger(handle_); }

 private:
  muster_cancel* handle_ = nullptr;
};

// Runs the calls that `calls` makes as one group. If it throws, those made so far still run.
template <typename Calls>
void Group(Calls&& calls) {
  Check(muster_group_start());
  try {
    std::forward<Calls>(calls)();
  } catch (...) {
    muster_group_end();
    throw;
  }
  Check(muster_group_end());
}

// A call for Communicator::Start. Set the other fields that its kind needs.
template <typename T>
muster_call MakeCall(muster_kind kind, const T* send, T* recv, size_t count) {
  muster_call call{};
  call.size = sizeof call;
  call.kind = kind;
  call.dtype = Dtype<T>::value;
  call.send = send;
  call.recv = recv;
  call.count = count;
  return call;
}

template <typename T>
muster_call MakeSend(const T* buffer, size_t count, int peer, int64_t tag = 0) {
  muster_call call = MakeCall<T>(MUSTER_SEND, buffer, nullptr, count);
  call.root = peer;
  call.tag = tag;
  return call;
}

template <typename T>
muster_call MakeRecv(T* buffer, size_t count, int peer, int64_t tag = 0) {
  muster_call call = MakeCall<T>(MUSTER_RECV, nullptr, buffer, count);
  call.root = peer;
  call.tag = tag;
  return call;
}

// The destructor does not wait: the buffers of an unfinished request must outlive its communicator.
class [[nodiscard]] Request {
 public:
  // Takes ownership.
  explicit Request(muster_request* request) noexcept : request_(request) {}

  // For the rest of the C API.
  muster_request* get() const noexcept { return request_.get(); }

  void Wait() { Check(muster_request_wait(get())); }
  // Whether the request has finished by then. Throws if it has failed.
  bool Test(std::chrono::milliseconds timeout = {}) {
    int done = 0;
    Check(muster_request_test(get(), timeout.count(), &done));
    return done != 0;
  }
  int Source(int index = 0) const {
    int source = 0;
    Check(muster_request_source(get(), index, &source));
    return source;
  }

 private:
  struct Free {
    void operator()(muster_request* request) const noexcept { muster_request_free(request); }
  };
  std::unique_ptr<muster_request, Free> request_;
};

class Communicator {
 public:
  static Communicator FromEnvironment(const Options& options = {}) {
    muster_comm* comm = nullptr;
    Check(muster_comm_init_env(&options, &comm));
    return Communicator(comm);
  }
  static Communicator FromRootInfo(int size, const muster_root_info& info, int rank,
                                   const Options& options = {}) {
    muster_comm* comm = nullptr;
    Check(muster_comm_init_root_info(size, &info, rank, &options, &comm));
    return Communicator(comm);
  }
  // Takes ownership.
  explicit Communicator(muster_comm* comm) noexcept : comm_(comm) {}

  // For the rest of the C API.
  muster_comm* get() const noexcept { return comm_.get(); }
  int rank() const noexcept { return muster_comm_rank(get()); }
  int size() const noexcept { return muster_comm_size(get()); }

  muster_rank_info RankInfo(int rank) const {
    muster_rank_info info{};
    info.size = sizeof info;
    Check(muster_comm_rank_info(get(), rank, &info));
    return info;
  }
  // The ranks of each channel, in ring order.
  std::vector<std::vector<int>> Rings() const {
    int channels = 0;
    Check(muster_comm_channels(get(), &channels));
    std::vector<std::vector<int>> rings(channels, std::vector<int>(size()));
    for (int c = 0; c < channels; ++c) Check(muster_comm_ring(get(), c, rings[c].data(), size()));
    return rings;
  }

  template <typename T>
  void AllReduce(const T* send, T* recv, size_t count, muster_op op = MUSTER_SUM) {
    Check(muster_all_reduce(get(), send, recv, count, Dtype<T>::value, op));
  }
  template <typename T>
  void ReduceScatter(const T* send, T* recv, size_t count, muster_op op = MUSTER_SUM) {
    Check(muster_reduce_scatter(get(), send, recv, count, Dtype<T>::value, op));
  }
  template <typename T>
  void Reduce(const T* send, T* recv, size_t count, muster_op op, int root) {
    Check(muster_reduce(get(), send, recv, count, Dtype<T>::value, op, root));
  }
  template <typename T>
  void AllGather(const T* send, T* recv, size_t count) {
    Check(muster_all_gather(get(), send, recv, count, Dtype<T>::value));
  }
  template <typename T>
  void AllToAll(const T* send, T* recv, size_t count) {
    Check(muster_all_to_all(get(), send, recv, count, Dtype<T>::value));
  }
  template <typename T>
  void Broadcast(const T* send, T* recv, size_t count, int root) {
    Check(muster_broadcast(get(), send, recv, count, Dtype<T>::value, root));
  }
  template <typename T>
  void Gather(const T* send, T* recv, size_t count, int root) {
    Check(muster_gather(get(), send, recv, count, Dtype<T>::value, root));
  }
  template <typename T>
  void Scatter(const T* send, T* recv, size_t count, int root) {
    Check(muster_scatter(get(), send, recv, count, Dtype<T>::value, root));
  }
  template <typename T>
  void Send(const T* buffer, size_t count, int peer) {
    Check(muster_send(get(), buffer, count, Dtype<T>::value, peer));
  }
  template <typename T>
  void Recv(T* buffer, size_t count, int peer) {
    Check(muster_recv(get(), buffer, count, Dtype<T>::value, peer));
  }
  void Barrier() { Check(muster_barrier(get())); }

  Request Start(const muster_call& call) { return Start(&call, 1); }
  Request Start(const std::vector<muster_call>& calls) {
    return Start(calls.data(), static_cast<int>(calls.size()));
  }

  // Nothing for MUSTER_SPLIT_NOCOLOR.
  std::optional<Communicator> Split(int color, int key = 0) {
    muster_comm* comm = nullptr;
    Check(muster_comm_split(get(), color, key, &comm));
    return comm != nullptr ? std::make_optional<Communicator>(comm) : std::nullopt;
  }
  Communicator Subgroup(const std::vector<int>& ranks, const muster_options* options = nullptr) {
    muster_comm* comm = nullptr;
    Check(
        muster_comm_subgroup(get(), ranks.data(), static_cast<int>(ranks.size()), options, &comm));
    return Communicator(comm);
  }
  Communicator Shrink(const std::vector<int>& excluded) {
    muster_comm* comm = nullptr;
    Check(muster_comm_shrink(get(), excluded.data(), static_cast<int>(excluded.size()), &comm));
    return Communicator(comm);
  }

  void SetExecTimeout(std::chrono::milliseconds timeout) {
    Check(muster_comm_set_exec_timeout(get(), timeout.count()));
  }
  void Abort() { Check(muster_comm_abort(get())); }
  // As the destructor, but throws a failure that no call has reported yet.
  void Close() {
    if (comm_) Check(muster_comm_destroy(comm_.release()));
  }

 private:
  Request Start(const muster_call* calls, int count) {
    muster_request* request = nullptr;
    Check(muster_start(get(), calls, count, &request));
    return Request(request);
  }

  struct Destroy {
    void operator()(muster_comm* comm) const noexcept { muster_comm_destroy(comm); }
  };
  std::unique_ptr<muster_comm, Destroy> comm_;
};

// A node of an elastic job. Its destructor leaves the job, which then goes on without it.
class Job {
 public:
  // `endpoints` may be null, for MUSTER_ROOT.
  Job(const char* endpoints, int min_size, int max_size, const muster_options* options = nullptr) {
    muster_job* job = nullptr;
    Check(muster_job_open(endpoints, min_size, max_size, options, &job));
    job_.reset(job);
  }

  // The next round's communicator, or nothing if the job has finished.
  std::optional<Communicator> Form() {
    muster_comm* comm = nullptr;
    Check(muster_job_form(job_.get(), &comm));
    return comm == nullptr ? std::nullopt : std::optional(Communicator(comm));
  }
  // The spares for whom a new round would have a seat. Throws if this node's round is over.
  int Waiting() const {
    int waiting = 0;
    Check(muster_job_check(job_.get(), &waiting));
    return waiting;
  }
  bool Agree(bool yes) {
    int all = 0;
    Check(muster_job_agree(job_.get(), static_cast<int>(yes), &all));
    return all != 0;
  }
  // Ends the job for all its nodes.
  void Finish() { Check(muster_job_close(job_.release(), 1)); }

 private:
  struct Leave {
    void operator()(muster_job* job) const { muster_job_close(job, 0); }
  };
  std::unique_ptr<muster_job, Leave> job_;
};

}  // namespace muster
