// The C API: collectives, transfers and groups of them.

#include "absl/cleanup/cleanup.h"
#include "client/capi/boundary.h"
#include "collectives/validation.h"

namespace muster::client {
namespace {

using collectives::Kind;

struct Group {
  std::vector<Communicator::Posted> calls;
  absl::Status error;  // The first; with one, nothing is run.
};

// Apart from the group, so that a call outside one touches only a plain integer.
thread_local int group_depth = 0;

Group& OpenGroup() { return PerThread<Group>(); }

struct Arguments {
  const void* send = nullptr;
  void* recv = nullptr;
  size_t count = 0;
  // As numbers, since a C caller may pass any.
  unsigned dtype = MUSTER_INT8;
  unsigned op = MUSTER_SUM;
  int root = 0;
};

[[gnu::cold, gnu::noinline]] absl::Status RefuseOp(unsigned op) {
  if (op != MUSTER_PREMUL_SUM) return IsNoMember("op", op);
  return absl::InvalidArgumentError("MUSTER_PREMUL_SUM needs the factor of a muster_call");
}

[[gnu::cold, gnu::noinline]] absl::Status RefuseAnySource() {
  return absl::InvalidArgumentError(
      "peer must be a rank; only muster_start takes MUSTER_ANY_SOURCE");
}

absl::Status Submit(muster_comm* comm, Kind kind, const Arguments& arguments) {
  if (comm == nullptr) return IsNull("comm");
  if (arguments.dtype > MUSTER_UINT16) return IsNoMember("dtype", arguments.dtype);
  if (arguments.op > MUSTER_BXOR) return RefuseOp(arguments.op);
  if (kind == Kind::kRecv && arguments.root == MUSTER_ANY_SOURCE) return RefuseAnySource();
  Communicator& communicator = *Unwrap(comm);
  const collectives::Call call{
      {kind, static_cast<collectives::DataType>(arguments.dtype),
       static_cast<collectives::Op>(arguments.op), arguments.root, arguments.count},
      arguments.send,
      arguments.recv};
  absl::Status status = Validate(call, communicator.rank(), communicator.size());
  if (!status.ok()) return status;
  if (group_depth == 0) return communicator.Run(call);
  OpenGroup().calls.push_back({&communicator, call});
  return status;
}

[[gnu::flatten]] muster_status Call(const char* function, muster_comm* comm, Kind kind,
                                    const Arguments& arguments) {
  return Guard(function, [&] {
    absl::Status status = Submit(comm, kind, arguments);
    if (!status.ok() && group_depth != 0) OpenGroup().error.Update(status);
    return status;
  });
}

}  // namespace

absl::Status RequireNoGroup(const char* refusal) {
  if (group_depth == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(refusal);
}

void ForgetInGroup(const Communicator& communicator) {
  if (group_depth == 0) return;
  Group& group = OpenGroup();
  if (std::erase_if(group.calls, [&](const auto& c) { return c.communicator == &communicator; }) !=
      0) {
    group.error.Update(absl::FailedPreconditionError("a communicator of the group was destroyed"));
  }
}

}  // namespace muster::client

using muster::client::Call;
using muster::client::Communicator;
using muster::client::group_depth;
using muster::client::Guard;
using muster::collectives::Kind;

muster_status muster_all_reduce(muster_comm* comm, const void* send, void* recv, size_t count,
                                muster_dtype dtype, muster_op op) {
  return Call(__func__, comm, Kind::kAllReduce, {send, recv, count, dtype, op});
}

muster_status muster_reduce_scatter(muster_comm* comm, const void* send, void* recv, size_t count,
                                    muster_dtype dtype, muster_op op) {
  return Call(__func__, comm, Kind::kReduceScatter, {send, recv, count, dtype, op});
}

muster_status muster_reduce(muster_comm* comm, const void* send, void* recv, size_t count,
                            muster_dtype dtype, muster_op op, int root) {
  return Call(__func__, comm, Kind::kReduce, {send, recv, count, dtype, op, root});
}

muster_status muster_all_gather(muster_comm* comm, const void* send, void* recv, size_t count,
                                muster_dtype dtype) {
  return Call(__func__, comm, Kind::kAllGather, {send, recv, count, dtype});
}

muster_status muster_all_to_all(muster_comm* comm, const void* send, void* recv, size_t count,
                                muster_dtype dtype) {
  return Call(__func__, comm, Kind::kAllToAll, {send, recv, count, dtype});
}

muster_status muster_broadcast(muster_comm* comm, const void* send, void* recv, size_t count,
                               muster_dtype dtype, int root) {
  return Call(__func__, comm, Kind::kBroadcast, {send, recv, count, dtype, MUSTER_SUM, root});
}

muster_status muster_gather(muster_comm* comm, const void* send, void* recv, size_t count,
                            muster_dtype dtype, int root) {
  return Call(__func__, comm, Kind::kGather, {send, recv, count, dtype, MUSTER_SUM, root});
}

muster_status muster_scatter(muster_comm* comm, const void* send, void* recv, size_t count,
                             muster_dtype dtype, int root) {
  return Call(__func__, comm, Kind::kScatter, {send, recv, count, dtype, MUSTER_SUM, root});
}

muster_status muster_barrier(muster_comm* comm) { return Call(__func__, comm, Kind::kBarrier, {}); }

muster_status muster_send(muster_comm* comm, const void* buffer, size_t count, muster_dtype dtype,
                          int peer) {
  return Call(__func__, comm, Kind::kSend, {buffer, nullptr, count, dtype, MUSTER_SUM, peer});
}

muster_status muster_recv(muster_comm* comm, void* buffer, size_t count, muster_dtype dtype,
                          int peer) {
  return Call(__func__, comm, Kind::kRecv, {nullptr, buffer, count, dtype, MUSTER_SUM, peer});
}

muster_status muster_group_start(void) {
  ++group_depth;
  return MUSTER_OK;
}

muster_status muster_group_end(void) {
  return Guard(__func__, [] {
    if (group_depth == 0) return absl::FailedPreconditionError("no group is open");
    if (--group_depth != 0) return absl::OkStatus();
    auto& group = muster::client::OpenGroup();
    const absl::Cleanup clear = [&] { group.calls.clear(); };  // Keeps the capacity.
    absl::Status error = std::exchange(group.error, {});
    return error.ok() ? Communicator::RunGroup(group.calls) : error;
  });
}
