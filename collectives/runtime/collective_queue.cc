#include "collectives/runtime/collective_queue.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "collectives/runtime/flow.h"
#include "collectives/transport/system_error.h"

namespace muster::collectives {
namespace {

// A larger call is not fused, because copying it in and out would take longer than running it
// alone.
constexpr size_t kMostBytesToFuse = size_t{32} << 10;
constexpr size_t kFusedBytes = size_t{1} << 20;
constexpr size_t kMostFused = 256;
constexpr size_t kLeastScratch = size_t{1} << 20;
static_assert(kLeastScratch >= 2 * Exchange::kReducedMessageBytes);

}  // namespace

void CollectiveQueue::Add(Operation& operation) {
  if (first_ != nullptr) {
    later_.push_back(&operation);
    return;
  }
  recorder_.SetCollectiveOpen(true);
  Load(operation);
}

void CollectiveQueue::Load(Operation& operation) {
  first_ = &operation;
  collectives_.clear();
  for (const Operation::Part& part : operation.parts) {
    if (!IsPointToPoint(part.call.signature.kind)) collectives_.push_back(&part.call);
  }
  Rewind();
}

void CollectiveQueue::Clear() {
  first_ = nullptr;
  later_.clear();
  running_ = {};
}

[[gnu::flatten]] Progress CollectiveQueue::AdvanceLoaded() {
  const bool runs = finished_ < collectives_.size();
  if (runs) {
    const Progress progress = Run();
    if (progress != Progress::kDone) return progress;
    if (finished_ < collectives_.size()) {
      MakeCurrent(*collectives_[finished_]);
      return Progress::kMoved;
    }
  }
  const Progress flushed = links_.FlushCollectives();
  return runs && flushed == Progress::kBlocked ? Progress::kMoved : flushed;
}

Progress CollectiveQueue::Advance() {
  const Progress progress = AdvanceLoaded();
  if (progress != Progress::kDone) return progress;
  completions_.FinishCollectives(*std::exchange(first_, nullptr));
  if (later_.empty()) {
    recorder_.SetCollectiveOpen(false);
  } else {
    Load(*later_.front());
    later_.pop_front();
  }
  return Progress::kMoved;
}

// Advances the running collective, or starts the next. kDone once that has ended.
Progress CollectiveQueue::Run() {
  Progress progress = running_.empty() ? Start() : Progress::kBlocked;
  if (progress == Progress::kFailed) return progress;
  if (progress != Progress::kDone) progress = AdvanceRunning();
  if (progress != Progress::kDone) return progress;
  if (running_.size() > 1) Unpack();
  finished_ += running_.size();
  running_ = {};
  return progress;
}

Progress CollectiveQueue::AdvanceRunning() {
  if (IsUneven(current_.kind)) return exchange_.Advance();
  if (first_ == nullptr || first_->window == nullptr) return executor_.Advance();
  return executor_.AdvanceWithin(*first_->window);
}

// Starts the next collective, with those that can be fused with it. kDone if it has no elements.
Progress CollectiveQueue::Start() {
  running_ = std::span(collectives_).subspan(finished_, CountFusable());
  recorder_.Tick();
  if (current_.count == 0 && current_.kind != Kind::kBarrier && !IsUneven(current_.kind)) {
    recorder_.Enter(current_, 0);
    return Progress::kDone;
  }
  const bool fused = running_.size() > 1;
  const bool scaled = current_.op == Op::kPremulSum;
  if ((fused && !Pack()) || (scaled && !Scale())) return Progress::kFailed;
  const Call& call = fused || scaled ? staged_ : *running_.front();
  const bool last = running_.size() + finished_ == collectives_.size() &&
                    (first_ == nullptr || first_->transfers == 0);
  if (IsUneven(current_.kind)) return StartExchange(call, last);
  const Plan& plan = planner_.PlanFor(call.signature, IsInPlace(call));
  const std::array agreed = {
      static_cast<uint8_t>(plan.choice.algorithm), static_cast<uint8_t>(plan.choice.protocol),
      static_cast<uint8_t>(plan.choice.channels), static_cast<uint8_t>(running_.size() - 1)};
  for (const Call* member : running_) {
    recorder_.Enter(member->signature, std::bit_cast<uint32_t>(agreed));
  }
  if (!Reserve(scratch_, std::max(plan.depth * plan.scratch_bytes, kLeastScratch))) {
    return Progress::kFailed;
  }
  Header header = NextHeader();
  header.algorithm = agreed[0];
  header.protocol = agreed[1];
  header.channels = agreed[2];
  header.fused = agreed[3];
  executor_.Start(plan, call, header, scratch_.data(), last);
  return Progress::kMoved;
}

Progress CollectiveQueue::StartExchange(const Call& call, bool last) {
  recorder_.Enter(current_, 0);
  if (!Reserve(scratch_, kLeastScratch)) return Progress::kFailed;
  exchange_.Start(call, NextHeader(), scratch_.data(), last ? Loan::kAllowed : Loan::kNone);
  return Progress::kMoved;
}

// For the collective that has just been entered in the flight record.
Header CollectiveQueue::NextHeader() const {
  Header header = HeaderOf(options_.communicator, current_);
  header.sequence = recorder_.sequence();
  header.digest = recorder_.digest();
  return header;
}

// How many of the waiting collectives run as one call: small neighbours that differ only in count
// and buffers do.
size_t CollectiveQueue::CountFusable() const {
  const std::span<const Call* const> waiting = std::span(collectives_).subspan(finished_);
  Signature like = current_;
  if (waiting.size() == 1 || !CountsWholeBuffer(like.kind) || like.count == 0 ||
      like.op == Op::kPremulSum) {
    return 1;
  }
  size_t calls = 0;
  size_t bytes = 0;
  for (const Call* call : waiting) {
    like.count = call->signature.count;
    bytes += BytesOf(*call);
    if (call->signature != like || BytesOf(*call) > kMostBytesToFuse || bytes > kFusedBytes) break;
    if (++calls == kMostFused) break;
  }
  return std::max<size_t>(calls, 1);
}

bool CollectiveQueue::Pack() {
  if (!Reserve(staging_, kFusedBytes)) return false;
  staged_ = {current_, staging_.data(), staging_.data()};
  Signature& signature = staged_.signature;
  const bool has_input = signature.kind != Kind::kBroadcast || signature.root == options_.self;
  signature.count = 0;
  for (const Call* call : running_) {
    if (has_input) {
      std::copy_n(static_cast<const std::byte*>(call->send), BytesOf(*call),
                  staging_.data() + BytesOf(staged_));
    }
    signature.count += call->signature.count;
  }
  return true;
}

void CollectiveQueue::Unpack() const {
  if (current_.kind == Kind::kReduce && current_.root != options_.self) return;
  const std::byte* result = staging_.data();
  for (const Call* call : running_) {
    std::copy_n(result, BytesOf(*call), static_cast<std::byte*>(call->recv));
    result += BytesOf(*call);
  }
}

// Each rank multiplies its own input before any of it is sent, because only it knows its factor.
bool CollectiveQueue::Scale() {
  const Call& call = *running_.front();
  const size_t count = SendElements(call, options_.self, size());
  auto* product = static_cast<std::byte*>(call.recv);
  if (current_.kind != Kind::kAllReduce) {
    if (!Reserve(staging_, count * SizeOf(current_.type))) return false;
    product = staging_.data();
  }
  Premultiply(current_.type, product, static_cast<const std::byte*>(call.send), count, call.factor);
  staged_ = call;
  staged_.send = product;
  return true;
}

// Comparing one address is enough, because Validate has refused buffers that overlap in any other
// way.
bool CollectiveQueue::IsInPlace(const Call& call) const {
  const auto send = reinterpret_cast<uintptr_t>(call.send);
  const auto recv = reinterpret_cast<uintptr_t>(call.recv);
  const Kind kind = call.signature.kind;
  if (CountsWholeBuffer(kind) || kind == Kind::kAllToAll) return send == recv;
  if (kind == Kind::kBarrier) return false;
  const size_t own = options_.self * BytesOf(call);
  if (kind == Kind::kReduceScatter || kind == Kind::kScatter) return recv == send + own;
  return send == recv + own;
}

bool CollectiveQueue::Grow(Mapping& memory, size_t bytes) {
  memory = Mapping(std::bit_ceil(bytes));
  if (memory.data() != nullptr) return true;
  links_.Fail(
      {.error = SystemError(absl::StrCat("mapping ", bytes, " bytes of scratch memory"), ENOMEM)});
  return false;
}

}  // namespace muster::collectives
