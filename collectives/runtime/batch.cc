#include "collectives/runtime/batch.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "collectives/transport/system_error.h"

namespace muster::collectives {
namespace {

// A larger call is not fused, because copying it in and out would take longer than running it
// alone.
constexpr size_t kMostBytesToFuse = size_t{32} << 10;
constexpr size_t kFusedBytes = size_t{1} << 20;
constexpr size_t kMostFused = 256;
// A fabric link copies each message before it sends it, and again after it has arrived. With
// messages of this size those copies overlap with the wire.
constexpr size_t kFabricMessage = size_t{256} << 10;
constexpr size_t kLeastScratch = size_t{1} << 20;

size_t BytesOf(const Call& call) { return call.signature.count * SizeOf(call.signature.type); }

Header HeaderOf(uint64_t communicator, const Signature& signature) {
  return {.communicator = communicator,
          .count = signature.count,
          .root = signature.root,
          .kind = signature.kind,
          .type = signature.type,
          .op = signature.op,
          .wire_type = signature.type};
}

class CopySink final : public Sink {  // NOLINT(*-virtual-class-destructor): it is final.
 public:
  explicit CopySink(std::byte* place) : place_(place) {}
  void Take(size_t offset, std::span<const std::byte> piece) override {
    // Not std::ranges::copy, which in GCC 12 copies from constant bytes one at a time.
    std::copy_n(piece.data(), piece.size(), place_ + offset);
  }
  std::byte* place() const override { return place_; }

 private:
  std::byte* place_;
};

// The progress of two pieces of work together, neither of which has failed. If they differ, one of
// them has moved or has just finished.
Progress Merge(Progress a, Progress b) { return a == b ? a : Progress::kMoved; }

}  // namespace

[[gnu::flatten]] void Batch::Add(const Call& call) {
  const Signature& signature = call.signature;
  if (!IsPointToPoint(signature.kind)) {
    collectives_.push_back(call);
  } else if (signature.root != options_.self) {
    const bool on_fabric =
        options_.fabric.has_value() && links_.TransportTo(signature.root) == TransportKind::kOfi;
    transfers_.push_back({call, &links_.Get(signature.root, kPointToPointLane),
                          on_fabric ? kFabricMessage : kMaxMessageBytes});
  } else {
    (signature.kind == Kind::kSend ? own_sends_ : own_receives_).push_back(call);
  }
}

void Batch::AddGreeting(Rank peer) {
  for (const Kind kind : {Kind::kSend, Kind::kRecv}) {
    const Call call{{.kind = kind, .type = DataType::kUint64, .root = peer, .count = 1},
                    &options_.communicator,
                    &greeting_};
    transfers_.push_back({call, &links_.Get(peer, kCollectiveLane)});
  }
}

void Batch::Clear() {
  collectives_.clear();
  finished_ = 0;
  running_ = {};
  transfers_.clear();
  own_sends_.clear();
  own_receives_.clear();
}

[[gnu::flatten]] Progress Batch::Advance() {
  links_.BeginPass();
  if (!own_sends_.empty()) CopyOwnTransfers();
  const bool has_collectives = finished_ < collectives_.size();
  Progress progress = has_collectives ? AdvanceCollectives() : Progress::kDone;
  if (progress != Progress::kFailed && !transfers_.empty()) {
    const Progress transfers = AdvanceTransfers();
    if (transfers == Progress::kFailed) return transfers;
    progress = has_collectives ? Merge(progress, transfers) : transfers;
  }
  return progress == Progress::kDone ? links_.Flush() : progress;
}

void Batch::SetCurrent(const Signature& signature) {
  current_ = signature;
  recorder_.SetCurrent(signature);
}

absl::Status Batch::PairOwnTransfers() const {
  if (own_sends_.size() != own_receives_.size()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "a send to oneself needs its receive in the same group, but rank ", options_.self, " has ",
        own_sends_.size(), " sends to itself and ", own_receives_.size(), " receives"));
  }
  for (size_t i = 0; i < own_sends_.size(); ++i) {
    const Signature& send = own_sends_[i].signature;
    const Signature& recv = own_receives_[i].signature;
    if (send.count != recv.count || send.type != recv.type) {
      return absl::FailedPreconditionError(absl::StrCat("a send to oneself, ", Describe(send),
                                                        ", does not match its ", Describe(recv)));
    }
  }
  return absl::OkStatus();
}

void Batch::CopyOwnTransfers() {
  for (size_t i = 0; i < own_sends_.size(); ++i) {
    const size_t bytes = BytesOf(own_sends_[i]);
    if (bytes != 0) std::memmove(own_receives_[i].recv, own_sends_[i].send, bytes);
  }
  own_sends_.clear();
}

Progress Batch::AdvanceCollectives() {
  Progress progress = running_.empty() ? StartCollective() : Progress::kBlocked;
  if (progress == Progress::kFailed) return progress;
  if (progress != Progress::kDone) progress = executor_.Advance();
  if (progress != Progress::kDone) return progress;
  if (running_.size() > 1) Unpack();
  finished_ += running_.size();
  running_ = {};
  return finished_ == collectives_.size() ? Progress::kDone : Progress::kMoved;
}

// Starts the next collective, with those that can be fused with it. kDone if it has no elements.
Progress Batch::StartCollective() {
  running_ = std::span(collectives_).subspan(finished_, CountFusable());
  const Signature& first = running_.front().signature;
  SetCurrent(first);
  recorder_.Tick();
  if (first.count == 0 && first.kind != Kind::kBarrier) {
    recorder_.Enter(first, 0);
    return Progress::kDone;
  }
  if (running_.size() > 1 && !Pack()) return Progress::kFailed;
  const Call& call = running_.size() > 1 ? packed_ : running_.front();
  const Plan& plan = planner_.PlanFor(call.signature, IsInPlace(call));
  const std::array agreed = {
      static_cast<uint8_t>(plan.choice.algorithm), static_cast<uint8_t>(plan.choice.protocol),
      static_cast<uint8_t>(plan.choice.channels), static_cast<uint8_t>(running_.size() - 1)};
  for (const Call& member : running_) {
    recorder_.Enter(member.signature, std::bit_cast<uint32_t>(agreed));
  }
  if (!Reserve(scratch_, std::max(plan.depth * plan.scratch_bytes, kLeastScratch))) {
    return Progress::kFailed;
  }
  Header header = HeaderOf(options_.communicator, first);
  header.algorithm = agreed[0];
  header.protocol = agreed[1];
  header.channels = agreed[2];
  header.fused = agreed[3];
  header.sequence = recorder_.sequence();
  header.digest = recorder_.digest();
  executor_.Start(plan, call, header, scratch_.data(),
                  running_.size() + finished_ == collectives_.size() && transfers_.empty());
  return Progress::kMoved;
}

// How many of the waiting collectives run as one call: small neighbours that differ only in count
// and buffers do.
size_t Batch::CountFusable() const {
  const std::span<const Call> waiting = std::span(collectives_).subspan(finished_);
  Signature like = waiting.front().signature;
  if (waiting.size() == 1 || !CountsWholeBuffer(like.kind) || like.count == 0) return 1;
  size_t calls = 0;
  size_t bytes = 0;
  for (const Call& call : waiting) {
    like.count = call.signature.count;
    bytes += BytesOf(call);
    if (call.signature != like || BytesOf(call) > kMostBytesToFuse || bytes > kFusedBytes) break;
    if (++calls == kMostFused) break;
  }
  return std::max<size_t>(calls, 1);
}

bool Batch::Pack() {
  if (!Reserve(fused_, kFusedBytes)) return false;
  packed_ = {running_.front().signature, fused_.data(), fused_.data()};
  Signature& signature = packed_.signature;
  const bool has_input = signature.kind != Kind::kBroadcast || signature.root == options_.self;
  signature.count = 0;
  for (const Call& call : running_) {
    if (has_input) {
      std::copy_n(static_cast<const std::byte*>(call.send), BytesOf(call),
                  fused_.data() + BytesOf(packed_));
    }
    signature.count += call.signature.count;
  }
  return true;
}

void Batch::Unpack() const {
  const Signature& signature = running_.front().signature;
  if (signature.kind == Kind::kReduce && signature.root != options_.self) return;
  const std::byte* result = fused_.data();
  for (const Call& call : running_) {
    std::copy_n(result, BytesOf(call), static_cast<std::byte*>(call.recv));
    result += BytesOf(call);
  }
}

// Comparing one address is enough, because Validate has refused buffers that overlap in any other
// way.
bool Batch::IsInPlace(const Call& call) const {
  const auto send = reinterpret_cast<uintptr_t>(call.send);
  const auto recv = reinterpret_cast<uintptr_t>(call.recv);
  const Kind kind = call.signature.kind;
  if (CountsWholeBuffer(kind) || kind == Kind::kAllToAll) return send == recv;
  if (kind == Kind::kBarrier) return false;
  const size_t own = options_.self * BytesOf(call);
  if (kind == Kind::kReduceScatter || kind == Kind::kScatter) return recv == send + own;
  return send == recv + own;
}

bool Batch::Grow(Mapping& memory, size_t bytes) {
  memory = Mapping(std::bit_ceil(bytes));
  if (memory.data() != nullptr) return true;
  error_.error = SystemError(absl::StrCat("mapping ", bytes, " bytes of scratch memory"), ENOMEM);
  return false;
}

Progress Batch::AdvanceTransfers() {
  if (finished_ == collectives_.size()) SetCurrent(transfers_.front().call.signature);
  bool moved = false;
  for (Transfer& transfer : transfers_) {
    const Progress progress = AdvanceTransfer(transfer);
    if (progress == Progress::kFailed) {
      SetCurrent(transfer.call.signature);
      return progress;
    }
    moved = moved || progress != Progress::kBlocked;
  }
  std::erase_if(transfers_, [](const Transfer& transfer) { return transfer.finished; });
  if (transfers_.empty()) return Progress::kDone;
  return moved ? Progress::kMoved : Progress::kBlocked;
}

// Both ends build the header as that of a send to the receiving rank, so that the two compare
// equal. A transfer of no elements still has a message, so that it is checked too.
Progress Batch::AdvanceTransfer(Transfer& transfer) {
  const Call& call = transfer.call;
  const bool sends = call.signature.kind == Kind::kSend;
  LinkSlot::Side& side = transfer.slot->side(sends ? Direction::kSend : Direction::kRecv);
  if (side.busy_in_pass == links_.pass()) return Progress::kBlocked;
  Header header = HeaderOf(options_.communicator, call.signature);
  header.kind = Kind::kSend;
  header.root = sends ? call.signature.root : options_.self;
  header.bytes = std::min(BytesOf(call) - transfer.done, transfer.message_bytes);
  Progress progress = Progress::kBlocked;
  if (sends) {
    progress =
        links_.Send(*transfer.slot, header,
                    static_cast<const std::byte*>(call.send) + transfer.done, Loan::kAllowed);
  } else {
    CopySink sink(static_cast<std::byte*>(call.recv) + transfer.done);
    progress = links_.Receive(*transfer.slot, header, sink);
  }
  if (progress == Progress::kDone) {
    transfer.done += header.bytes;
    transfer.finished = transfer.done == BytesOf(call);
  }
  if (!transfer.finished) side.busy_in_pass = links_.pass();
  return progress;
}

}  // namespace muster::collectives
