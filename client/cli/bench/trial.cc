#include "client/cli/bench/trial.h"

#include <chrono>
#include <cstring>

namespace muster::cli {

using Kind = Collective::Kind;

double Collective::BusFactor(int ranks) const {
  const double others = static_cast<double>(ranks - 1) / ranks;
  if (kind == Kind::kAllReduce) return 2 * others;
  return wide_send || wide_recv ? others : 1;
}

absl::Status ToStatus(muster_status status) {
  if (status == MUSTER_OK) return absl::OkStatus();
  return {status == MUSTER_INVALID_ARGUMENT ? absl::StatusCode::kInvalidArgument
                                            : absl::StatusCode::kAborted,
          muster_last_error()};
}

Trial::Trial(muster_comm* comm, const Shape& shape, bool in_place, std::byte* first,
             std::byte* second)
    : comm_(comm),
      rank_(muster_comm_rank(comm)),
      ranks_(muster_comm_size(comm)),
      shape_(shape),
      pattern_(shape.type, shape.op, ranks_),
      in_place_(in_place),
      send_(first),
      recv_(in_place ? first : second),
      spare_(second) {
  const Collective& collective = shape.collective;
  if (in_place && collective.wide_send != collective.wide_recv) {
    (collective.wide_send ? recv_ : send_) += static_cast<size_t>(rank_) * block_bytes();
  }
}

muster_status Trial::Run() const {
  const size_t count = shape_.count;
  const muster_dtype dtype = shape_.type.dtype;
  const muster_op op = shape_.op.value_or(MUSTER_SUM);
  switch (shape_.collective.kind) {
    case Kind::kAllReduce:
      return muster_all_reduce(comm_, send_, recv_, count, dtype, op);
    case Kind::kReduceScatter:
      return muster_reduce_scatter(comm_, send_, recv_, count, dtype, op);
    case Kind::kReduce:
      return muster_reduce(comm_, send_, recv_, count, dtype, op, shape_.root);
    case Kind::kAllGather:
      return muster_all_gather(comm_, send_, recv_, count, dtype);
    case Kind::kAllToAll:
      return muster_all_to_all(comm_, send_, recv_, count, dtype);
    case Kind::kBroadcast:
      return muster_broadcast(comm_, send_, recv_, count, dtype, shape_.root);
    case Kind::kGather:
      return muster_gather(comm_, send_, recv_, count, dtype, shape_.root);
    case Kind::kScatter:
      return muster_scatter(comm_, send_, recv_, count, dtype, shape_.root);
    case Kind::kSendRecv:
      return SendRecv();
    case Kind::kBarrier:
      break;
  }
  return muster_barrier(comm_);
}

// A send and a receive cannot share a buffer, so in place means sending from a copy.
muster_status Trial::SendRecv() const {
  if (in_place_) std::memcpy(spare_, send_, block_bytes());
  if (const muster_status status = muster_group_start(); status != MUSTER_OK) return status;
  const muster_dtype dtype = shape_.type.dtype;
  muster_status status =
      muster_send(comm_, in_place_ ? spare_ : send_, shape_.count, dtype, (rank_ + 1) % ranks_);
  if (status == MUSTER_OK) {
    status = muster_recv(comm_, recv_, shape_.count, dtype, (rank_ + ranks_ - 1) % ranks_);
  }
  const muster_status ended = muster_group_end();
  return status == MUSTER_OK ? ended : status;
}

void Trial::FillInput() const {
  // An earlier run's result must not pass for this one's.
  std::memset(recv_, 0xA5, Blocks(shape_.collective.wide_recv) * block_bytes());
  pattern_.Fill(send_, rank_, 0, Blocks(shape_.collective.wide_send) * shape_.count);
}

size_t Trial::CountWrong() const {
  const Collective& collective = shape_.collective;
  const bool root_only = collective.kind == Kind::kReduce || collective.kind == Kind::kGather;
  if (root_only && rank_ != shape_.root) return 0;
  const size_t first = collective.wide_send ? static_cast<size_t>(rank_) * shape_.count : 0;
  size_t wrong = 0;
  for (size_t block = 0; block < Blocks(collective.wide_recv); ++block) {
    int source = collective.wide_recv ? static_cast<int>(block) : shape_.root;
    if (collective.reduces) source = Pattern::kReduced;
    if (collective.kind == Kind::kSendRecv) source = (rank_ + ranks_ - 1) % ranks_;
    wrong += pattern_.CountWrong(recv_ + (block * block_bytes()), source, first, shape_.count);
  }
  return wrong;
}

absl::StatusOr<size_t> Trial::Check() const {
  FillInput();
  if (absl::Status status = ToStatus(Run()); !status.ok()) return status;
  if (in_place_) return CountWrong();
  const size_t inputs = Blocks(shape_.collective.wide_send) * shape_.count;
  return CountWrong() + pattern_.CountWrong(send_, rank_, 0, inputs);
}

absl::StatusOr<double> Trial::Time(int warmups, int iterations) const {
  muster_status status = MUSTER_OK;
  for (int i = 0; i < warmups && status == MUSTER_OK; ++i) status = Run();
  if (status == MUSTER_OK) status = muster_barrier(comm_);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < iterations && status == MUSTER_OK; ++i) status = Run();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (status != MUSTER_OK) return ToStatus(status);
  return elapsed.count() / iterations;
}

}  // namespace muster::cli
